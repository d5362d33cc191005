// What is computed at load. It runs on the GPU, through the same kernels as everything else.
#include <algorithm>
#include <map>

#include "ir/analysis.h"
#include "passes/bounds.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// Packed rows start on a 16-byte boundary in any float type.
constexpr int kRowAlignment = 8;
constexpr int kInt8RowAlignment = 16;

bool is_fixed(const Graph& graph, const Expr& expr) {
  const Value probe{.body = expr};
  const std::vector<ValueId> sources = probe.sources();
  bool fixed = !sources.empty() && !has_symbols(probe);
  for_each_node(expr, [&](const Expr& node) { fixed &= node->op != Op::Result; });
  return fixed && std::ranges::all_of(sources, [&](ValueId id) { return graph[id].constant; });
}

/// Whether the weights are sure to stay within the range of their type once they are scaled.
bool can_scale(const Graph& graph, const Expr& weights, const Expr& scale, bool half_storage) {
  // Large weights are not measured for float32, whose range leaves room on both sides of this.
  constexpr double kLargestScale = 0x1p40;
  const auto bounds = bounds_of(graph, half_storage ? weights * scale : scale);
  if (!bounds || !bounds->finite) return false;
  const double top = bounds->magnitude();
  // The bounds are loose, and most weights are well below the largest.
  const double least = half_storage ? 64 * kSmallestNormalHalf : 1 / kLargestScale;
  return top == 0 || (top >= least && top <= (half_storage ? kLargestHalf : kLargestScale));
}

/// Turns (result + bias) * scale into result + bias * scale, and returns the scale.
std::optional<Expr> take_scale(const Graph& graph, Value& product, bool half_storage) {
  const Expr sum = result(DType::Float32);
  const auto beside = [](const Expr& node, const Function& function,
                         const Expr& one) -> std::optional<Expr> {
    if (node->function != &function || node->op != Op::Call) return {};
    if (node->args[0].same(one)) return node->args[1];
    return node->args[1].same(one) ? std::optional(node->args[0]) : std::nullopt;
  };
  const auto only_reader = [&](const Expr& operand) {
    std::vector<Expr> readers;
    for_each_node(product.body, [&](const Expr& node) {
      if (std::ranges::any_of(node->args, [&](const Expr& arg) { return arg.same(operand); })) {
        readers.push_back(node);
      }
    });
    return readers.size() == 1 ? readers[0] : operand;
  };
  const Expr first = only_reader(sum);
  const auto bias = beside(first, fn::add, sum);
  const Expr scaled = bias ? only_reader(first) : first;
  auto scale = beside(scaled, fn::mul, bias ? first : sum);
  if (!scale || !is_fixed(graph, *scale) || (bias && !is_fixed(graph, *bias))) return {};
  if (std::ranges::any_of(product.rows, [&](int axis) { return uses_var(*scale, axis); }))
    return {};
  if (!can_scale(graph, product.operands[1], *scale, half_storage)) return {};
  product.body = replace(product.body, scaled, bias ? sum + *bias * *scale : sum);
  return scale;
}

bool is_packed(const Graph& graph, const Expr& factor, const Index& depth) {
  const bool narrow = factor->op == Op::Cast && holds_int8(graph, factor);
  const Expr& read = narrow ? factor->args[0] : factor;
  if (read->op != Op::Load || read->indices.empty()) return false;
  const Index start = graph.address(read) - depth;
  return read->indices.back() == depth && !uses_var(start, depth.as_atom()->id) &&
         start.multiple_of(narrow ? kInt8RowAlignment : kRowAlignment);
}

/// The coding of the matrices from which a factor takes whole rows, if it does nothing else.
std::optional<Coding> coding_of(const Graph& graph, const Expr& factor, const Index& depth) {
  if (factor->op == Op::Guard && Value{.body = factor->args[0]}.sources().empty() &&
      !uses_var(factor->args[0], depth.as_atom()->id)) {
    const auto first = coding_of(graph, factor->args[1], depth);
    const auto second = coding_of(graph, factor->args[2], depth);
    return first && second && first->joins(*second) ? first : std::nullopt;
  }
  if (factor->op != Op::Load) return {};
  const std::optional<Coding>& coding = graph[factor->value].coding;
  const bool whole = coding && factor->indices[1] == depth &&
                     depth.as_atom()->a.is(coding->depth) &&
                     !uses_var(factor->indices[0], depth.as_atom()->id);
  return whole ? coding : std::nullopt;
}

/// 16-bit weights stay as they are, unless arithmetic is done on them that the model does not round
/// to float16 itself.
DType packed_dtype(const Graph& graph, const Expr& body, DType operand_dtype) {
  if (operand_dtype == DType::Float16) return operand_dtype;
  const std::vector<ValueId> sources = Value{.body = body}.sources();
  const DType first = graph[sources.at(0)].dtype;
  bool kept = std::ranges::all_of(sources, [&](ValueId id) { return graph[id].dtype == first; });
  for_each_node(body, [&](const Expr& node) {
    kept &= !is_float(node->dtype) || node->op == Op::Load || node->op == Op::Guard ||
            node->op == Op::Where || node.is(0);
  });
  return kept && is_float(first) && item_size(first) == 2 ? first : DType::Float32;
}

