// Matmuls of one input with several weights, such as a query, a key and a value, become one.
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

/// Equal for matmuls that can be merged, and nothing for those that cannot.
std::optional<std::uint64_t> merge_key(const Graph& graph, const Value& value) {
  const Matmul* matmul = value.as<Matmul>();
  if (matmul == nullptr || value.is_constant() || value.pinned) return {};
  if (matmul->columns.size() != 1 || count(matmul->rows) + 1 != value.rank()) return {};
  const int column = matmul->columns[0];
  const Index& n = value.sizes[column];
  const Index k = extent_of(matmul->k);
  if (!n.is_constant() || !n.multiple_of(kAlignment) || !k.is_constant()) return {};
  if (float8_load(graph, matmul->b)) return {};
  // With nothing but constants besides the shared input, no part can depend on another.
  if (!graph.reads_only_constants(matmul->b) || !graph.reads_only_constants(matmul->epilogue))
    return {};

  // Each column would compute the epilogues of all parts, which only a small matmul can afford.
  constexpr int kCheap = 12;
  constexpr int64_t kSmall = 1 << 21;
  if (cost(matmul->epilogue) > kCheap && typical(value.numel()) > kSmall) return {};
  std::uint64_t key = ir::bind(matmul->a, matmul->k, Index::var(graph.next_var, k))->hash;
  key = hash_mix(hash_mix(key, k.hash()), static_cast<int>(value.dtype));
  key = hash_mix(key, static_cast<int>(matmul->precision.dtype));
  if (const auto weights = dominant_load(graph, matmul->b)) {
    const auto& quantized = graph[(*weights)->value].quantized;
    if (quantized) key = hash_mix(key, std::hash<std::string_view>{}(quantized->format->name));
  }
  for (const int axis : value.layout.order)
    key = hash_mix(hash_mix(key, axis), axis == column ? 0 : value.sizes[axis].hash());
  return key;
}

/// Adds the merged matmul, and gives each part's element in terms of it.
void merge(Graph& graph, const std::vector<ValueId>& parts, std::vector<Expr>& elements) {
  Value merged = graph[parts[0]];
  Matmul& all = *merged.as<Matmul>();
  const int axis = all.columns[0];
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
    const Matmul& own = *part.as<Matmul>();
    all.b = guard(before_next, ir::bind(at(own.b, inward), own.k, all.k), all.b);
    all.epilogue = guard(before_next, at(own.epilogue, inward), all.epilogue);
    Coords outward = axes_of(part.sizes);
    outward[axis] = outward[axis] + start;
    elements[*id] = load(graph.size(), part.dtype, outward);
  }
  graph.add(std::move(merged));
}

}  // namespace

void merge_matmuls(Graph& graph, const Settings& settings) {
  // A part that is too small for float16 would go unnoticed beside one of ordinary size.
  const auto magnitudes =
      settings.narrows_range() ? std::make_optional<Magnitudes>(graph) : std::nullopt;
  const auto is_tiny = [&](ValueId id) {
    return magnitudes &&
           (magnitudes->of(id).tiny || magnitudes->of(id, graph[id].as<Matmul>()->b).tiny);
  };
  std::map<std::uint64_t, std::vector<ValueId>> groups;
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    const auto key = merge_key(graph, graph[id]);
    if (key && !is_tiny(id)) groups[*key].push_back(id);
  }
  std::vector<Expr> elements(size);
  for (const auto& [key, parts] : groups)
    if (count(parts) > 1 && count(parts) <= kMostParts) merge(graph, parts, elements);
  for (Value& value : graph.values) inline_loads(value, elements);
  graph.compact();
}

}  // namespace pumice::passes
