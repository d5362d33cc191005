// A blob of ExecuTorch's Vulkan delegate: a list of operators, with no shaders. What it says about
// textures, layouts and shared memory is left aside.
#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "formats/pte_graph.h"

namespace pumice::formats {
namespace {

using ir::Index;
using ir::NodeArgument;

enum class VkKind : std::uint8_t {
  Null = 1,
  Int,
  Double,
  Bool,
  Tensor,
  Ints,
  Doubles,
  Bools,
  Values,
  String,
  SymInt,
};

/// Python's operators have bare names, and those that are not of the edge dialect no namespace.
std::string vulkan_target(const std::string& name) {
  const auto dots = std::ranges::count(name, '.');
  if (dots != 1) return dots == 0 ? "_operator." + name : name;
  if (name.starts_with("conv_with_clamp.")) return "et_vk." + name;
  const bool caches = name.starts_with("update_cache") || name.starts_with("custom_sdpa.") ||
                      name.starts_with("sdpa_with_kv_cache.");
  return (caches ? "llama." : "aten.") + name;
}

class Blob {
 public:
  Blob(PteGraph& graph, const PteData& data, const Bytes& blob) : graph_(graph), data_(data) {
    if (tag_at(blob, 4) != "VH00") fail("its header is not VH00");
    const auto word = [&](int offset) { return number_at<std::uint32_t>(blob, offset); };
    root_ = Record(checked_part(blob, word(10), word(14)), "VK00");
    raw_ = checked_part(blob, word(18), number_at<std::uint64_t>(blob, 22));
    values_ = root_.children(VkGraphField::Values);
    constants_ = root_.children(VkGraphField::Constants);
  }

  NodeArguments read(int arguments, const std::function<Passed(int)>& argument) {
    const std::vector<Record> chain = root_.children(VkGraphField::Chain);
    const auto inputs = root_.numbers<std::int32_t>(VkGraphField::Inputs);
    const auto results = root_.numbers<std::int32_t>(VkGraphField::Outputs);
    // The outputs for which the call has no place come first, and are new contents for buffers.
    const int updates = std::clamp(count(inputs) + count(results) - arguments, 0, count(results));
    std::vector<int> buffers;
    for (int i = 0; i < updates; ++i) buffers.push_back(buffer_like(results[i]));
    caches_.insert(buffers.begin(), buffers.end());
    find_caches(chain);

    for (int i = 0; i < count(inputs); ++i) known_[inputs[i]] = taken_in(inputs[i], argument(i));
    for (const Record& call : chain) add_call(call);
    NodeArguments outputs;
    for (const int id : results)
      outputs.push_back(kind(id) == VkKind::Tensor ? copy_of(id) : value(id));
    for (int i = 0; i < updates; ++i)
      graph_.add_node("aten.copy_.default", {value(buffers[i]), outputs[i]}, {});
    return {outputs.begin() + updates, outputs.end()};
  }

 private:
  VkKind kind(int id) const {
    return VkKind{entry(values_, id, "value").number<std::uint8_t>(UnionField::Kind)};
  }
  Record payload(int id) const { return entry(values_, id, "value").child(UnionField::Value); }

  DType dtype(int id) const {
    static const std::vector dtypes{DType::Bool,    DType::UInt8,   DType::Int8,    DType::Int32,
                                    DType::Float16, DType::Float32, DType::Float64, DType::Int64};
    if (kind(id) != VkKind::Tensor) return DType::Int64;
    return entry(dtypes, payload(id).number<std::int8_t>(VkTensorField::Type), "dtype");
  }

  /// The blob does not say which of its constants an update is for, so only one may fit.
  int buffer_like(int update) const {
    const auto sizes = [&](int id) {
      return payload(id).bytes<std::uint32_t>(VkTensorField::Sizes).text();
    };
    std::vector<int> fitting;
    for (int id = 0; id < count(values_) && kind(update) == VkKind::Tensor; ++id)
      if (kind(id) == VkKind::Tensor &&
          payload(id).number<std::int32_t>(VkTensorField::Constant) >= 0 &&
          dtype(id) == dtype(update) && sizes(id) == sizes(update))
        fitting.push_back(id);
    if (fitting.size() == 1) return fitting[0];
    unsupported(
        "it changes one of its buffers, but does not record which. Export the model with no "
        "partitioner, or as a .pt2");
  }

  /// An output may be a constant that is about to change.
  NodeArgument copy_of(int id) {
    return graph_.add_node("aten.clone.default", {value(id)}, {dtype(id)})[0];
  }

  /// Constants are named by their contents, so caches of zeros would otherwise all be one.
  void find_caches(const std::vector<Record>& chain) {
    for (auto call = chain.rbegin(); call != chain.rend(); ++call) {
      const std::string target = vulkan_target(call->text(VkCallField::Name));
      const auto ids = call->numbers<std::int32_t>(VkCallField::Arguments);
      const auto mark = [&](int position) { caches_.insert(entry(ids, position, "argument")); };
      if (target.starts_with("llama.update_cache")) mark(1);
      if (target.starts_with("llama.sdpa_with_kv_cache"))
        std::ranges::for_each(std::array{3, 4}, mark);
      if (target == "et_vk.prepack.default" && caches_.contains(entry(ids, 1, "argument"))) mark(0);
    }
  }

