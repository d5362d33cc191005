#include "planning.h"

#include <numeric>
#include <stdexcept>

#include "../cpp/invented_gpus.h"
#include "runtime/partition.h"
#include "runtime/signature.h"

namespace pumice::testing {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

void check_place(const plan::Plan& plan, const plan::Place& place) {
  const Region& region = plan.regions.at(place.region);
  require(
      region.is_image() || (place.offset >= 0 && place.bytes >= 0 && place.end() <= region.bytes),
      "a binding leaves its buffer");
}

void check(const plan::Plan& plan, const runtime::Symbols& symbols) {
  for (const plan::Step& step : plan.steps) {
    for (const plan::Binding& binding : step.dispatch.bindings) check_place(plan, binding.place);
    require(step.dispatch.shader.glsl.find(kMarkedName) == std::string::npos,
            "a name has reached a shader");
    for (const ir::Index& word : step.dispatch.words) ir::evaluate(word, symbols);
    if (!step.upload) continue;
    require(std::ssize(step.upload->data) <= step.dispatch.bindings.at(0).place.bytes,
            "an upload leaves its place");
    // The sanitizer checks the bytes that are copied.
    const std::vector<std::byte> copy(step.upload->data.begin(), step.upload->data.end());
  }
}

/// The steps of runtime::Engine, without its GPU.
void plan_model(ops::Lowered model, std::size_t variant) {
  const bool half = variant % 2 == 1;
  const Capabilities caps = variant / 2 % 2 == 0 ? Capabilities{} : desktop(32, true);
  const passes::Settings passes{
      .caps = caps, .half_storage = half, .textures = variant / 4 % 4 == 0};
  const plan::Settings settings{.caps = caps, .direct_ports = true};
  passes::optimize(model.graph, passes);
  plan::Weights weights = plan::place_weights(model.graph, caps);
  plan::Weights with_status = weights;
  with_status.add(-1, {16});
  check(plan::plan_setup(model.graph, with_status, settings), {});

  const runtime::Symbols symbols = runtime::example_symbols(model);
  const std::vector<ir::Range> ranges = runtime::size_class(model, symbols);
  const std::vector<ir::ValueId> renamed = passes::specialize(model.graph, ranges, passes);
  const std::vector<plan::Place> places = std::exchange(weights.places, {});
  weights.places.resize(model.graph.size());
  for (ir::ValueId id = 0; id < count(renamed); ++id) {
    if (renamed[id] >= 0) weights.places[renamed[id]] = places[id];
  }
  check(plan::plan_calls(model.graph, weights, ranges, settings), symbols);
}

}  // namespace

void plan_or_refuse(const std::function<ir::Model()>& read, std::size_t variant) {
  try {
    ops::Lowered model = ops::lower(read());
    if (model.host_steps.empty()) return plan_model(std::move(model), variant);
    runtime::Partition whole = runtime::partition(model.graph, model.host_steps);
    whole.parts.push_back(std::move(whole.setup));
    for (auto& part : whole.parts) {
      if (part) plan_model(std::move(part->model), variant);
    }
  } catch (const Error&) {  // NOLINT(*-empty-catch)
  }
}

}  // namespace pumice::testing
