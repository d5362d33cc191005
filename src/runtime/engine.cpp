#include "runtime/engine.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "runtime/run.h"
#include "runtime/tuner.h"
#include "vk/fork.h"

namespace pumice::runtime {
namespace {

constexpr std::size_t kMostRecordings = 32;

}  // namespace

int bits_of(Weights weights) {
  return weights == Weights::Unchanged ? 0 : (weights == Weights::Int8 ? 8 : 4);
}

Engine::Engine(gpu::Gpu& gpu, ops::Lowered model, const Options& options)
    : gpu_(gpu), model_(std::move(model)), tunes_(options.tune) {
  settings_.caps = gpu_.caps();
  settings_.direct_ports = true;
  const bool textures = options.storage == Storage::Texture ||
                        (options.storage == Storage::Auto && gpu_.caps().prefers_textures);
  passes_ = {.caps = gpu_.caps(),
             .half_storage = options.precision == Precision::Fp16,
             .textures = textures,
             .fuse = environment("PUMICE_NO_FUSION").empty(),
             .weight_bits = bits_of(options.weights)};
  {
    const Timed timed("optimizing");
    passes::optimize(model_.graph, passes_);
  }
  weights_ = load_weights(gpu_, model_.graph, settings_);
  shaders_compiled_ = weights_.shaders_compiled;
  // What the device cannot do should show now. With sizes that vary, it is not known yet which
  // are worth compiling for.
  if (model_.graph.symbols.empty()) {
    recording_for({});
  } else {
    plan_for(example_symbols(model_), false);
  }
}

Engine::Engine(const Engine& other)
    : gpu_(other.gpu_),
      model_(other.model_),
      passes_(other.passes_),
      settings_(other.settings_),
      tunes_(other.tunes_) {
  const auto lock = other.take_turn();
  weights_ = with_own_state(gpu_, model_.graph, other.weights_);  // NOLINT(*-member-initializer)
}

std::unique_lock<std::mutex> Engine::take_turn() const {
  gpu::refuse_bad_fork();
  return std::unique_lock(mutex_);
}

plan::Plan Engine::plan_for(const Symbols& symbols, bool tuned) const {
  const std::vector<ir::Range> ranges = size_class(model_, symbols);
  ir::Graph graph = model_.graph;
  const std::vector<ir::ValueId> renamed = passes::specialize(graph, ranges, passes_);
  plan::Weights weights = weights_.places;
  weights.places.assign(graph.size(), {});
  for (ir::ValueId id = 0; id < count(renamed); ++id) {
    if (renamed[id] >= 0) weights.places[renamed[id]] = weights_.places.places[id];
  }
  plan::Settings settings = settings_;
  if (tuned)
    settings.choose = tune(gpu_, {graph, weights, weights_.memory, ranges, symbols, settings_});
  return plan::plan_calls(graph, weights, ranges, settings);
}

Executable& Engine::executable_for(const Symbols& symbols) {
  Symbols key;
  for (const ir::Range& range : size_class(model_, symbols)) key.push_back(range.hi);
  std::unique_ptr<Executable>& executable = executables_[key];
  if (!executable) {
    const Timed timed("planning");
    executable = std::make_unique<Executable>(gpu_, plan_for(symbols, tunes_));
    shaders_compiled_ += executable->shaders_compiled();
  }
  return *executable;
}

const Engine::Recording& Engine::recording_for(const Symbols& symbols) {
  const auto found = std::ranges::find(recordings_, symbols, &Recording::symbols);
  if (found != recordings_.begin() || recordings_.empty()) last_status_ = nullptr;
  if (found != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, found);
    return recordings_.front();
  }
  Executable& executable = executable_for(symbols);
  if (executable.bind(weights_.memory, arena_)) {
    // The arena has grown, and all that refers to the old one must go.
    recordings_.clear();
    for (const auto& [key, other] : executables_) {
      if (other && other.get() != &executable) other->unbind();
    }
  }
  Recording recording{symbols, &executable, executable.record(symbols)};
  for (const ops::Port& port : model_.outputs) {
    recording.bytes.push_back(
        dense_bytes(port.dtype, recording.sizes.emplace_back(evaluate(port.sizes, symbols))));
  }
  if (recordings_.size() == kMostRecordings) recordings_.pop_back();
  return recordings_.emplace_front(std::move(recording));
}

