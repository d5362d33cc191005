#include "planning.h"

#include <numeric>
#include <stdexcept>

#include "../cpp/invented_gpus.h"
#include "compile/pipeline.h"
#include "compile/signature.h"
#include "lower/lower.h"

namespace pumice::testing {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

void check_place(const plan::Plan& plan, const Place& place) {
  const Region& region = plan.regions.at(place.region);
  require(
      region.is_image() || (place.offset >= 0 && place.bytes >= 0 && place.end() <= region.bytes),
      "a binding leaves its buffer");
}

void check(const plan::Plan& plan, const compile::Symbols& symbols) {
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

void plan_model(ir::Lowered model, std::size_t variant) {
  const Capabilities caps = variant / 2 % 2 == 0 ? Capabilities{} : desktop(32, true);
  const Options options{.precision = variant % 2 == 1 ? Precision::Fp16 : Precision::Native,
                        .storage = variant / 4 % 4 == 0 ? Storage::Texture : Storage::Buffer};
  const compile::Module module =
      compile::compile_models({std::move(model)}, compile::Settings(caps, options));
  check(
      compile::specialize_setup(module.setup, std::vector(module.setup.regions.size(), true), caps)
          .plan(),
      {});
  for (const compile::Stage& stage : module.models[0].stages) {
    const compile::Symbols symbols = compile::example_symbols(stage.model);
    check(compile::specialize(module, stage, compile::size_class(stage.model, symbols)).plan(),
          symbols);
  }
}

}  // namespace

void plan_or_refuse(const std::function<ir::Model()>& read, std::size_t variant) {
  try {
    plan_model(lower::to_primitives(read()), variant);
  } catch (const Error&) {  // NOLINT(*-empty-catch)
  }
}

}  // namespace pumice::testing
