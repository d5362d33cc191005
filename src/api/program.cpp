#include "api/program.h"

#include <algorithm>

#include "api/calls.h"
#include "api/eager.h"
#include "api/overlap.h"
#include "base/log.h"
#include "formats/pt2.h"
#include "formats/pte.h"
#include "ops/settle_sizes.h"
#include "plan/drawing.h"
#include "runtime/transfer.h"

namespace pumice {
namespace {

std::vector<TensorInfo> describe_ports(const std::vector<ops::Port>& ports,
                                       const runtime::Symbols& example) {
  std::vector<TensorInfo> infos;
  for (const ops::Port& port : ports) {
    infos.push_back(
        {port.name, port.dtype, runtime::evaluate(port.sizes, example), ir::to_string(port.sizes)});
  }
  return infos;
}

bool takes_number(const Program::Impl& program, int input, DType dtype, const Sizes& sizes) {
  const auto& ports = program.model().inputs;
  return input < count(ports) && ports[input].number && dtype == DType::Int64 &&
         std::ranges::count(sizes, 1) == std::ssize(sizes);
}

std::vector<runtime::Argument> staged_arguments(const Program::Impl& program,
                                                const std::vector<Array>& inputs) {
  std::vector<runtime::Argument> arguments;
  for (const Array& array : inputs) {
    runtime::Given given{array.dtype(), array.sizes()};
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

ir::Model read_file(const std::filesystem::path& path, const Options& options) {
  const Bytes file = map_file(path);
  if (formats::is_pte(file)) {
    ir::Model model = formats::read_pte(file, path, options.method, options.data);
    ops::settle_sizes(model);
    return model;
  }
  if (!options.method.empty() || !options.data.empty())
    fail("the options method and data are for .pte files");
  return formats::read_pt2(file);
}

ir::Model read_model(const std::filesystem::path& path, const Options& options) {
  const Timed timed("reading the file");
  return with_context([&] { return path.string(); }, [&] { return read_file(path, options); });
}

Program from_model(const ir::Model& model, const Device& device, const Options& options) {
  const auto lower = [&] {
    const Timed timed("lowering");
    return ops::lower(model);
  };
  auto program =
      std::make_shared<Program::Impl>(device, lower(), options, model.calling_convention);
  model.verify_storages();
  program->data_files = model.data_files;
  return Access::wrap<Program>(std::move(program));
}

using Runner = decltype(Program::Impl::runner);

Runner make_runner(const Device& device, ops::Lowered model, const Options& options) {
  api::check_enums(options);
  if (model.host_steps.empty())
    return Runner(std::in_place_type<runtime::Engine>, gpu_of(device), std::move(model), options);
  return Runner(std::in_place_type<runtime::Stages>, gpu_of(device), std::move(model), options);
}

runtime::Call start_call(Program::Impl& program, std::span<const runtime::Argument> arguments,
                         std::span<const HostStrides> strides, gpu::Heap heap) {
  if (program.reads_strides) {
    std::vector<runtime::Given> given;
    for (const runtime::Argument& argument : arguments) given.push_back(argument.given);
    runtime::check_strides(program.model(), given, strides);
  }
  return std::visit([&](auto& one) { return one.call(arguments, heap); }, program.runner);
}

std::string describe_plan(Runner& runner) {
  if (auto* stages = std::get_if<runtime::Stages>(&runner)) return stages->describe();
  return plan::to_string(std::get<runtime::Engine>(runner).latest_plan());
}

plan::Sketch sketch_of(runtime::Engine& engine, std::string title) {
  const auto captions = [](const std::vector<ops::Port>& ports) {
    std::vector<std::string> texts;
    for (const ops::Port& port : ports)
      texts.push_back(fmt::format("{}: {} {}", port.name, port.dtype, ir::to_string(port.sizes)));
    return texts;
  };
  return {std::move(title), engine.latest_plan(), captions(engine.model().inputs),
          captions(engine.model().outputs)};
}

}  // namespace

void api::check_enums(const Options& options) {
  check_enum(options.precision, Precision::Fp16, "Precision");
  check_enum(options.storage, Storage::Texture, "Storage");
  check_enum(options.weights, Weights::Int4, "Weights");
}

Options& Options::set(std::string_view name, std::string_view value) {
  const auto choice = [&](std::initializer_list<std::string_view> values) {
    const auto* found = std::ranges::find(values, value);
    if (found != values.end()) return static_cast<std::uint8_t>(found - values.begin());
    std::string all;
    for (const std::string_view one : values)
      all += fmt::format("{}'{}'", all.empty() ? "" : ", ", one);
    fail("{} is '{}', but must be one of {}", name, value, all);
  };
  if (name == "device") {
    device = value;
  } else if (name == "method") {
    method = value;
  } else if (name == "data") {
    data = value;
  } else if (name == "precision") {
    precision = static_cast<Precision>(choice({"native", "fp16"}));
  } else if (name == "storage") {
    storage = static_cast<Storage>(choice({"auto", "buffer", "texture"}));
  } else if (name == "weights") {
    weights = static_cast<Weights>(choice({"none", "int8", "int4"}));
  } else if (name == "tune") {
    tune = choice({"false", "true"}) != 0;
  } else {
    fail(
        "there is no option '{}'; the options are data, device, method, precision, storage, "
        "weights and tune",
        name);
  }
  return *this;
}

Program::Impl::Impl(const Device& device, ops::Lowered lowered, const Options& options,
                    std::string convention)
    : device(device),
      runner(make_runner(device, std::move(lowered), options)),
      calling_convention(std::move(convention)),
      reads_strides(runtime::reads_strides(model())) {
  const runtime::Symbols example = runtime::example_symbols(model());
  inputs = describe_ports(model().inputs, example);
  outputs = describe_ports(model().outputs, example);
  for (const int input : model().mutated_inputs) inputs[input].mutated = true;
}

const ops::Lowered& Program::Impl::model() const {
  return std::visit([](const auto& one) -> const ops::Lowered& { return one.model(); }, runner);
}

Program Program::load(const std::filesystem::path& path, const Options& options) {
  const ir::Model model = read_model(path, options);
  return from_model(model, Device::open(options.device), options);
}

Program Program::load(const std::filesystem::path& path, const Device& device,
                      const Options& options) {
  return from_model(read_model(path, options), device, options);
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
  std::vector<runtime::Argument> arguments;
  runtime::Statuses statuses;
  for (const Tensor& tensor : inputs) {
    const int position = count(plain);
    const Tensor::Impl& input = Access::impl(plain.emplace_back(as_input(impl, position, tensor)));
    runtime::Given given{input.type.dtype, input.type.sizes};
    if (takes_number(impl, position, input.type.dtype, input.type.sizes))
      given.number = tensor.read().as<std::int64_t>()[0];
    arguments.push_back({given, input.dense()});
    runtime::inherit(statuses, input.statuses);
  }
  runtime::Call queued = start_call(impl, arguments, strides, gpu::Heap::Device);
  if (queued.status) {
    statuses.push_back(queued.status);
    Access::impl(device).watcher.watch(queued.status);
  }
  for (const int i : impl.model().mutated_inputs) {
    Access::impl(plain[i]).statuses = statuses;
    if (plain[i].dtype() != inputs[i].dtype()) {
      call("copy_", {inputs[i], plain[i]});
    } else if (!Access::impl(inputs[i]).is_plain()) {
      api::copy_elements(plain[i], inputs[i]);
    }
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
  runtime::Call call =
      start_call(impl, staged_arguments(impl, inputs), strides, gpu::Heap::Download);
  std::vector<Array> results;
  for (int i = 0; i < count(call.sizes); ++i)
    results.emplace_back(impl.outputs[i].dtype, std::move(call.sizes[i]));
  gpu_of(device).stream().wait(call.ticket);
  if (call.status) call.status->throw_if_failed();
  for (int i = 0; i < count(call.outputs); ++i) {
    const Array& target =
        i < count(results) ? results[i] : inputs[impl.model().mutated_inputs[i - count(results)]];
    gpu::read(*call.outputs[i].resource, 0, target.bytes().data(), call.outputs[i].bytes);
  }
  return results;
}

bool api::reads_strides(const Program& program) { return Access::impl(program).reads_strides; }

void api::check_overlap(const Program& program, int first, int second, bool same) {
  runtime::check_overlap(Access::impl(program).model(), first, second, same);
}

bool api::tracks_write(const Program& program, int input) {
  return Access::impl(program).model().tracked_writes.contains(input);
}

Program api::duplicate(const Program& program) {
  return Access::wrap<Program>(std::make_shared<Program::Impl>(Access::impl(program)));
}

std::vector<std::filesystem::path> api::data_files(const Program& program) {
  return Access::impl(program).data_files;
}

std::vector<DispatchTime> Program::profile(const std::vector<Array>& inputs, int repeats) const {
  const std::vector<runtime::Argument> arguments = staged_arguments(*impl_, inputs);
  const auto time = [&](auto& one) { return one.profile(arguments, repeats); };
  if (impl_->model().graph.updates.empty()) return std::visit(time, impl_->runner);
  Runner with_own_state = impl_->runner;
  return std::visit(time, with_own_state);
}

const std::vector<TensorInfo>& Program::inputs() const { return impl_->inputs; }

const std::vector<TensorInfo>& Program::outputs() const { return impl_->outputs; }

const Device& Program::device() const { return impl_->device; }

Stats Program::stats() const {
  return std::visit([](auto& one) { return one.stats(); }, impl_->runner);
}

const std::string& Program::calling_convention() const { return impl_->calling_convention; }

std::string Program::draw() const {
  std::vector<plan::Sketch> sketches;
  if (auto* stages = std::get_if<runtime::Stages>(&impl_->runner)) {
    for (const auto& [at, engine] : stages->engines())
      sketches.push_back(sketch_of(*engine, fmt::format("Stage {}", at)));
  } else {
    sketches.push_back(sketch_of(std::get<runtime::Engine>(impl_->runner), device().info().name));
  }
  return plan::draw(sketches);
}

std::string Program::describe() const {
  const ops::Lowered& model = impl_->model();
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
    text += fmt::format("  s{}: {}\n", id, runtime::describe_range(model.graph.symbols[id]));
  }
  text += "Operators\n";
  for (const auto& [name, uses] : model.operator_counts)
    text += fmt::format("  {:4} {}\n", uses, name);
  const Stats figures = stats();
  text += fmt::format("Plan for {}: {} dispatches, {} barriers (| runs beside the line above)\n{}",
                      device().info().name, figures.dispatches, figures.barriers,
                      describe_plan(impl_->runner));
  constexpr double kMegabyte = 1e6;
  const auto megabytes = [](std::int64_t bytes) { return static_cast<double>(bytes) / kMegabyte; };
  return text +
         fmt::format(
             "Memory\n  weights: {:.2f} MB\n  arena: {:.2f} MB (live tensors peak at {:.2f} MB)\n",
             megabytes(figures.weight_bytes), megabytes(figures.arena_bytes),
             megabytes(figures.peak_live_bytes));
}

}  // namespace pumice
