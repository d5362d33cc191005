#include "api/graph.h"

#include <algorithm>
#include <limits>

#include "api/program.h"
#include "api/strided.h"
#include "builder/common.h"
#include "lower/by_name.h"

namespace pumice {
namespace {

/// Runs `work`. If that throws, what it has added to the graph has no effect on any call.
template <typename Work>
auto all_or_nothing(ops::Builder& builder, const Work& work) {
  ir::Graph& graph = builder.graph();
  const auto before = std::tuple(graph.requirements, graph.updates, builder.host_steps());
  try {
    return work();
  } catch (...) {
    std::tie(graph.requirements, graph.updates, builder.host_steps()) = before;
    throw;
  }
}

void check_dimensions(const Graph::Impl& graph, const std::vector<ir::Port>& inputs) {
  for (const ir::Index& dimension : graph.dimensions) {
    const auto gives_it = [&](const ir::Index& size) {
      return size.terms().size() == 1 &&
             size - size.offset() == dimension * size.terms()[0].coefficient;
    };
    if (std::ranges::none_of(inputs, [&](const ir::Port& port) {
          return std::ranges::any_of(port.sizes, gives_it);
        })) {
      fail("no input has the dimension {} as one of its sizes", dimension);
    }
  }
}

}  // namespace

ops::Builder& Graph::Impl::builder() const {
  if (current == nullptr) fail("a definition's graph is used after the definition has returned");
  return *current;
}

lower::Assembly& Graph::Impl::whole() const {
  if (!assembly) fail("a definition's graph has no dimensions, inputs or outputs of its own");
  return *assembly;
}

Graph::Graph() : impl_(std::make_shared<Impl>(std::make_unique<lower::Assembly>())) {
  impl_->current = &impl_->assembly->builder();
}

Size Graph::dimension(std::int64_t lowest, std::int64_t highest) const {
  ops::Builder& builder = impl_->whole().builder();
  if (lowest < 0 || lowest > highest || highest > std::numeric_limits<std::int32_t>::max())
    fail("a dimension cannot range from {} to {}", lowest, highest);
  if (lowest == highest) return lowest;
  return api::make_size(*this,
                        impl_->dimensions.emplace_back(builder.new_symbol({lowest, highest})));
}

Value Graph::input(std::string name, DType dtype, const std::vector<Size>& sizes) const {
  if (count(sizes) > ir::kMaxRank)
    unsupported("a tensor has {} dimensions, and the limit is {}", sizes.size(), ir::kMaxRank);
  api::check_enum(dtype, kLastDType, "DType");
  ir::Port port{std::move(name), dtype};
  for (const Size& size : sizes) {
    port.sizes.push_back(api::index_in(*this, size));
    if (port.sizes.back().range().hi < 0)
      fail("a tensor cannot have the size {}", port.sizes.back());
  }
  return all_or_nothing(impl_->builder(), [&] {
    return api::make_value(*this, impl_->whole().add_input(std::move(port)));
  });
}

Value Graph::constant(const Array& array) const {
  ops::Builder& builder = impl_->builder();
  const auto copy =
      std::make_shared<const Array>(Array::copy_of(array.dtype(), array.sizes(), array.bytes()));
  builder.set_origin("constant");
  // The clone is what becomes state if the graph writes to it. Otherwise fusion drops it.
  const ops::Tensor tensor =
      ops::clone(builder.add({.primitive = ir::Stored{{copy, copy->bytes()}},
                              .dtype = array.dtype(),
                              .sizes = {array.sizes().begin(), array.sizes().end()}}));
  impl_->constants.emplace_back(tensor, tensor.storage_value());
  return api::make_value(*this, tensor);
}

std::vector<Value> Graph::call(std::string_view name, const Arguments& arguments) const {
  ops::Builder& builder = impl_->builder();
  const ops::Given given =
      api::to_given(arguments, [&](const Argument& argument) -> std::optional<ops::Item> {
        const Argument::Variant& held = argument.held();
        if (const auto* value = std::get_if<Value>(&held)) return api::tensor_in(*this, *value);
        if (const auto* size = std::get_if<Size>(&held)) return api::index_in(*this, *size);
        const auto* tensor = std::get_if<Tensor>(&held);
        if (tensor == nullptr) return {};
        const Tensor real = tensor->quantization() != nullptr ? dequantize(*tensor) : *tensor;
        return api::tensor_in(*this, constant(real.read()));
      });
  const lower::Applied applied =
      all_or_nothing(builder, [&] { return lower::apply_by_name(builder, name, given); });
  if (impl_->assembly) ++impl_->assembly->model().operator_counts[applied.target];
  std::vector<Value> results;
  for (const ops::Tensor& result : applied.results)
    results.push_back(api::make_value(*this, result));
  return results;
}

void Graph::output(const Value& value) const {
  lower::Assembly& assembly = impl_->whole();
  assembly.add_output(fmt::format("output{}", assembly.model().outputs.size()),
                      api::tensor_in(*this, value));
}

Program Graph::compile(const Options& options) const {
  return compile(Device::open(options.device), options);
}

namespace {

Program compile_graph(const Graph::Impl& graph, const Device& device, const Options& options,
                      bool borrows) {
  lower::Assembly& assembly = graph.whole();
  check_dimensions(graph, assembly.model().inputs);
  auto unfinished = std::tuple(assembly.model(), assembly.builder().host_steps());
  assembly.builder().set_origin("update of a constant");
  for (const auto& [tensor, initial] : graph.constants)
    if (tensor.storage_value() != initial)
      lower::keep_as_state(tensor, initial, fmt::format("constant {}", initial));
  std::vector<ir::Lowered> models;
  models.push_back(assembly.finish());
  std::tie(assembly.model(), assembly.builder().host_steps()) = std::move(unfinished);
  return api::make_programs(device, std::move(models), options, borrows)[0];
}

}  // namespace

Program Graph::compile(const Device& device, const Options& options) const {
  return compile_graph(*impl_, device, options, false);
}

Program api::compile_borrowing(const Graph& graph, const Options& options) {
  return compile_graph(Access::impl(graph), Device::open(options.device), options, true);
}

}  // namespace pumice
