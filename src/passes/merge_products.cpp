// Products of one input with several weights, such as a query, a key and a value, become one.
#include <algorithm>
#include <map>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/magnitudes.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// Each part of the merged result starts on a vector, and the choice among them stays short.
constexpr int kAlignment = 8;
constexpr int kMostParts = 4;

/// Equal for products that can be merged, and nothing for those that cannot.
std::optional<std::uint64_t> merge_key(const Graph& graph, const Value& product) {
  if (product.primitive != Primitive::Contraction || product.constant || product.pinned) return {};
  if (product.columns.size() != 1 || count(product.rows) + 1 != product.rank()) return {};
  const Index& width = product.sizes[product.columns[0]];
  const Index& depth = product.inner[0].as_atom()->a;
  if (!width.is_constant() || !width.multiple_of(kAlignment) || !depth.is_constant()) return {};
  // With nothing but constants besides the shared input, no part can depend on another.
  const Value rest{.body = product.body, .operands = {product.operands[1]}};
  if (!std::ranges::all_of(rest.sources(), [&](ValueId id) { return graph[id].constant; }))
    return {};

  std::uint64_t key =
      ir::bind(product.operands[0], product.inner[0], Index::var(graph.next_var, depth))->hash;
  key = hash_mix(hash_mix(key, depth.hash()), static_cast<int>(product.dtype));
  key = hash_mix(key, static_cast<int>(product.operand_dtype));
  const Expr& weights = product.operands[1];
  key = hash_mix(key, weights->op == Op::Load && graph[weights->value].coding ? 1 : 0);
  for (const int axis : product.layout.order) {
    key =
        hash_mix(hash_mix(key, axis), axis == product.columns[0] ? 0 : product.sizes[axis].hash());
  }
  return key;
}

/// Adds the merged product, and gives each part's element in terms of it.
void merge(Graph& graph, const std::vector<ValueId>& parts, std::vector<Expr>& elements) {
  Value merged = graph[parts[0]];
  const int axis = merged.columns[0];
  Index start;
  for (const ValueId id : parts) start = start + graph[id].sizes[axis];
  merged.sizes[axis] = start;
  for (const ValueId id : std::span(parts).subspan(1)) merged.origin += ", " + graph[id].origin;
  const Coords axes = axes_of(merged.sizes);
  for (auto id = parts.rbegin(); id != parts.rend(); ++id) {
    const Value& part = graph[*id];
    const Expr before_next = less(axes[axis], start);
    start = start - part.sizes[axis];
    Coords inward = axes;
    inward[axis] = axes[axis] - start;
    const Expr factor = ir::bind(at(part.operands[1], inward), part.inner[0], merged.inner[0]);
    merged.operands[1] = guard(before_next, factor, merged.operands[1]);
    merged.body = guard(before_next, at(part.body, inward), merged.body);
    Coords outward = axes_of(part.sizes);
    outward[axis] = outward[axis] + start;
    elements[*id] = load(graph.size(), part.dtype, outward);
  }
  graph.add(std::move(merged));
}

}  // namespace

void merge_products(Graph& graph, bool half_storage) {
  // A part that is too small for float16 would go unnoticed beside one of ordinary size.
  const auto magnitudes = half_storage ? std::make_optional<Magnitudes>(graph) : std::nullopt;
  const auto is_tiny = [&](ValueId id) {
    return magnitudes &&
           (magnitudes->of(id).tiny || magnitudes->of(id, graph[id].operands[1]).tiny);
  };
  std::map<std::uint64_t, std::vector<ValueId>> groups;
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    const auto key = merge_key(graph, graph[id]);
    if (key && !is_tiny(id)) groups[*key].push_back(id);
  }
  std::vector<Expr> elements(size);
  for (const auto& [key, parts] : groups) {
    if (count(parts) > 1 && count(parts) <= kMostParts) merge(graph, parts, elements);
  }
  elements.resize(graph.size());
  for (Value& value : graph.values) {
    inline_loads(value,
                 [&](ValueId source) { return elements[source] ? &elements[source] : nullptr; });
  }
  graph.compact();
}

}  // namespace pumice::passes
