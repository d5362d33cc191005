// What is certain about rounding an expression to 16 bits.
#include <cmath>
#include <unordered_set>

#include "ir/analysis.h"

namespace pumice::ir {
namespace {

/// The operands from which a node takes its magnitude without arithmetic; none for other nodes.
std::span<const Expr> choices_of(const Expr& node) {
  const std::span args(node->args);
  if (node->op == Op::Where || node->op == Op::Guard) return args.subspan(1);
  const bool selects = node->function == &fn::min || node->function == &fn::max ||
                       node->function == &fn::neg || node->function == &fn::abs;
  return selects ? args : args.first(0);
}

/// Whether `holds` is true of all that `root` chooses from.
bool all_choices(const Expr& root, const std::function<bool(const Expr&)>& holds) {
  std::unordered_set<std::uint64_t> seen;
  for (std::vector<Expr> open{root}; !open.empty();) {
    const Expr node = open.back();
    open.pop_back();
    if (!seen.insert(node->hash).second) continue;
    const std::span<const Expr> choices = choices_of(node);
    if (choices.empty() && !holds(node)) return false;
    open.insert(open.end(), choices.begin(), choices.end());
  }
  return true;
}

bool is_exact(const Graph& graph, const Expr& node, DType dtype) {
  if (node->op == Op::Load)
    return graph[node->value].stored == dtype || is_float8(graph[node->value].stored);
  if (node->op == Op::Constant) return cast(node, dtype).same(node);
  if (node->op != Op::Cast) return false;
  const Expr& source = node->args[0];
  return node->target == dtype || is_float8(node->target) ||
         (source->op == Op::Load && item_size(graph[source->value].dtype) == 1);
}

}  // namespace

bool holds_exactly(const Graph& graph, const Expr& expr, DType dtype) {
  return all_choices(expr, [&](const Expr& node) { return is_exact(graph, node, dtype); });
}

bool fits_float16(const Graph& graph, const Expr& expr) {
  return all_choices(expr, [&](const Expr& node) {
    if (is_exact(graph, node, DType::Float16)) return true;
    if (node->op == Op::Constant) return std::abs(node->real) <= kLargestHalf;
    if (node->op != Op::Load) return false;
    const std::optional<Bounds>& bounds = graph[node->value].bounds;
    return bounds && bounds->magnitude() <= kLargestHalf;
  });
}

}  // namespace pumice::ir
