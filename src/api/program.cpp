#include "api/program.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "api/calls.h"
#include "api/eager.h"
#include "runtime/transfer.h"

namespace pumice {
namespace {

std::vector<TensorInfo> describe_ports(const std::vector<ir::Port>& ports,
                                       const compile::Symbols& example) {
  std::vector<TensorInfo> infos;
  for (const ir::Port& port : ports) {
    infos.push_back(
        {port.name, port.dtype, compile::evaluate(port.sizes, example), ir::to_string(port.sizes)});
  }
  return infos;
}

bool takes_number(const Program::Impl& program, int input, DType dtype, const Sizes& sizes) {
  const auto& ports = program.model().inputs;
  return input < count(ports) && ports[input].number && dtype == DType::Int64 &&
         std::ranges::count(sizes, 1) == std::ssize(sizes);
}

std::vector<runtime::CallInput> staged_arguments(const Program::Impl& program,
                                                 const std::vector<Array>& inputs) {
  std::vector<runtime::CallInput> arguments;
  for (const Array& array : inputs) {
    compile::Given given{array.dtype(), array.sizes()};
    if (takes_number(program, count(arguments), array.dtype(), array.sizes()))
      given.number = array.as<std::int64_t>()[0];
    arguments.push_back({given, runtime::stage(gpu_of(program.device), array.bytes())});
  }
  return arguments;
}

/// `tensor` itself, or a copy that a program can take as its input at `position`.
Tensor as_input(const Program::Impl& program, int position, const Tensor& tensor) {
  if (&gpu_of(tensor.device()) != &gpu_of(program.device)) {
    fail("input {} is on {}, but the program is on {}", position, tensor.device().info().name,
         program.device.info().name);
  }
  const DType wanted =
      position < count(program.inputs) ? program.inputs[position].dtype : DType::Int8;
  if (tensor.quantization() != nullptr && is_float(wanted))
    return call("_to_copy", {tensor, wanted}, {.layout = Layout{}})[0];
  return Access::impl(tensor).contiguous() ? tensor : tensor.to(Layout{});
}

runtime::QueuedCall start_call(Program::Impl& program,
                               std::span<const runtime::CallInput> arguments,
                               std::span<const HostStrides> strides, gpu::Heap heap,
                               std::span<const runtime::CallOutput> targets = {}) {
  if (program.reads_strides) {
    std::vector<compile::Given> given;
    for (const runtime::CallInput& argument : arguments) given.push_back(argument.given);
    compile::check_strides(program.model(), given, strides);
  }
  return program.runner.call(arguments, heap, 0, targets);
}

void check_sizes(int position, const Tensor& output, const Sizes& sizes) {
  if (output.sizes() != sizes)
    fail("output {} has the sizes {}, but the result has {}", position, output.sizes(), sizes);
}

/// Checks the caller's tensors, and gives the memory of those that a call can write by itself.
std::vector<runtime::CallOutput> targets_in(const Program::Impl& program,
                                            const std::vector<Tensor>& inputs,
                                            std::span<const runtime::CallInput> arguments,
                                            const std::vector<Tensor>& outputs) {
  const ir::Lowered& model = program.model();
  if (outputs.size() != model.outputs.size())
    fail("the program has {} outputs, but got {}", model.outputs.size(), outputs.size());
  const compile::Symbols symbols = runtime::symbols_of(model, arguments);
  std::vector<runtime::CallOutput> targets;
  for (const Tensor& output : outputs) {
    const int i = count(targets);
    const DType dtype = model.outputs[i].dtype;
    if (&gpu_of(output.device()) != &gpu_of(program.device))
      fail("output {} is on another device than the program", i);
    if (output.dtype() != dtype && (output.quantization() == nullptr || !is_float(dtype)))
      fail("output {} is {}, but the result is {}", i, output.dtype(), dtype);
    if (model.host_steps.empty())
      check_sizes(i, output, compile::evaluate(model.outputs[i].sizes, symbols));
    const auto overlaps = [&](const Tensor& other) { return api::may_overlap(output, other); };
    const std::optional<gpu::Slice> bytes = Access::impl(output).contiguous();
    // Views with gaps may interleave, so those are written one after the other.
    const auto collides = [&](const Tensor& other) {
      return bytes && Access::impl(other).contiguous() && overlaps(other);
    };
    if (std::ranges::any_of(std::span(outputs).first(i), collides) ||
        std::ranges::any_of(model.mutated_inputs,
                            [&](int input) { return collides(inputs[input]); }))
      fail("output {} shares memory with another tensor that the call writes to", i);
    const bool is_direct = bytes && bytes->bytes > 0 && output.dtype() == dtype;
    targets.push_back({is_direct ? *bytes : gpu::Slice{},
                       (output.is_view() && is_direct && bytes->bytes % 16 != 0) ||
                           std::ranges::any_of(inputs, overlaps)});
  }
  return targets;
}

/// Writes a result to a tensor of the caller's, unless the call has done so itself.
void hand_over(const Tensor& result, const Tensor& target) {
  const gpu::Slice& has = Access::impl(result).memory;
  const std::optional<gpu::Slice> wanted = Access::impl(target).contiguous();
  if (result.dtype() != target.dtype())
    target.copy_from(result);
  else if (wanted && wanted->resource == has.resource)
    Access::impl(target).overwrite_statuses(Access::impl(result).statuses());
  else
    api::copy_elements(result, target);
}

std::vector<Tensor> run_on_device(Program::Impl& impl, const std::vector<Tensor>& inputs,
                                  std::span<const HostStrides> strides,
                                  const std::vector<Tensor>* outputs) {
  const Device& device = impl.device;
  api::check_overlaps(impl.model(), inputs);
  std::vector<Tensor> plain;
  std::vector<runtime::CallInput> arguments;
  runtime::Statuses statuses;
  for (const Tensor& tensor : inputs) {
    const int position = count(plain);
    const Tensor& input = plain.emplace_back(as_input(impl, position, tensor));
    compile::Given given{input.dtype(), input.sizes()};
    if (takes_number(impl, position, input.dtype(), input.sizes()))
      given.number = tensor.read().as<std::int64_t>()[0];
    arguments.push_back({given, *Access::impl(input).contiguous()});
    runtime::inherit(statuses, Access::impl(input).statuses());
  }
  const std::vector<runtime::CallOutput> targets =
      outputs != nullptr ? targets_in(impl, inputs, arguments, *outputs)
                         : std::vector<runtime::CallOutput>{};
  runtime::QueuedCall queued = start_call(impl, arguments, strides, gpu::Heap::Device, targets);
  if (queued.status) {
    statuses.push_back(queued.status);
    Access::impl(device).watcher.watch(queued.status);
  }
  for (const int i : impl.model().mutated_inputs) {
    Access::impl(plain[i]).overwrite_statuses(statuses);
    hand_over(plain[i], inputs[i]);
  }
  std::vector<Tensor> results;
  for (int i = 0; i < count(queued.sizes); ++i) {
    if (outputs != nullptr) check_sizes(i, (*outputs)[i], queued.sizes[i]);
    api::TensorType type(impl.outputs[i].dtype, std::move(queued.sizes[i]), {},
                         gpu_of(device).caps());
    results.push_back(
        api::make_tensor(device, std::move(type), std::move(queued.outputs[i].resource)));
    Access::impl(results.back()).overwrite_statuses(statuses);
  }
  for (int i = 0; outputs != nullptr && i < count(results); ++i)
    hand_over(results[i], (*outputs)[i]);
  return results;
}

}  // namespace

Program::Impl::Impl(const Device& device, std::shared_ptr<const runtime::Instance> instance,
                    int position)
    : device(device),
      runner(std::move(instance), position),
      reads_strides(compile::reads_strides(model())) {
  const compile::Symbols example = compile::example_symbols(model());
  inputs = describe_ports(model().inputs, example);
  outputs = describe_ports(model().outputs, example);
  for (const int input : model().mutated_inputs) inputs[input].mutated = true;
}

std::vector<Program> api::make_programs(const Device& device, std::vector<ir::Lowered> models,
                                        const Options& options, bool borrows) {
  check_enums(options);
  if (options.kv_cache != KvCache::Native) fail("the option kv_cache is for language models");
  if (options.max_batch != 1) fail("the option max_batch is for language models");
  gpu::Gpu& gpu = gpu_of(device);
  compile::Settings settings(gpu.caps(), options);
  settings.borrows = borrows && !options.tune;  // The tuner runs plans in memory of their own.
  const auto instance = std::make_shared<const runtime::Instance>(
      gpu, store_of(device), compile::compile_models(std::move(models), settings));
  std::vector<Program> programs;
  for (int i = 0; i < count(instance->module().models); ++i) {
    programs.push_back(Access::wrap<Program>(std::make_shared<Program::Impl>(device, instance, i)));
    Access::impl(programs.back()).runner.prepare();
  }
  return programs;
}

std::vector<Tensor> Program::run(const std::vector<Tensor>& inputs) const {
  return api::run(*this, inputs, {});
}

void Program::run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) const {
  run_on_device(*impl_, inputs, {}, &outputs);
}