Symbols Engine::symbols_of(std::span<const Argument> arguments) const {
  std::vector<Given> given;
  for (const Argument& argument : arguments) given.push_back(argument.given);
  return bind_symbols(model_, given);
}

Call Engine::call(std::span<const Argument> arguments, gpu::Heap heap, int skipped) {
  const Symbols symbols = symbols_of(arguments);
  const auto lock = take_turn();
  const Recording& recording = recording_for(symbols);
  const plan::Plan& plan = recording.executable->plan();

  const StatusPtr before = std::exchange(last_status_, nullptr);
  Run run(gpu_, *recording.executable, symbols, before && before->known_good);
  for (int i = 0; i < count(arguments); ++i) run.bring_in(i, arguments[i].data);
  Call call{.sizes = recording.sizes};
  for (int i = 0; i < count(plan.outputs) - skipped; ++i) {
    const int extra = i - count(model_.outputs);
    gpu::Slice target = extra < 0 ? gpu::Slice{.bytes = recording.bytes[i]}
                                  : arguments[model_.mutated_inputs[extra]].data;
    if (extra < 0 || heap != gpu::Heap::Device)
      target = {gpu_.memory().pooled(target.bytes, heap), 0, target.bytes};
    run.take_out(plan.outputs[i], target, extra >= 0);
    call.outputs.push_back(std::move(target));
  }
  if (plan.status) {
    call.status = std::make_shared<CallStatus>(gpu_, recording.executable->errors());
    run.take_out(*plan.status, {call.status->word, 0, kStatusBytes});
  }
  call.ticket = run.finish(recording.parts);
  if (call.status) call.status->ticket = call.ticket;
  last_status_ = call.status;
  return call;
}

std::vector<DispatchTime> Engine::profile(std::span<const Argument> arguments, int repeats) {
  if (repeats < 1) fail("repeats must be at least 1");
  const Symbols symbols = symbols_of(arguments);
  const auto lock = take_turn();
  const Executable& executable = *recording_for(symbols).executable;
  last_status_ = nullptr;
  const std::vector<plan::Step>& steps = executable.plan().steps;
  std::vector<std::vector<double>> samples(steps.size());
  for (int repeat = 0; repeat <= repeats; ++repeat) {
    Run run(gpu_, executable, symbols);
    for (int i = 0; i < count(arguments); ++i) run.bring_in(i, arguments[i].data);
    const std::vector<double> took = run.time();
    for (int i = 0; repeat > 0 && i < count(steps); ++i) samples[i].push_back(took[i]);
  }
  std::vector<DispatchTime> times;
  for (int i = 0; i < count(steps); ++i) {
    std::ranges::sort(samples[i]);
    times.push_back({steps[i].dispatch.label, steps[i].origin, samples[i][repeats / 2],
                     steps[i].dispatch.flops, traffic(steps[i])});
  }
  return times;
}

Executable& Engine::latest() {
  return recordings_.empty() ? executable_for(example_symbols(model_))
                             : *recordings_.front().executable;
}

Stats Engine::stats() {
  const auto lock = take_turn();
  const plan::Plan& plan = latest().plan();
  Stats stats{.dispatches = std::ssize(plan.steps),
              .barriers = std::ranges::count_if(plan.steps, &plan::Step::barrier),
              .arena_bytes = plan.arena_bytes,
              .peak_live_bytes = plan.peak_live_bytes,
              .shaders_compiled = shaders_compiled_};
  for (const Region& region : weights_.places.regions) stats.weight_bytes += region.bytes;
  return stats;
}

plan::Plan Engine::latest_plan() {
  const auto lock = take_turn();
  return latest().plan();
}

}  // namespace pumice::runtime