  /// A blob may compute in float16. It narrows integers too, but for that there is no need.
  NodeArgument taken_in(int id, const Passed& given) {
    if (!given.dtype) return given.value;
    if (kind(id) == VkKind::SymInt)
      return graph_.add_node("aten.item.default", {given.value}, {DType::Int64})[0];
    const bool differs = is_float(*given.dtype) && dtype(id) != *given.dtype;
    return differs && !caches_.contains(id) ? graph_.converted(given.value, dtype(id))
                                            : given.value;
  }

  NodeArgument constant(int id) {
    const Record tensor = payload(id);
    const int position = tensor.number<std::int32_t>(VkTensorField::Constant);
    if (position < 0) fail("the tensor {} is used before it is defined", id);
    const auto sizes = tensor.numbers<std::uint32_t>(VkTensorField::Sizes);
    const ir::TensorType type = dense_type(dtype(id), {sizes.begin(), sizes.end()});
    const Record& place = entry(constants_, position, "constant");
    std::string key = place.text(VkBytesField::Key);
    const Bytes bytes = !key.empty()
                            ? data_.named(key, type)
                            : checked_part(raw_, place.number<std::uint64_t>(VkBytesField::Offset),
                                           place.number<std::uint64_t>(VkBytesField::Length));
    if (key.empty()) key = fmt::format("unnamed_{}", graph_.model.storages.size());
    return known_[id] = graph_.add_constant(type, bytes, caches_.contains(id) ? "" : key);
  }

  NodeArgument value(int id, bool in_list = false) {
    if (const auto found = known_.find(id); found != known_.end()) return found->second;
    const Record own = payload(id);
    NodeArguments items;
    switch (kind(id)) {
      case VkKind::Null:
        return {};
      case VkKind::Int:
        return Index(own.number<int64_t>(BoxField::Content));
      case VkKind::Double: {
        // The exporter keeps one value for 1 and 1.0, so an axis may come as a float.
        const auto real = own.number<double>(BoxField::Content);
        const bool whole = std::abs(real) < 0x1p31 && real == std::trunc(real);
        return whole ? NodeArgument(Index(static_cast<int64_t>(real))) : real;
      }
      case VkKind::Bool:
        return own.number<std::uint8_t>(BoxField::Content) != 0;
      case VkKind::String:
        return own.text(BoxField::Content);
      case VkKind::Tensor:
        return constant(id);
      case VkKind::Ints:
        for (const int64_t item : own.numbers<int64_t>(BoxField::Content))
          items.emplace_back(Index(item));
        return items;
      case VkKind::Doubles:
        for (const double item : own.numbers<double>(BoxField::Content)) items.emplace_back(item);
        return items;
      case VkKind::Bools:
        for (const int item : own.numbers<std::uint8_t>(BoxField::Content))
          items.emplace_back(item != 0);
        return items;
      case VkKind::Values:
        if (in_list) fail("the value {} is a list within a list", id);
        for (const int item : own.numbers<std::int32_t>(BoxField::Content))
          items.push_back(value(item, true));
        return items;
      case VkKind::SymInt:
        fail("the size {} is used before it is defined", id);
    }
    unsupported("the value {} is of an unknown kind", id);
  }

  void add_call(const Record& call) {
    const std::string target = vulkan_target(call.text(VkCallField::Name));
    auto ids = call.numbers<std::int32_t>(VkCallField::Arguments);
    const int result = entry(ids, count(ids) - 1, "argument");
    ids.pop_back();
    NodeArguments arguments;
    for (const int id : ids) arguments.push_back(value(id));
    if (target == "et_vk.prepack.default") {
      known_[result] = entry(arguments, 0, "argument");
      return;
    }
    const bool several = kind(result) == VkKind::Values;
    const auto results =
        several ? payload(result).numbers<std::int32_t>(BoxField::Content) : std::vector{result};
    std::vector<DType> dtypes;
    for (const int id : results) dtypes.push_back(dtype(id));
    const std::vector<ir::Name> names = graph_.add_node(target, arguments, dtypes, several);
    for (int i = 0; i < count(results); ++i) known_[results[i]] = names[i];
  }

  PteGraph& graph_;
  const PteData& data_;
  Record root_;
  Bytes raw_;
  std::vector<Record> values_;
  std::vector<Record> constants_;
  std::set<int> caches_;
  std::map<int, NodeArgument> known_;
};

}  // namespace

NodeArguments read_vulkan_blob(PteGraph& graph, const PteData& data, const Bytes& blob,
                               int arguments, const std::function<Passed(int)>& argument) {
  return with_context([] { return "a VulkanBackend blob"; },
                      [&] { return Blob(graph, data, blob).read(arguments, argument); });
}

}  // namespace pumice::formats