class Packer {
 public:
  explicit Packer(Graph& graph) : graph_(graph) {}

  Expr pack(const Value& product, const Expr& factor) {
    const Atom& depth = *product.inner[0].as_atom();
    const Coords axes = axes_of(product.sizes);
    std::vector<int> used;
    std::ranges::copy_if(product.layout.order, std::back_inserter(used),
                         [&](int axis) { return uses_var(factor, axis); });
    Shape sizes = pick(product.sizes, used);
    auto coding = used.size() == 1 ? coding_of(graph_, factor, product.inner[0]) : std::nullopt;
    if (coding) coding->rows = sizes[0].value();
    const bool narrow = holds_int8(graph_, factor);
    const int alignment = narrow ? kInt8RowAlignment : kRowAlignment;
    sizes.emplace_back(round_up(depth.a.value(), coding ? 1 : alignment));
    const Coords own = axes_of(sizes);
    const Expr element = substitute(factor, [&](const Atom& atom) -> std::optional<Index> {
      if (atom.hash == depth.hash) return own.back();
      const auto axis = std::ranges::find(used, atom.id);
      if (atom.kind != Atom::Kind::Var || axis == used.end()) return {};
      return own[axis - used.begin()];
    });
    const Expr body = guard(less(own.back(), depth.a), element, constant(0, element->dtype));
    // A weight that several products use, as in a recurrent network, is packed once.
    const DType dtype = narrow ? DType::Int8 : packed_dtype(graph_, body, product.operand_dtype);
    const auto [entry, added] = packed_.try_emplace({body->hash, dtype}, graph_.size());
    if (added) {
      graph_.add({.dtype = dtype,
                  .sizes = sizes,
                  .body = narrow ? cast(body, DType::Int8) : body,
                  .coding = coding,
                  .pinned = true,
                  .origin = product.origin,
                  .constant = true,
                  .bounds = narrow ? std::nullopt : bounds_of(graph_, body)});
    }
    Coords coords = pick(axes, used);
    coords.push_back(product.inner[0]);
    return cast(load(entry->second, graph_[entry->second].dtype, coords), element->dtype);
  }

 private:
  Graph& graph_;
  std::map<std::pair<std::uint64_t, DType>, ValueId> packed_;
};

}  // namespace

void mark_constants(Graph& graph) {
  for (Value& value : graph.values) {
    value.constant =
        value.primitive != Primitive::Input && value.primitive != Primitive::Custom &&
        value.primitive != Primitive::Memory && !value.state && !has_symbols(value) &&
        std::ranges::all_of(value.sources(), [&](ValueId id) { return graph[id].constant; });
    if (value.overwrites && !value.constant) graph[*value.overwrites].constant = false;
    for (int i = 0; value.custom && i < count(value.custom->tensors); ++i) {
      if (value.custom->tensors[i].writes) graph[value.operands[i]->value].constant = false;
    }
  }
  for (const ValueId id : graph.outputs) graph[id].constant = false;
}

void pack_factors(Graph& graph, bool half_storage) {
  Packer packer(graph);
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    if (graph[id].primitive != Primitive::Contraction || graph[id].constant) continue;
    Value product = graph[id];
    if (!product.inner[0].as_atom()->a.is_constant()) continue;
    for (const int side : {0, 1}) {
      Expr& factor = product.operands[side];
      if (!is_fixed(graph, factor)) continue;
      if (factor->op == Op::Load && graph[factor->value].coding) continue;
      const bool coded = coding_of(graph, factor, product.inner[0]) || holds_int8(graph, factor);
      const auto scale = side == 1 && !coded && product.operand_dtype == DType::Float32
                             ? take_scale(graph, product, half_storage)
                             : std::nullopt;
      if (scale) factor = factor * *scale;
      if (!is_packed(graph, factor, product.inner[0])) factor = packer.pack(product, factor);
    }
    graph[id] = std::move(product);
  }
  graph.compact();
}

void repack_weights(Graph& graph) {
  const int size = graph.size();
  std::vector<Expr> copies(size);
  for (ValueId id = 0; id < size; ++id) {
    Value& stored = graph[id];
    const ir::Layout in_file = ir::Layout::row_major(stored.rank());
    const Coords axes = axes_of(stored.sizes);
    if (stored.primitive != Primitive::Stored) continue;
    if (stored.stored == stored.dtype && !stored.layout.is_texture() &&
        stored.layout.address(stored.sizes, axes) == flatten(axes, stored.sizes))
      continue;
    const DType wanted = std::exchange(stored.stored, stored.dtype);
    const ValueId copy = graph.add({.dtype = stored.dtype,
                                    .sizes = stored.sizes,
                                    .body = graph.element(id),
                                    .origin = stored.origin,
                                    .constant = true,
                                    .layout = std::exchange(stored.layout, in_file),
                                    .bounds = stored.bounds});
    graph[copy].stored = wanted;
    copies[id] = graph.element(copy);
  }
  for (ValueId id = 0; id < size; ++id) {
    if (graph[id].constant || graph[id].state) continue;
    inline_loads(graph[id],
                 [&](ValueId source) { return copies[source] ? &copies[source] : nullptr; });
  }
  graph.compact();
}

}  // namespace pumice::passes
