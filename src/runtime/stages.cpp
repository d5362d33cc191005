#include "runtime/stages.h"

#include <algorithm>

#include "base/interrupt.h"
#include "ops/random.h"
#include "runtime/transfer.h"
#include "vk/fork.h"

namespace pumice::runtime {

using Between = gpu::Commands::Between;
using ir::ValueId;

Stages::Stages(gpu::Gpu& gpu, ops::Lowered model, const Options& options)
    : gpu_(gpu), model_(std::move(model)) {
  Partition whole = partition(model_.graph, model_.host_steps);
  for (auto& part : whole.parts) stages_.push_back(load(std::move(part), options));
  updates_ = std::move(whole.updates);
  Frame first;
  run_stage(load(std::move(whole.setup), options), first, {});
  state_ = std::move(first.values);
  for (ir::Value& value : model_.graph.values) value.bytes = {};  // The file can go.
  // Nothing but the inputs is known before the first step, so these are the inputs' own.
  model_.graph.requirements = model_.host_steps.front().requirements;
}

Stages::Stages(const Stages& other)
    : gpu_(other.gpu_), model_(other.model_), stages_(other.stages_), updates_(other.updates_) {
  const auto lock = other.take_turn();
  state_ = other.state_;  // NOLINT(*-member-initializer)
  if (const auto generator = ops::generator_of(model_.graph)) {
    gpu::Slice& state = state_.at(*generator);
    state = {gpu_.memory().pooled(state.bytes, gpu::Heap::Device), 0, state.bytes};
    seed_generator(gpu_, state);
  }
}

std::unique_lock<std::mutex> Stages::take_turn() const {
  gpu::refuse_bad_fork();
  return std::unique_lock(mutex_);
}

Stages::Stage Stages::load(std::optional<Part> part, const Options& options) const {
  if (!part) return {};
  auto engine = std::make_shared<Engine>(gpu_, std::exchange(part->model, {}), options);
  return {*std::move(part), std::move(engine)};
}

void Stages::run_stage(const Stage& stage, Frame& frame, const Observer& observe) const {
  if (!stage.engine) return;
  std::vector<Argument> arguments;
  for (const int id : stage.part.symbols)
    arguments.push_back({{DType::Int64, {}, frame.symbols[id]}});
  std::vector<Sizes> sizes;
  sizes.reserve(stage.part.inputs.size());
  for (const ValueId id : stage.part.inputs) {
    const ir::Value& value = model_.graph[id];
    sizes.push_back(evaluate(value.sizes, frame.symbols));
    arguments.push_back({{value.dtype, sizes.back()}, frame.values.at(id)});
  }
  if (observe) observe(*stage.engine, arguments);
  Call call = stage.engine->call(arguments, gpu::Heap::Device);
  if (call.status) {
    // Sizes and branches must not follow from the results of a failed stage.
    gpu_.stream().wait(call.ticket);
    call.status->throw_if_failed();
  }
  for (int i = 0; i < count(call.outputs); ++i)
    frame.values[stage.part.outputs[i]] = std::move(call.outputs[i]);
}

double Stages::read_number(ValueId id, const Frame& frame) const {
  const DType dtype = model_.graph[id].dtype;
  const Array number(dtype, {});
  download(gpu_, frame.values.at(id), number.bytes());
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

void Stages::run_host_step(const ir::HostStep& step, Frame& frame) const {
  Symbols symbols = frame.symbols;
  for (const auto& [symbol, expr, origin] : step.assignments) {
    const double value = ir::evaluate_on_host(expr, frame.symbols,
                                              [&](ValueId id) { return read_number(id, frame); });
    const ir::Range& range = model_.graph.symbols[symbol];
    if (!(value >= static_cast<double>(range.lo) && value <= static_cast<double>(range.hi)))
      fail("{}: the number {} must be {}", origin, value, describe_range(range));
    symbols[symbol] = static_cast<int64_t>(value);
  }
  frame.symbols = std::move(symbols);
  std::vector<gpu::Slice> moved;
  for (const auto& move : step.moves) moved.push_back(frame.values.at(move.from));
  for (int i = 0; i < count(moved); ++i) frame.values[step.moves[i].to] = std::move(moved[i]);
}

Stages::Frame Stages::run(std::span<const Argument> arguments, const Observer& observe) {
  std::vector<Given> given;
  for (const Argument& argument : arguments) given.push_back(argument.given);
  Frame frame{bind_symbols(model_, given), state_};
  for (int i = 0; i < count(arguments); ++i)
    frame.values[model_.graph.inputs[i]] = arguments[i].data;
  for (int at = 0; at < count(stages_);) {
    const ir::HostStep& step = model_.host_steps[at];
    check_requirements(step.requirements, frame.symbols);
    run_stage(stages_[at], frame, observe);
    run_host_step(step, frame);
    const int next = ir::evaluate(step.goes_on, frame.symbols) != 0 ? at + 1 : step.jump;
    if (next <= at) check_interruption();
    at = next;
  }
  for (const auto& update : updates_) state_[update.to] = frame.values.at(update.from);
  return frame;
}

Call Stages::call(std::span<const Argument> arguments, gpu::Heap heap) {
  const auto lock = take_turn();
  const Frame frame = run(arguments, {});
  Call call;
  for (const ops::Port& port : model_.outputs)
    call.sizes.push_back(evaluate(port.sizes, frame.symbols));

  const gpu::CommandsPtr take_out = gpu_.stream().record();
  take_out->barrier(Between::Work);
  for (int i = 0; i < count(model_.graph.outputs); ++i) {
    const gpu::Slice& result = frame.values.at(model_.graph.outputs[i]);
    const int extra = i - count(model_.outputs);
    if (heap == gpu::Heap::Device && extra < 0) {
      call.outputs.push_back(result);
      continue;
    }
    const gpu::Slice target =
        heap == gpu::Heap::Device
            ? arguments[model_.mutated_inputs[extra]].data
            : gpu::Slice{gpu_.memory().pooled(result.bytes, heap), 0, result.bytes};
    take_out->copy(result, target.resource, target.offset);
    call.outputs.push_back(target);
  }
  if (heap == gpu::Heap::Download) take_out->barrier(Between::Host);
  take_out->end();
  call.ticket = gpu_.stream().submit({take_out});
  return call;
}

std::vector<DispatchTime> Stages::profile(std::span<const Argument> arguments, int repeats) {
  const auto lock = take_turn();
  std::vector<DispatchTime> times;
  run(arguments, [&](Engine& engine, std::span<const Argument> given) {
    std::ranges::move(engine.profile(given, repeats), std::back_inserter(times));
  });
  return times;
}

Stats Stages::stats() {
  Stats total;
  for (const Stage& stage : stages_) {
    if (!stage.engine) continue;
    const Stats one = stage.engine->stats();
    for (const auto figure :
         {&Stats::dispatches, &Stats::barriers, &Stats::arena_bytes, &Stats::peak_live_bytes,
          &Stats::weight_bytes, &Stats::shaders_compiled})
      total.*figure += one.*figure;
  }
  return total;
}

std::map<int, Engine*> Stages::engines() const {
  std::map<int, Engine*> found;
  for (int at = 0; at < count(stages_); ++at) {
    if (stages_[at].engine) found[at] = stages_[at].engine.get();
  }
  return found;
}

std::string Stages::describe() {
  std::string text;
  for (int at = 0; at < count(stages_); ++at) {
    const ir::HostStep& step = model_.host_steps[at];
    text += fmt::format("  Stage {}\n", at);
    if (stages_[at].engine) text += plan::to_string(stages_[at].engine->latest_plan());
    for (const auto& assignment : step.assignments)
      text +=
          fmt::format("       the host finds s{} for {}\n", assignment.symbol, assignment.origin);
    if (step.goes_on.is(1)) continue;
    text += fmt::format("       go to stage {}{}\n", step.jump,
                        step.goes_on.is(0) ? "" : fmt::format(" if {} is 0", step.goes_on));
  }
  return text;
}

}  // namespace pumice::runtime
