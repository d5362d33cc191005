#include "api/program.h"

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
  return Access::impl(tensor).is_plain() ? tensor : tensor.to(Layout{});
}

runtime::QueuedCall start_call(Program::Impl& program,
                               std::span<const runtime::CallInput> arguments,
                               std::span<const HostStrides> strides, gpu::Heap heap) {
  if (program.reads_strides) {
    std::vector<compile::Given> given;
    for (const runtime::CallInput& argument : arguments) given.push_back(argument.given);
    compile::check_strides(program.model(), given, strides);
  }
  return program.runner.call(arguments, heap);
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

std::vector<Array> Program::run(const std::vector<Array>& inputs) const {
  return api::run(*this, inputs, {});
}

std::vector<Tensor> api::run(const Program& program, const std::vector<Tensor>& inputs,
                             std::span<const HostStrides> strides) {
  Program::Impl& impl = Access::impl(program);
  const Device& device = impl.device;
  check_overlaps(impl.model(), inputs);
  std::vector<Tensor> plain;
  std::vector<runtime::CallInput> arguments;
  runtime::Statuses statuses;
  for (const Tensor& tensor : inputs) {
    const int position = count(plain);
    const Tensor::Impl& input = Access::impl(plain.emplace_back(as_input(impl, position, tensor)));
    compile::Given given{input.type.dtype, input.type.sizes};
    if (takes_number(impl, position, input.type.dtype, input.type.sizes))
      given.number = tensor.read().as<std::int64_t>()[0];
    arguments.push_back({given, input.dense()});
    runtime::inherit(statuses, input.statuses);
  }
  runtime::QueuedCall queued = start_call(impl, arguments, strides, gpu::Heap::Device);
  if (queued.status) {
    statuses.push_back(queued.status);
    Access::impl(device).watcher.watch(queued.status);
  }
  for (const int i : impl.model().mutated_inputs) {
    Access::impl(plain[i]).statuses = statuses;
    if (plain[i].dtype() != inputs[i].dtype())
      call("copy_", {inputs[i], plain[i]});
    else if (!Access::impl(inputs[i]).is_plain())
      api::copy_elements(plain[i], inputs[i]);
  }
  std::vector<Tensor> results;
  for (int i = 0; i < count(queued.sizes); ++i) {
    api::TensorType type(impl.outputs[i].dtype, std::move(queued.sizes[i]), {},
                         gpu_of(device).caps());
    results.push_back(
        api::make_tensor(device, std::move(type), std::move(queued.outputs[i].resource)));
    Access::impl(results.back()).statuses = statuses;
  }
  return results;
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