std::vector<Array> Program::run(const std::vector<Array>& inputs) const {
  return api::run(*this, inputs, {});
}

std::vector<Tensor> api::run(const Program& program, const std::vector<Tensor>& inputs,
                             std::span<const HostStrides> strides) {
  return run_on_device(Access::impl(program), inputs, strides, nullptr);
}

std::vector<Array> api::run(const Program& program, const std::vector<Array>& inputs,
                            std::span<const HostStrides> strides) {
  Program::Impl& impl = Access::impl(program);
  const Device& device = impl.device;
  check_overlaps(impl.model(), inputs);
  runtime::QueuedCall call =
      start_call(impl, staged_arguments(impl, inputs), strides, gpu::Heap::Download);
  std::vector<Array> results;
  for (int i = 0; i < count(call.sizes); ++i)
    results.emplace_back(impl.outputs[i].dtype, std::move(call.sizes[i]));
  gpu_of(device).stream().wait(call.ticket);
  if (call.status) call.status->throw_if_failed();
  for (int i = 0; i < count(call.outputs); ++i) {
    const Array& target =
        i < count(results) ? results[i] : inputs[impl.model().mutated_inputs[i - count(results)]];
    runtime::unstage(gpu_of(device), call.outputs[i], target.bytes());
  }
  return results;
}

