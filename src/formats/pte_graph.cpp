#include "formats/pte_graph.h"

#include <algorithm>
#include <set>

#include "formats/limits.h"
#include "ir/graph.h"

namespace pumice::formats {
namespace {

using ir::Index;
using ir::Name;
using ir::NodeArgument;

/// How to take the arguments of operators that have dtypes among them, with a letter for each. A
/// dot keeps it, `d` reads it as the number of a dtype, and `0` and `1` put in the dtype of that
/// result. Further arguments say where or how a tensor is stored, and are dropped.
std::string_view pattern_of(const std::string& target) {
  static const std::map<std::string, std::string_view> patterns{
      {"aten._to_copy.default", ".0"},
      {"aten.arange.default", ".0"},
      {"aten.arange.start_step", "...0"},
      {"aten.clone.default", "."},
      {"aten.cumsum.default", "..0"},
      {"aten.empty.memory_format", ".0"},
      {"aten.full.default", "..0"},
      {"aten.full_like.default", "..0"},
      {"aten.mean.default", ".0"},
      {"aten.mean.dim", "...0"},
      {"aten.ones.default", ".0"},
      {"aten.ones_like.default", ".0"},
      {"aten.prod.default", ".0"},
      {"aten.prod.dim_int", "...0"},
      {"aten.rand.default", ".0"},
      {"aten.randn.default", ".0"},
      {"aten.scalar_tensor.default", ".0"},
      {"aten.sum.dim_IntList", "...0"},
      {"aten.zeros.default", ".0"},
      {"aten.zeros_like.default", ".0"},
      {"quantized_decomposed.choose_qparams.tensor", "....d"},
      {"quantized_decomposed.dequantize_per_channel.default", ".......0"},
      {"quantized_decomposed.dequantize_per_tensor.default", "......0"},
      {"quantized_decomposed.dequantize_per_tensor.tensor", "......0"},
      {"quantized_decomposed.dequantize_per_token.default", "......0"},
      {"quantized_decomposed.embedding_2bit.dtype", "......0"},
      {"quantized_decomposed.embedding_4bit.dtype", "......0"},
      {"quantized_decomposed.embedding_byte.dtype", "......0"},
      {"quantized_decomposed.quantize_per_channel.default", "......0"},
      {"quantized_decomposed.quantize_per_tensor.default", ".....0"},
      {"quantized_decomposed.quantize_per_tensor.tensor", ".....0"},
      {"quantized_decomposed.quantize_per_token.default", ".....0"},
      {"torchao.choose_qparams_affine.default", "...d...01."},
      {"torchao.dequantize_affine.default", ".......0"},
      {"torchao.quantize_affine.default", "....0.."},
  };
  const auto found = patterns.find(target);
  return found != patterns.end() ? found->second : "";
}

/// Layouts are Pumice's own choice, and so is the device.
std::string without_placement(const std::string& target) {
  if (target == "dim_order_ops._to_dim_order_copy.default") return "aten._to_copy.default";
  if (target == "dim_order_ops._empty_dim_order.default") return "aten.empty.memory_format";
  const bool copies =
      target == "dim_order_ops._clone_dim_order.default" || target.starts_with("et_copy.");
  return copies ? "aten.clone.default" : target;
}

/// Exporters turn the numbers in a model into tensors, which hides them from the passes.
std::optional<NodeArgument> as_number(const ir::TensorType& type, const Bytes& bytes) {
  if (!type.sizes.empty()) return {};
  switch (type.dtype) {
    case DType::Float32:
      return static_cast<double>(number_at<float>(bytes, 0));
    case DType::Float64:
      return number_at<double>(bytes, 0);
    case DType::Int32:
      return Index(number_at<std::int32_t>(bytes, 0));
    case DType::Int64:
      return Index(number_at<int64_t>(bytes, 0));
    default:
      return {};
  }
}

void collect_names(const NodeArgument& argument, std::set<std::string>& names) {
  if (const auto* name = std::get_if<Name>(&argument)) names.insert(name->text);
  if (const auto* list = std::get_if<NodeArguments>(&argument))
    for (const NodeArgument& item : *list) collect_names(item, names);
}

/// Those that a block uses but does not define.
std::set<std::string> outer_names(const ir::Block& block) {
  std::set<std::string> used;
  std::set<std::string> defined;
  collect_names(block.outputs, used);
  for (const ir::Node& node : block.nodes) {
    for (const auto& input : node.inputs) collect_names(input.second, used);
    collect_names(node.outputs, defined);
  }
  std::erase_if(used, [&](const std::string& name) { return defined.contains(name); });
  return used;
}

}  // namespace

DType scalar_type(int64_t code) {
  static const std::map<int64_t, DType> dtypes{
      {0, DType::UInt8},     {1, DType::Int8},        {2, DType::Int16},
      {3, DType::Int32},     {4, DType::Int64},       {5, DType::Float16},
      {6, DType::Float32},   {7, DType::Float64},     {8, DType::Complex32},
      {9, DType::Complex64}, {10, DType::Complex128}, {11, DType::Bool},
      {15, DType::BFloat16}, {23, DType::Float8E5M2}, {24, DType::Float8E4M3FN},
      {27, DType::UInt16},   {28, DType::UInt32}};
  if (!dtypes.contains(code)) unsupported("the dtype number {} is not supported", code);
  return dtypes.at(code);
}

ir::TensorType dense_type(DType dtype, const ir::Shape& sizes,
                          const std::vector<std::uint8_t>& order) {
  if (count(sizes) > ir::kMaxRank)
    unsupported("the rank is {}, and the limit is {}", sizes.size(), ir::kMaxRank);
  std::vector<int> axes = ir::Layout::row_major(count(sizes)).order;
  if (!order.empty() && !std::ranges::is_permutation(order, axes))
    fail("the file is damaged: a dim order does not have each axis once");
  std::ranges::copy(order, axes.begin());
  ir::TensorType type{dtype, sizes, ir::Shape(sizes.size())};
  Index stride = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (sizes[*axis].range().lo < 0) fail("the file is damaged: a size is {}", sizes[*axis]);
    type.strides[*axis] = stride;
    stride = stride * max(sizes[*axis], 1);
  }
  return type;
}

