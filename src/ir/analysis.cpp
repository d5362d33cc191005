#include "ir/analysis.h"

#include <algorithm>
#include <cmath>

namespace pumice::ir {
namespace {

/// The value with one loop variable at `position`, and the others and all data at 0.
int64_t probe(const Index& index, const Atom* var, int64_t position) {
  constexpr int64_t kMiddling = 32;
  const auto fix = [&](const Atom& atom) -> std::optional<Index> {
    if (atom.kind == Atom::Kind::Symbol) return std::clamp(kMiddling, atom.range.lo, atom.range.hi);
    const bool divides = atom.kind == Atom::Kind::FloorDiv || atom.kind == Atom::Kind::Mod;
    // A size such as s / 64 is zero at the middling value, though it never is in a call.
    if (divides && !atom.b.is_constant() && probe(atom.b, var, position) <= 0) return 0;
    if (atom.kind != Atom::Kind::Var && !atom.data) return {};
    return var != nullptr && atom.hash == var->hash ? position : 0;
  };
  return substitute(index, fix).value();
}

}  // namespace

int64_t typical(const Index& size) {
  return size.is_constant() ? size.offset() : probe(size, nullptr, 0);
}

int64_t step_of(const Index& index, const Index& var) {
  return probe(index, var.as_atom(), 1) - probe(index, nullptr, 0);
}

double mean_step_of(const Index& index, const Index& var) {
  const Atom* atom = var.as_atom();
  if (atom == nullptr) return 0;
  const int64_t steps = std::max<int64_t>(typical(atom->a) - 1, 1);
  return static_cast<double>(probe(index, atom, steps) - probe(index, nullptr, 0)) /
         static_cast<double>(steps);
}

int cost(const Expr& expr) {
  int total = 0;
  for_each_node(expr, [&](const Expr& node) {
    if (node->op == Op::Constant) return;
    const auto kind = node->op == Op::Call ? node->function->kind : Function::Class::Cheap;
    total +=
        kind == Function::Class::Transcendental ? 12 : (kind == Function::Class::Costly ? 4 : 1);
  });
  return total;
}

std::vector<Expr> folds_of(const Expr& expr) {
  std::vector<Expr> folds;
  if (!expr->has_fold) return folds;
  for_each_node(expr, [&](const Expr& node) {
    if (node->op == Op::Fold) folds.push_back(node);
  });
  return folds;
}

std::vector<Expr> independent_folds(const Expr& expr) {
  const std::vector<Expr> all = folds_of(expr);
  std::vector<Expr> found;
  for_each_unguarded(expr, [&](const Expr& node) {
    if (node->op != Op::Fold) return;
    const std::vector<Expr> own = folds_of(node);
    const auto binds = [&](const Expr& other) {
      return std::ranges::none_of(own, [&](const Expr& one) { return one.same(other); }) &&
             uses_var(node, other->indices[0].as_atom()->id);
    };
    if (std::ranges::none_of(all, binds)) found.push_back(node);
  });
  return found;
}

bool has_only_windows(const Expr& expr) {
  return std::ranges::all_of(folds_of(expr), [](const Expr& fold) {
    return fold_extent(fold).is_constant() && fold_extent(fold).offset() <= kWindowExtent;
  });
}

FoldAxes fold_axes(const Value& map) {
  const std::vector<Expr> folds = folds_of(map.body);
  FoldAxes axes;
  for (const int axis : map.layout.order) {
    const bool used =
        std::ranges::any_of(folds, [&](const Expr& fold) { return uses_var(fold, axis); });
    (used ? axes.rows : axes.columns).push_back(axis);
  }
  return axes;
}

std::optional<Expr> dominant_load(const Graph& graph, const Expr& expr) {
  std::optional<Expr> best;
  std::pair<bool, int64_t> best_rank;
  for_each_node(expr, [&](const Expr& node) {
    if (node->op != Op::Load) return;
    const std::pair rank(!graph[node->value].constant, typical(graph[node->value].numel()));
    if (best && rank <= best_rank) return;
    best = node;
    best_rank = rank;
  });
  return best;
}

bool is_one_row(const Value& value) {
  return value.primitive == Primitive::Contraction && !value.numel().is(1) &&
         product(pick(value.sizes, value.columns)) == value.numel();
}

bool holds_int8(const Graph& graph, const Expr& factor) {
  if (factor->op == Op::Guard)
    return holds_int8(graph, factor->args[1]) && holds_int8(graph, factor->args[2]);
  if (factor->op == Op::Constant)
    return factor->real == std::round(std::clamp(factor->real, -128.0, 127.0));
  return factor->op == Op::Cast && factor->target == DType::Float32 &&
         factor->args[0]->op == Op::Load && graph[factor->args[0]->value].dtype == DType::Int8;
}

bool is_integer_product(const Graph& graph, const Value& value) {
  return value.primitive == Primitive::Contraction &&
         std::ranges::all_of(value.operands, [&](const Expr& x) { return holds_int8(graph, x); });
}

bool is_matrix(const Value& value) {
  return std::ranges::count_if(value.sizes, [](const Index& size) { return !size.is(1); }) > 1;
}

bool has_symbols(const Value& value) {
  bool found = false;
  const auto search = [&](const Coords& indices) {
    for (const Index& index : indices) {
      for_each_atom(index, [&](const Atom& atom) { found |= atom.kind == Atom::Kind::Symbol; });
    }
  };
  search(value.sizes);
  search(value.inner);
  value.for_each_expr([&](const Expr& expr) {
    for_each_node(expr, [&](const Expr& node) { search(node->indices); });
  });
  return found;
}

}  // namespace pumice::ir
