#include "runtime/runner.h"

#include <algorithm>

#include "base/interrupt.h"
#include "runtime/transfer.h"

namespace pumice::runtime {

using Between = gpu::Commands::Between;
using ir::ValueId;

Runner::Runner(std::shared_ptr<const Instance> instance, int position)
    : instance_(std::move(instance)),
      position_(position),
      gpu_(instance_->gpu()),
      model_(instance_->module().models.at(position).whole) {
  for (const compile::Stage& stage : instance_->module().models[position].stages)
    (stage.undoes ? undos_ : stages_).try_emplace(stage.step, *instance_, stage);
}

void Runner::prepare() {
  const auto lock = instance_->take_turn();
  for (auto& [step, stage] : stages_) stage.prepare();
}

void Runner::forget_recordings() {
  const auto lock = instance_->take_turn();
  for (auto& [step, stage] : stages_) stage.forget_recordings();
}

void Runner::run_stage(StageRunner& runner, Frame& frame, const Observer& observe) {
  const compile::Stage& stage = runner.stage();
  std::vector<CallInput> inputs;
  for (const int id : stage.symbols) inputs.push_back({{DType::Int64, {}, frame.symbols[id]}});
  std::vector<Sizes> sizes;
  sizes.reserve(stage.inputs.size());
  for (const ValueId id : stage.inputs) {
    const ir::Port& port = stage.model.inputs[inputs.size()];
    sizes.push_back(compile::evaluate(port.sizes, frame.symbols));
    inputs.push_back({{port.dtype, sizes.back()}, frame.values.at(id).data});
  }
  if (observe) observe(runner, inputs);
  QueuedCall call = runner.call(inputs, gpu::Heap::Device);
  for (int i = 0; i < count(call.outputs); ++i)
    frame.values[stage.outputs[i]] = {stage.model.outputs[i].dtype, std::move(call.outputs[i])};
  if (!stage.undoes && undos_.contains(stage.step)) frame.undos.push_back(&undos_.at(stage.step));
  if (!call.status) return;
  // Sizes and branches must not follow from the results of a failed stage.
  gpu_.stream().wait(call.ticket);
  call.status->throw_if_failed();
}

double Runner::read_number(const Handed& tensor) const {
  const DType dtype = tensor.dtype;
  const Array number(dtype, {});
  download(gpu_, tensor.data, number.bytes());
  switch (dtype) {
    case DType::Bool:
      return number.as<std::uint8_t>()[0];
    case DType::Int32:
      return number.as<std::int32_t>()[0];
    case DType::Int64:
      return static_cast<double>(number.as<std::int64_t>()[0]);
    case DType::Float32:
      return number.as<float>()[0];
    case DType::Float64:
      return number.as<double>()[0];
    default:
      fail("internal: the host cannot read {}", dtype);
  }
}

void Runner::run_host_step(const ir::HostStep& step, Frame& frame) const {
  Symbols symbols = frame.symbols;
  for (const auto& [symbol, expr, origin] : step.assignments) {
    const double value = ir::evaluate_on_host(
        expr, frame.symbols, [&](ValueId id) { return read_number(frame.values.at(id)); });
    const ir::Range& range = model_.graph.symbols[symbol];
    if (!(value >= static_cast<double>(range.lo) && value <= static_cast<double>(range.hi)))
      fail("{}: the number {} must be {}", origin, value, compile::describe_range(range));
    symbols[symbol] = static_cast<int64_t>(value);
  }
  frame.symbols = std::move(symbols);
  std::vector<Handed> moved;
  for (const auto& move : step.moves) moved.push_back(frame.values.at(move.from));
  for (int i = 0; i < count(moved); ++i) frame.values[step.moves[i].to] = std::move(moved[i]);
}

Runner::Frame Runner::run_stages(std::span<const CallInput> inputs, const Observer& observe) {
  Frame frame{symbols_of(model_, inputs)};
  for (int i = 0; i < count(inputs); ++i)
    frame.values[model_.graph.inputs[i]] = {inputs[i].given.dtype, inputs[i].data};
  const auto run_at = [&](int step) {
    if (stages_.contains(step)) run_stage(stages_.at(step), frame, observe);
  };
  try {
    for (int at = 0; at < count(model_.host_steps);) {
      const ir::HostStep& step = model_.host_steps[at];
      compile::check_requirements(step.requirements, frame.symbols);
      run_at(at);
      run_host_step(step, frame);
      const int next = ir::evaluate(step.goes_on, frame.symbols) != 0 ? at + 1 : step.jump;
      if (next <= at) check_interruption();
      at = next;
    }
    run_at(count(model_.host_steps));
  } catch (...) {
    for (int i = count(frame.undos) - 1; i >= 0; --i) run_stage(*frame.undos[i], frame, {});
    throw;
  }
  return frame;
}

QueuedCall Runner::call(std::span<const CallInput> inputs, gpu::Heap heap, int skipped,
                        std::span<const CallOutput> targets) {
  const auto lock = instance_->take_turn();
  if (model_.host_steps.empty()) return stages_.at(0).call(inputs, heap, skipped, targets);
  const Frame frame = run_stages(inputs, {});
  QueuedCall call;
  for (const ir::Port& port : model_.outputs)
    call.sizes.push_back(compile::evaluate(port.sizes, frame.symbols));

  const gpu::CommandsPtr take_out = gpu_.stream().record();
  take_out->barrier(Between::Work);
  for (int i = 0; i < count(model_.graph.outputs) - skipped; ++i) {
    const gpu::Slice& result = frame.values.at(model_.graph.outputs[i]).data;
    const int extra = i - count(model_.outputs);
    if (heap == gpu::Heap::Device && extra < 0) {
      call.outputs.push_back(result);
      continue;
    }
    const gpu::Slice target =
        heap == gpu::Heap::Device
            ? inputs[model_.mutated_inputs[extra]].data
            : gpu::Slice{gpu_.memory().pooled(result.bytes, heap), 0, result.bytes};
    take_out->copy(result, target.resource, target.offset);
    call.outputs.push_back(target);
  }
  if (heap == gpu::Heap::Download) take_out->barrier(Between::Host);
  take_out->end();
  call.ticket = gpu_.stream().submit({take_out});
  return call;
}

std::vector<DispatchTime> Runner::profile(std::span<const CallInput> inputs, int repeats) {
  if (repeats < 1) fail("repeats must be at least 1");
  const auto lock = instance_->take_turn();
  if (model_.host_steps.empty()) return stages_.at(0).profile(inputs, repeats);
  std::vector<DispatchTime> times;
  run_stages(inputs, [&](StageRunner& stage, std::span<const CallInput> given) {
    // The repeats must not move the state on, since later sizes may depend on it.
    std::optional<Instance> spare;
    if (!stage.stage().model.graph.updates.empty()) spare.emplace(*instance_, lock);
    std::ranges::move(spare ? StageRunner(*spare, stage.stage()).profile(given, repeats)
                            : stage.profile(given, repeats),
                      std::back_inserter(times));
  });
  return times;
}

Stats Runner::stats() {
  const auto lock = instance_->take_turn();
  Stats total{.shaders_compiled = instance_->setup().shaders_compiled};
  const compile::Setup& setup = instance_->module().setup;
  for (int i = 0; i < count(setup.regions); ++i) {
    total.weight_bytes += setup.growing_regions.contains(i)
                              ? gpu::size_of(*instance_->setup().memory[i])
                              : setup.regions[i].bytes;
  }
  for (auto& [step, stage] : stages_) {
    const Stats one = stage.stats();
    for (const auto figure : {&Stats::dispatches, &Stats::barriers, &Stats::arena_bytes,
                              &Stats::peak_live_bytes, &Stats::shaders_compiled})
      total.*figure += one.*figure;
  }
  return total;
}

std::string Runner::describe() {
  const auto lock = instance_->take_turn();
  std::string text;
  for (int at = 0; at < count(model_.host_steps); ++at) {
    const ir::HostStep& step = model_.host_steps[at];
    text += fmt::format("  Stage {}\n", at);
    if (stages_.contains(at)) text += plan::to_string(stages_.at(at).latest_plan());
    for (const auto& assignment : step.assignments)
      text +=
          fmt::format("       the host finds s{} for {}\n", assignment.symbol, assignment.origin);
    if (step.goes_on.is(1)) continue;
    text += fmt::format("       go to stage {}{}\n", step.jump,
                        step.goes_on.is(0) ? "" : fmt::format(" if {} is 0", step.goes_on));
  }
  const int last = count(model_.host_steps);
  if (!stages_.contains(last)) return text;
  if (last > 0) text += fmt::format("  Stage {}\n", last);
  return text + plan::to_string(stages_.at(last).latest_plan());
}

std::vector<plan::Sketch> Runner::sketches() {
  const auto lock = instance_->take_turn();
  const auto captions = [](const std::vector<ir::Port>& ports) {
    std::vector<std::string> texts;
    for (const ir::Port& port : ports)
      texts.push_back(fmt::format("{}: {} {}", port.name, port.dtype, ir::to_string(port.sizes)));
    return texts;
  };
  std::vector<plan::Sketch> all;
  for (auto& [step, runner] : stages_) {
    all.push_back({model_.host_steps.empty() ? gpu_.info().name : fmt::format("Stage {}", step),
                   runner.latest_plan(), captions(runner.stage().model.inputs),
                   captions(runner.stage().model.outputs)});
  }
  return all;
}

}  // namespace pumice::runtime
