// Which blocks of keys a mask or a window leaves to each query.
#include <map>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

bool has_node(const Expr& expr, Op op) {
  bool found = false;
  for_each_node(expr, [&](const Expr& node) { found |= node->op == op; });
  return found;
}

/// What a score has besides the product of query and key: a bias, or the fill of a mask.
Expr offset_of(const Expr& score) {
  if (!has_node(score, Op::Result)) return score;
  if (score->op == Op::Cast && score->args[0]->dtype == DType::Float32)
    return offset_of(score->args[0]);
  if (score->op == Op::Call && score->function == &fn::add)
    return offset_of(score->args[0]) + offset_of(score->args[1]);
  if (score->op == Op::Where && !has_node(score->args[0], Op::Result))
    return where(score->args[0], offset_of(score->args[1]), offset_of(score->args[2]));
  return real(0);
}

/// Whether it may hide keys that Attention::key_limit does not, at a price that is small beside
/// that of the attention.
bool is_worth_summarizing(const Value& value, const Expr& offset) {
  const Attention& attention = *value.as<Attention>();
  const int key = attention.key_var.as_atom()->id;
  int tests = 0;
  bool loads = false;
  bool loads_floats = false;
  for_each_node(offset, [&](const Expr& node) {
    if (!uses_var(node, key)) return;
    const bool compares =
        node->op == Op::Call && node->function->kind == Function::Class::Predicate;
    tests += compares || node->op == Op::Negative ? 1 : 0;
    loads |= node->op == Op::Load;
    loads_floats |= node->op == Op::Load && is_float(node->dtype);
  });
  const bool limited = !attention.key_limit.same(from_index(extent_of(attention.key_var)));
  const Coords axes = axes_of(value.sizes);
  const bool shared = std::ranges::any_of(value.layout.order, [&](int axis) {
    return axis != attention.column && !axes[axis].is(0) && !uses_var(offset, axis);
  });
  if (has_node(offset, Op::Check) || offset->has_reduction) return false;
  return loads ? shared || !loads_floats : tests > (limited ? 1 : 0);
}

}  // namespace

void summarize_masks(Graph& graph, const Settings& settings) {
  constexpr int64_t kWordKeys = int64_t{kBlockKeys} * kWordBlocks;
  constexpr int64_t kLeastKeys = 2 * kWordKeys;
  constexpr int64_t kLeastRows = 128;
  // The kernel keeps a word for each so many keys in shared memory.
  constexpr int64_t kMostKeys = 512 * kWordKeys;
  const auto bound = [&](const Index& size) { return upper_bound(size, settings.size_class); };
  std::map<std::uint64_t, ValueId> summaries;
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    if (!graph[id].is<Attention>()) continue;
    const Value value = graph[id];
    const Attention& attention = *value.as<Attention>();
    const Index& key = attention.key_var;
    const Index keys = extent_of(key);
    const Expr offset = offset_of(attention.score);
    if (bound(keys) < kLeastKeys || bound(keys) > kMostKeys ||
        bound(product(pick(value.sizes, attention.rows))) < kLeastRows ||
        !is_worth_summarizing(value, offset))
      continue;

    // The layers of a model have other variables for their keys, but share their mask.
    const Index word = Index::var(graph.next_var, ceil_div(keys, kWordKeys));
    const Index within = Index::var(graph.next_var + 1, kWordKeys);
    const Index position = word * kWordKeys + within;
    const Expr own = ir::bind(offset, key, position);
    const double fill = highest_fill(attention);
    const Expr none = integer_constant(0, DType::Int32);
    const Expr bits =
        where(own <= fill, none, call(fn::bit_at, {from_index(within / kBlockKeys)})) |
        where(own > fill / 16, integer_constant(1 << kWordBlocks, DType::Int32), none);
    Coords vars = axes_of(value.sizes);
    vars.push_back(word);
    auto [summary, at] =
        outline(reduce(fn::bit_or, within, guard(less(position, keys), bits, none), none), vars);
    const auto [entry, added] = summaries.try_emplace(summary.body()->hash, graph.size());
    summary.origin = value.origin + " (mask summary)";
    if (added) graph.add(std::move(summary));
    graph[id].as<Attention>()->live_blocks =
        ir::bind(load(entry->second, DType::Int32, at), word, key / kWordKeys);
  }
  if (summaries.empty()) return;
  graph.next_var += 2;
  graph.compact();
}

}  // namespace pumice::passes
