#include "formats/pt2_graph.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/numbers.h"
#include "formats/limits.h"
#include "formats/size_expression.h"
#include "ir/graph.h"

namespace pumice::formats {
namespace {

using ir::Index;
using ir::NodeArgument;

DType dtype_of_code(int code) {
  // These are the schema's numbers, which are not those of c10::ScalarType.
  constexpr std::array kNames = {"unknown",   "uint8",      "int8",    "int16",   "int32",
                                 "int64",     "float16",    "float32", "float64", "complex32",
                                 "complex64", "complex128", "bool",    "bfloat16"};
  static const std::map<int, std::string_view> later{
      {28, "uint16"},          {29, "float8_e4m3fn"},  {30, "float8_e5m2"}, {31, "float8_e4m3fnuz"},
      {32, "float8_e5m2fnuz"}, {33, "float8_e8m0fnu"}, {34, "uint32"},      {35, "uint64"}};
  if (later.contains(code)) return dtype_from_name(later.at(code));
  if (code < 0 || code >= count(kNames)) unsupported("the dtype number {} is not supported", code);
  return dtype_from_name(kNames.at(code));
}

std::string memory_format(int code) {
  constexpr std::array kNames = {"unknown", "contiguous_format", "channels_last",
                                 "channels_last_3d", "preserve_format"};
  return kNames.at(code > 0 && code < count(kNames) ? code : 0);
}

constexpr int kStridedLayout = 7;

double real_number(const Json& json) {
  // Infinities and NaN are written as strings.
  return json.is_string() ? parse_real(json.get<std::string>()) : json.get<double>();
}

ir::Range range_of(const Json& constraint) {
  const auto end = [&](const char* key, int64_t open) {
    const Json& value = constraint.at(key);
    return value.is_null()
               ? open
               : std::clamp(value.get<int64_t>(), -ir::Range::kUnbounded, ir::Range::kUnbounded);
  };
  return {end("min_val", -ir::Range::kUnbounded), end("max_val", ir::Range::kUnbounded)};
}

/// The innermost module in "key,path,class;key,path,class".
std::string module_of(const Json& metadata) {
  const std::string stack = metadata.value("nn_module_stack", "");
  const std::size_t start = stack.find(',', stack.rfind(';') + 1) + 1;
  const std::string path = stack.substr(start, stack.find(',', start) - start);
  return path.starts_with("_empty_nn_module_stack") ? "" : path;
}

}  // namespace

Union unpack(const Json& json) {
  if (!json.is_object() || json.size() != 1) fail("the model's JSON has a malformed argument");
  return {json.begin().key(), json.front()};
}

GraphReader::GraphReader(const Json& range_constraints, ir::Model& model)
    : ranges_(range_constraints), model_(model) {
  for (const auto& [text, constraint] : ranges_.items()) {
    const Index size = size_from_text(text);
    if (size.as_atom() != nullptr) continue;
    model.bounded.push_back(size);
    model.bounds.push_back(range_of(constraint));
  }
}

Index GraphReader::size_from_text(std::string_view text) {
  return parse_size(text, [&](std::string_view name) { return symbol(name); });
}

Index GraphReader::symbol(std::string_view name) {
  if (const auto found = symbols_.find(name); found != symbols_.end()) return found->second;
  ir::Range range = ranges_.contains(name) ? range_of(ranges_.at(name)) : ir::Range{};
  // Names with "u" stand for data, which may be negative. A dimension with no bounds of the
  // user's is recorded as 2 or more, yet PyTorch runs it at 1 as well.
  if (name.starts_with('s')) {
    const bool unbounded = range.lo == 2 && range.hi == ir::Range::kUnbounded;
    range.lo = unbounded ? 1 : std::max<int64_t>(range.lo, 0);
  }
  if (range.lo > range.hi) fail("the size {} has an empty range", name);
  model_.symbols.push_back(range);
  return symbols_[std::string(name)] = Index::symbol(count(model_.symbols) - 1, range);
}

void GraphReader::note_example(const Index& size, const Json& hint) {
  if (!hint.contains("as_int") || size.terms().size() != 1) return;
  const auto& [coefficient, factors] = size.terms()[0];
  if (coefficient < 1 || factors.size() != 1 || factors[0]->kind != ir::Atom::Kind::Symbol) return;
  const Index multiple = Index(hint.at("as_int").get<int64_t>()) - size.offset();
  model_.examples.try_emplace(factors[0]->id, multiple.value() / coefficient);
}

Index GraphReader::size(const Json& json) {
  const auto [tag, value] = unpack(json);
  if (tag == "as_int") return value.get<int64_t>();
  const auto text = value.at("expr_str").get<std::string>();
  try {
    Index size = size_from_text(text);
    note_example(size, value.value("hint", Json()));
    return size;
  } catch (const UnsupportedError&) {
    // Such a size is as unknown as one that depends on data: its operator will tell.
    return symbol(text);
  }
}

ir::TensorType GraphReader::tensor_type(const Json& meta) {
  if (meta.value("layout", kStridedLayout) != kStridedLayout)
    unsupported("sparse tensors are not supported");
  ir::TensorType type{.dtype = dtype_of_code(meta.at("dtype").get<int>()),
                      .offset = size(meta.at("storage_offset"))};
  const std::size_t rank = meta.at("sizes").size();
  if (rank > ir::kMaxRank) unsupported("the rank is {}, and the limit is {}", rank, ir::kMaxRank);
  if (meta.at("strides").size() != rank) fail("sizes and strides differ in number");
  for (const Json& entry : meta.at("sizes")) type.sizes.push_back(size(entry));
  for (const Json& entry : meta.at("strides")) type.strides.push_back(size(entry));
  for (const Index& entry : type.sizes)
    if (entry.range().hi < 0) fail("a size is {}", entry);
  return type;
}

NodeArgument GraphReader::argument(const Json& json, int nesting) {
  if (nesting > kMaxNesting)
    unsupported("the model nests over {} deep, which is the limit", kMaxNesting);
  const auto [tag, value] = unpack(json);
  if (tag == "as_none") return {};
  if (tag == "as_tensor") return ir::Name{value.at("name").get<std::string>()};
  if (tag == "as_name") return ir::Name{value.get<std::string>()};
  if (tag == "as_bool") return value.get<bool>();
  if (tag == "as_int") return Index(value.get<int64_t>());
  if (tag == "as_float") return real_number(value);
  if (tag == "as_complex")
    return std::complex(real_number(value.at("real")), real_number(value.at("imag")));
  if (tag == "as_string") return value.get<std::string>();
  if (tag == "as_scalar_type") return dtype_of_code(value.get<int>());
  if (tag == "as_memory_format") return memory_format(value.get<int>());
  if (tag == "as_layout") return std::string(value == kStridedLayout ? "strided" : "sparse");
  if (tag == "as_device") return value.at("type").get<std::string>();
  if (tag == "as_graph") return subgraph(value.at("graph"), nesting + 1);
  if (tag.starts_with("as_sym_") || tag.starts_with("as_optional_")) {
    if (!value.is_array()) return argument(value, nesting + 1);
  }
  if (!value.is_array() || !tag.ends_with('s')) return ir::Opaque{tag};
  // A list's tag is the plural of its items' tag.
  const std::string item_tag = tag.substr(0, tag.size() - 1);
  std::vector<NodeArgument> items;
  for (const Json& item : value) {
    if (item.is_array() || (item.is_object() && item.size() != 1)) return ir::Opaque{tag};
    items.push_back(item.is_object() && !item.contains("name")
                        ? argument(item, nesting + 1)
                        : argument(Json{{item_tag, item}}, nesting + 1));
  }
  return items;
}

NodeArgument GraphReader::subgraph(const Json& graph, int nesting) {
  ir::Block block = body(graph, nesting);
  for (const Json& input : graph.at("inputs")) {
    const NodeArgument named = argument(input, nesting);
    const auto* name = std::get_if<ir::Name>(&named);
    block.inputs.push_back(name != nullptr ? name->text : "");
  }
  for (const Json& output : graph.at("outputs")) block.outputs.push_back(argument(output, nesting));
  return std::make_shared<const ir::Block>(std::move(block));
}

ir::Node GraphReader::node(const Json& json, int nesting) {
  ir::Node node{.target = json.at("target").get<std::string>(),
                .module = module_of(json.at("metadata"))};
  constexpr std::string_view kPrefix = "torch.ops.";
  if (node.target.starts_with(kPrefix)) node.target.erase(0, kPrefix.size());
  for (const Json& input : json.at("inputs")) {
    node.inputs.emplace_back(input.at("name").get<std::string>(),
                             argument(input.at("arg"), nesting));
  }
  for (const Json& output : json.at("outputs")) node.outputs.push_back(argument(output, nesting));
  if (json.contains("name") && json.at("name").is_string())
    node.name = json.at("name").get<std::string>();
  else if (!node.outputs.empty() && std::holds_alternative<ir::Name>(node.outputs[0]))
    node.name = std::get<ir::Name>(node.outputs[0]).text;
  return node;
}

ir::Block GraphReader::body(const Json& graph, int nesting) {
  ir::Block block;
  check_nodes(nodes_ += std::ssize(graph.at("nodes")));
  for (const auto& entry : graph.at("tensor_values").items()) {
    block.types[entry.key()] = with_context([&] { return "the tensor " + entry.key(); },
                                            [&] { return tensor_type(entry.value()); });
  }
  for (const auto& [name, value] : graph.at("sym_int_values").items())
    block.sizes[name] = size(value);
  for (const Json& json : graph.at("nodes")) block.nodes.push_back(node(json, nesting));
  return block;
}

}  // namespace pumice::formats
