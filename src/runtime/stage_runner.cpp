#include "runtime/stage_runner.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "runtime/run.h"
#include "runtime/tuner.h"

namespace pumice::runtime {
namespace {

constexpr std::size_t kMostRecordings = 32;

}  // namespace

void StageRunner::prepare() {
  // With dynamic shapes, it is not known yet which are worth compiling for.
  if (!model_.graph.symbols.empty()) {
    specialized(compile::example_symbols(model_)).plan();
    return;
  }
  // Recording a loop costs as much as running it, and is left to the first call.
  Executable& executable = executable_for({});
  if (borrows()) return;
  if (std::ranges::any_of(executable.plan().steps,
                          [](const plan::Step& step) { return step.loop >= 0; }))
    bind(executable);
  else
    recording_for({});
}

void StageRunner::forget_recordings() {
  recordings_.clear();
  for (const auto& [key, executable] : executables_)
    if (executable) executable->unbind();
}

compile::Specialized StageRunner::specialized(const Symbols& symbols) const {
  return compile::specialize(instance_.module(), stage_, compile::size_class(model_, symbols));
}

Executable& StageRunner::executable_for(const Symbols& symbols) {
  Symbols key;
  for (const ir::Range& range : compile::size_class(model_, symbols)) key.push_back(range.hi);
  std::unique_ptr<Executable>& executable = executables_[key];
  if (!executable) {
    const Timed timed("planning");
    compile::Specialized stage = specialized(symbols);
    stage.settings.tuned = instance_.module().settings.tune;
    if (stage.settings.tuned)
      stage.settings.choose = tune(gpu_, {stage, instance_.setup().memory, symbols});
    executable = std::make_unique<Executable>(gpu_, stage);
    shaders_compiled_ += executable->shaders_compiled();
  }
  return *executable;
}

void StageRunner::bind(Executable& executable) {
  const auto forget_the_arena = [&] {
    recordings_.clear();
    for (const auto& [key, other] : executables_)
      if (other && other.get() != &executable) other->unbind();
  };
  const int64_t needed = executable.plan().arena_bytes;
  int64_t held = 0;
  for (const gpu::ResourcePtr& buffer : arena_) held += gpu::size_of(*buffer);
  if (held > 0 && needed > held && !gpu_.memory().has_room(needed)) {
    // The new arena may fit in place of the old one.
    forget_the_arena();
    executable.unbind();
    arena_.clear();
  }
  const bool has_grown = with_context(
      [&] {
        return fmt::format("the model's activations take {:.1f} MB beside its weights",
                           static_cast<double>(needed) / 1e6);
      },
      [&] { return executable.bind(instance_.setup().memory, arena_); });
  if (has_grown) forget_the_arena();
}

const StageRunner::Recording& StageRunner::recording_for(const Symbols& symbols) {
  const auto found = std::ranges::find(recordings_, symbols, &Recording::symbols);
  if (found != recordings_.begin() || recordings_.empty()) last_status_ = nullptr;
  if (found != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, found);
    return recordings_.front();
  }
  Executable& executable = executable_for(symbols);
  bind(executable);
  Recording recording{symbols, &executable, executable.record(symbols)};
  for (const ir::Port& port : model_.outputs) {
    recording.bytes.push_back(dense_bytes(
        port.dtype, recording.sizes.emplace_back(compile::evaluate(port.sizes, symbols))));
  }
  if (recordings_.size() == kMostRecordings) recordings_.pop_back();
  return recordings_.emplace_front(std::move(recording));
}

Symbols symbols_of(const ir::Lowered& model, std::span<const CallInput> inputs) {
  std::vector<compile::Given> given;
  for (const CallInput& input : inputs) given.push_back(input.given);
  return compile::bind_symbols(model, given);
}

QueuedCall StageRunner::call_borrowing(std::span<const CallInput> arguments,
                                       const Symbols& symbols) {
  const Executable& executable = executable_for(symbols);
  std::vector<gpu::Slice> inputs;
  for (const CallInput& argument : arguments) inputs.push_back(argument.data);
  QueuedCall call;
  for (const ir::Port& port : model_.outputs) {
    const int64_t bytes =
        dense_bytes(port.dtype, call.sizes.emplace_back(compile::evaluate(port.sizes, symbols)));
    call.outputs.push_back({gpu_.memory().pooled(Region{bytes}), 0, bytes});
  }
  for (const int input : model_.mutated_inputs) call.outputs.push_back(inputs[input]);
  if (executable.plan().status)
    call.status = std::make_shared<CallStatus>(gpu_, executable.errors());
  call.ticket = borrowed_.run(executable, instance_.setup().memory, symbols, inputs, call.outputs,
                              count(model_.outputs), call.status ? call.status->word : nullptr);
  if (call.status) call.status->ticket = call.ticket;
  return call;
}

QueuedCall StageRunner::call(std::span<const CallInput> arguments, gpu::Heap heap, int skipped,
                             std::span<const CallOutput> targets) {
  const Symbols symbols = symbols_of(model_, arguments);
  if (borrows()) return call_borrowing(arguments, symbols);
  const Recording& recording = recording_for(symbols);
  const plan::Plan& plan = recording.executable->plan();

  const StatusPtr before = std::exchange(last_status_, nullptr);
  Run run(gpu_, *recording.executable, symbols, before && before->known_good);
  for (int i = 0; i < count(arguments); ++i) run.bring_in(i, arguments[i].data);
  QueuedCall call{.sizes = recording.sizes};
  for (int i = 0; i < count(plan.outputs) - skipped; ++i) {
    const int extra = i - count(model_.outputs);
    gpu::Slice target = extra < 0 ? gpu::Slice{.bytes = recording.bytes[i]}
                                  : arguments[model_.mutated_inputs[extra]].data;
    const bool is_given = i < count(targets) && targets[i].data.resource;
    if (is_given)
      target = targets[i].data;
    else if (extra < 0 || heap != gpu::Heap::Device)
      target = {gpu_.memory().pooled(target.bytes, heap), 0, target.bytes};
    run.take_out(plan.outputs[i], target, extra >= 0 || (is_given && targets[i].is_shared));
    call.outputs.push_back(std::move(target));
  }
  if (plan.status) {
    call.status = std::make_shared<CallStatus>(gpu_, recording.executable->errors());
    run.take_out(*plan.status, {call.status->word, 0, kStatusBytes});
  }
  call.ticket = run.finish(recording.segments);
  if (call.status) call.status->ticket = call.ticket;
  last_status_ = call.status;
  return call;
}

std::vector<DispatchTime> StageRunner::profile(std::span<const CallInput> arguments, int repeats) {
  const Symbols symbols = symbols_of(model_, arguments);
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
    const auto rounds = static_cast<double>(ir::evaluate(steps[i].rounds, symbols));
    times.push_back({plan::label_of(steps[i]), steps[i].origin, samples[i][repeats / 2],
                     rounds * steps[i].dispatch.flops, rounds * traffic(steps[i]),
                     steps[i].stats.registers, steps[i].stats.spills});
  }
  return times;
}

const plan::Plan& StageRunner::latest_plan() {
  return recordings_.empty() ? executable_for(compile::example_symbols(model_)).plan()
                             : recordings_.front().executable->plan();
}

Stats StageRunner::stats() {
  const plan::Plan& plan = latest_plan();
  return {.dispatches = std::ssize(plan.steps),
          .barriers = std::ranges::count_if(plan.steps, &plan::Step::barrier),
          .arena_bytes = plan.arena_bytes,
          .peak_live_bytes = plan.peak_live_bytes,
          .shaders_compiled = shaders_compiled_};
}

}  // namespace pumice::runtime