bool api::reads_strides(const Program& program) { return Access::impl(program).reads_strides; }

void api::check_overlap(const Program& program, int first, int second, bool same) {
  compile::check_overlap(Access::impl(program).model(), first, second, same);
}

bool api::tracks_write(const Program& program, int input) {
  return Access::impl(program).model().tracked_writes.contains(input);
}

std::vector<Program> api::duplicate(const std::vector<Program>& programs) {
  const runtime::Instance& shared = *Access::impl(programs.at(0)).runner.instance();
  const auto instance = std::make_shared<const runtime::Instance>(shared, shared.take_turn());
  std::vector<Program> copies;
  for (const Program& program : programs) {
    const Program::Impl& old = Access::impl(program);
    auto copy = std::make_shared<Program::Impl>(old.device, instance, old.runner.position());
    copy->calling_convention = old.calling_convention;
    copy->data_files = old.data_files;
    copies.push_back(Access::wrap<Program>(std::move(copy)));
  }
  return copies;
}

std::vector<std::filesystem::path> api::data_files(const Program& program) {
  return Access::impl(program).data_files;
}

std::vector<DispatchTime> Program::profile(const std::vector<Array>& inputs, int repeats) const {
  const std::vector<runtime::CallInput> arguments = staged_arguments(*impl_, inputs);
  const bool has_state = !impl_->runner.instance()->module().setup.state_regions.empty();
  const Program program = has_state ? api::duplicate({*this})[0] : *this;
  return program.impl_->runner.profile(arguments, repeats);
}

const std::vector<TensorInfo>& Program::inputs() const { return impl_->inputs; }

const std::vector<TensorInfo>& Program::outputs() const { return impl_->outputs; }

const Device& Program::device() const { return impl_->device; }

Stats Program::stats() const { return impl_->runner.stats(); }

const std::string& Program::calling_convention() const { return impl_->calling_convention; }

std::string Program::draw() const { return plan::draw(impl_->runner.sketches()); }

std::string Program::describe() const {
  const ir::Lowered& model = impl_->model();
  std::string text;
  for (const auto& [title, ports] :
       {std::pair("Inputs", &inputs()), std::pair("Outputs", &outputs())}) {
    text += fmt::format("{}\n", title);
    for (const TensorInfo& port : *ports)
      text += fmt::format("  {}: {} {}\n", port.name, port.dtype, port.shape);
  }
  if (!model.graph.symbols.empty()) text += "Sizes\n";
  for (int id = 0; id < count(model.graph.symbols); ++id) {
    if (model.graph.symbols[id].hi == 0) continue;  // The file names it, but nothing uses it.
    text += fmt::format("  s{}: {}\n", id, compile::describe_range(model.graph.symbols[id]));
  }
  text += "Operators\n";
  for (const auto& [name, uses] : model.operator_counts)
    text += fmt::format("  {:4} {}\n", uses, name);
  const Stats figures = stats();
  text += fmt::format("Plan for {}: {} dispatches, {} barriers (| runs beside the line above)\n{}",
                      device().info().name, figures.dispatches, figures.barriers,
                      impl_->runner.describe());
  constexpr double kMegabyte = 1e6;
  const auto megabytes = [](std::int64_t bytes) { return static_cast<double>(bytes) / kMegabyte; };
  return text +
         fmt::format(
             "Memory\n  weights: {:.2f} MB\n  arena: {:.2f} MB (live tensors peak at {:.2f} MB)\n",
             megabytes(figures.weight_bytes), megabytes(figures.arena_bytes),
             megabytes(figures.peak_live_bytes));
}

}  // namespace pumice