int64_t dense_bytes(const ir::TensorType& type) {
  return checked_mul(ir::product(type.sizes).value(), static_cast<int64_t>(item_size(type.dtype)));
}

Name PteGraph::add_constant(const ir::TensorType& type, const Bytes& bytes,
                            const std::string& key) {
  if (const auto number = key.empty() ? std::nullopt : as_number(type, bytes))
    return add_node("aten.scalar_tensor.default", {*number}, {type.dtype})[0];
  const std::string name = fmt::format("constant_{}", model.weights.size());
  const auto [storage, added] =
      storages_.try_emplace(key.empty() ? name : key, count(model.storages));
  if (added) model.storages.push_back({storage->first, bytes});
  model.weights.push_back({name, storage->first, type, storage->second});
  return {name};
}

Name PteGraph::add_zeros(const ir::TensorType& type) {
  return add_constant(type, map_zeros(dense_bytes(type)), "");
}

std::vector<Name> PteGraph::add_node(const std::string& target, NodeArguments arguments,
                                     const std::vector<DType>& dtypes, bool returns_list) {
  ir::Node node{.target = without_placement(target)};
  const std::string_view pattern = pattern_of(node.target);
  if (!pattern.empty()) arguments.resize(pattern.size());
  for (int i = 0; i < count(pattern); ++i) {
    const auto* code = std::get_if<Index>(&arguments[i]);
    if (pattern[i] == 'd' && code != nullptr) arguments[i] = scalar_type(code->value());
    if (pattern[i] == '0' || pattern[i] == '1')
      arguments[i] = entry(dtypes, pattern[i] - '0', "result");
  }
  for (NodeArgument& argument : arguments) node.inputs.emplace_back("", std::move(argument));

  const std::size_t first = node.target.find('.') + 1;
  node.name = fmt::format("{}_{}", node.target.substr(first, node.target.find('.', first) - first),
                          nodes_++);
  std::vector<Name> results;
  for (int i = 0; i < count(dtypes); ++i)
    results.push_back({returns_list ? fmt::format("{}.{}", node.name, i) : node.name});
  const NodeArguments names(results.begin(), results.end());
  node.outputs = returns_list ? NodeArguments(1, NodeArgument(names)) : names;
  check_nodes(nodes_);
  model.main.nodes.push_back(std::move(node));
  return results;
}

Name PteGraph::converted(const NodeArgument& tensor, DType dtype) {
  return add_node("aten._to_copy.default", {tensor}, {dtype})[0];
}

ir::Block PteGraph::branch(const std::function<NodeArguments()>& add) {
  std::vector<ir::Node> before = std::exchange(model.main.nodes, {});
  ir::Block block{.outputs = add()};
  block.nodes = std::exchange(model.main.nodes, std::move(before));
  std::set<std::string> defined;
  for (const ir::Node& node : block.nodes) collect_names(node.outputs, defined);
  for (const std::string& name : defined) block.types.insert(model.main.types.extract(name));
  return block;
}

std::vector<Name> PteGraph::add_cond(const NodeArgument& condition, ir::Block yes, ir::Block no) {
  std::set<std::string> names = outer_names(yes);
  names.merge(outer_names(no));
  NodeArguments operands;
  for (const std::string& name : names) operands.emplace_back(Name{name});
  yes.inputs = no.inputs = {names.begin(), names.end()};
  const std::vector<DType> results(yes.outputs.size());
  return add_node("higher_order.cond",
                  {condition, std::make_shared<const ir::Block>(std::move(yes)),
                   std::make_shared<const ir::Block>(std::move(no)), operands},
                  results, true);
}

}  // namespace pumice::formats
