#include "ir/analysis.h"

#include <algorithm>
#include <cmath>

namespace pumice::ir {
namespace {

/// The value with one loop variable at `position`, and the others and all data at 0.
int64_t probe(const Index& index, const Atom* var, int64_t position, int64_t symbols = 32) {
  const auto fix = [&](const Atom& atom) -> std::optional<Index> {
    if (atom.kind == Atom::Kind::Symbol) return std::clamp(symbols, atom.range.lo, atom.range.hi);
    const bool divides = atom.kind == Atom::Kind::FloorDiv || atom.kind == Atom::Kind::Mod;
    // A size such as s / 64 is zero at the middling value, though it never is in a call.
    if (divides && !atom.b.is_constant() && probe(atom.b, var, position, symbols) <= 0) return 0;
    if (atom.kind != Atom::Kind::Var && !atom.data) return {};
    return var != nullptr && atom.hash == var->hash ? position : 0;
  };
  return substitute(index, fix).value();
}

}  // namespace

int64_t typical(const Index& size) {
  return size.is_constant() ? size.offset() : probe(size, nullptr, 0);
}

int64_t likely_most(const Index& size) {
  constexpr int64_t kLarge = 256;
  return probe(size, nullptr, 0, kLarge);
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

std::vector<Expr> reductions_of(const Expr& expr) {
  std::vector<Expr> reductions;
  if (!expr->has_reduction) return reductions;
  for_each_node(expr, [&](const Expr& node) {
    if (node->op == Op::Reduce) reductions.push_back(node);
  });
  return reductions;
}

std::vector<Expr> independent_reductions(const Expr& expr) {
  const std::vector<Expr> all = reductions_of(expr);
  std::vector<Expr> found;
  for_each_unguarded(expr, [&](const Expr& node) {
    if (node->op != Op::Reduce) return;
    const std::vector<Expr> own = reductions_of(node);
    const auto binds = [&](const Expr& other) {
      return std::ranges::none_of(
                 own, [&](const Expr& one) { return one->indices[0] == other->indices[0]; }) &&
             uses_var(node, other->indices[0].as_atom()->id);
    };
    if (std::ranges::none_of(all, binds)) found.push_back(node);
  });
  return found;
}

bool has_only_windows(const Expr& expr) {
  return std::ranges::all_of(reductions_of(expr), [](const Expr& reduction) {
    return reduction_extent(reduction).is_constant() &&
           reduction_extent(reduction).offset() <= kWindowExtent;
  });
}

ReductionAxes reduction_axes(const Value& map) {
  const std::vector<Expr> reductions = reductions_of(map.body());
  ReductionAxes axes;
  for (const int axis : map.layout.order) {
    const bool used = std::ranges::any_of(
        reductions, [&](const Expr& reduction) { return uses_var(reduction, axis); });
    (used ? axes.rows : axes.columns).push_back(axis);
  }
  return axes;
}

std::optional<Expr> dominant_load(const Graph& graph, const Expr& expr) {
  std::set<std::uint64_t> in_indices;
  for_each_node(expr, [&](const Expr& node) {
    if (node->op != Op::Load) return;
    for (const Expr& data : data_in(node->indices))
      for_each_node(data, [&](const Expr& inner) { in_indices.insert(inner->hash); });
  });
  std::optional<Expr> best;
  std::tuple<bool, bool, int64_t> best_rank;
  for_each_node(expr, [&](const Expr& node) {
    if (node->op != Op::Load) return;
    const std::tuple rank(!in_indices.contains(node->hash), !graph[node->value].is_constant(),
                          typical(graph[node->value].numel()));
    if (best && rank <= best_rank) return;
    best = node;
    best_rank = rank;
  });
  return best;
}

std::vector<Expr> data_in(std::span<const Index> indices) {
  std::vector<Expr> found;
  for (const Index& index : indices) {
    if (!index.has_data()) continue;
    for_each_atom(index, [&](const Atom& atom) {
      if (atom.data) found.emplace_back(atom.data);
    });
  }
  return found;
}

int64_t vector_along(const Graph& graph, const Expr& load, const Index& var, int64_t most) {
  if (var.is(0)) return 1;
  for (int64_t width = most; width > 1; width /= 2) {
    if (!extent_of(var).multiple_of(width)) continue;
    const Index first = Index::var(graph.next_var, extent_of(var) / width) * width;
    const Index start = graph.address(bind(load, var, first));
    if (start.multiple_of(width) &&
        graph.address(bind(load, var, first + width - 1)) == start + width - 1)
      return width;
  }
  return 1;
}

Shape digits_of(const Index& var, const Expr& load) {
  std::set<Index> found{1, extent_of(var)};
  for (const Index& index : load->indices) {
    for_each_atom(index, [&](const Atom& atom) {
      if (atom.kind != Atom::Kind::FloorDiv && atom.kind != Atom::Kind::Mod) return;
      const Atom* inner = atom.a.as_atom();
      if (atom.a == var) found.insert(atom.b);
      if (inner != nullptr && inner->kind == Atom::Kind::FloorDiv && inner->a == var)
        found.insert(inner->b * atom.b);
    });
  }
  Shape units(found.begin(), found.end());
  std::ranges::stable_sort(units, std::greater{}, typical);
  if (units.front() != extent_of(var) || !units.back().is(1)) return {extent_of(var)};
  Shape digits;
  for (int i = 1; i < count(units); ++i)
    if (digits.emplace_back(units[i - 1] / units[i]) * units[i] != units[i - 1])
      return {extent_of(var)};
  return digits;
}

std::vector<bool> have_side_outputs(const Graph& graph) {
  std::vector<bool> have(graph.size());
  for (const Value& value : graph.values)
    if (const auto* side = value.as<SideOutput>()) have[side->producer->value] = true;
  return have;
}

std::optional<Index> expert_of(const Value& value) {
  const auto* matmul = value.as<Matmul>();
  if (matmul == nullptr || count(matmul->columns) != 1 ||
      !product(pick(value.sizes, matmul->rows)).is(1))
    return {};
  std::set<Index> choices;
  for_each_node(matmul->b, [&](const Expr& node) {
    for (const Index& index : node->indices) {
      for_each_atom(index, [&](const Atom& atom) {
        if (atom.data) choices.emplace(atom);
      });
    }
  });
  if (choices.size() != 1 || uses_var(*choices.begin(), matmul->columns[0]) ||
      uses_var(*choices.begin(), matmul->k.as_atom()->id))
    return {};
  return *choices.begin();
}

bool is_matvec(const Value& value) {
  return value.is<Matmul>() && !value.numel().is(1) &&
         (product(pick(value.sizes, value.as<Matmul>()->columns)) == value.numel() ||
          expert_of(value));
}

bool is_view(const Value& value) {
  const Map* map = value.as<Map>();
  return map != nullptr && map->body->op == Op::Load &&
         std::ranges::none_of(map->body->indices, &Index::has_data);
}

bool is_as_in_file(const Value& value) {
  const Coords axes = axes_of(value.sizes);
  return value.stored == value.dtype && !value.layout.is_texture() &&
         value.layout.address(value.sizes, axes) == flatten(axes, value.sizes);
}

bool holds_int8(const Graph& graph, const Expr& operand) {
  if (operand->op == Op::Guard)
    return holds_int8(graph, operand->args[1]) && holds_int8(graph, operand->args[2]);
  if (operand->op == Op::Constant)
    return operand->real == std::round(std::clamp(operand->real, -128.0, 127.0));
  return operand->op == Op::Cast && operand->target == DType::Float32 &&
         operand->args[0]->op == Op::Load && graph[operand->args[0]->value].dtype == DType::Int8;
}

bool is_integer_matmul(const Graph& graph, const Value& value) {
  const auto is_int8 = [&](const Expr& operand) { return holds_int8(graph, operand); };
  return value.is<Matmul>() && std::ranges::all_of(value.multiplicands(), is_int8);
}

std::optional<Expr> float8_load(const Graph& graph, const Expr& operand) {
  const auto load = dominant_load(graph, operand);
  return load && is_float8(graph[(*load)->value].dtype) ? load : std::nullopt;
}

bool is_matrix(const Value& value) {
  return std::ranges::count_if(value.sizes, [](const Index& size) { return !size.is(1); }) > 1;
}

std::set<int> symbols_in(std::span<const Index> indices) {
  std::set<int> ids;
  for (const Index& index : indices) {
    for_each_atom(index, [&](const Atom& atom) {
      if (atom.kind == Atom::Kind::Symbol) ids.insert(atom.id);
    });
  }
  return ids;
}

std::set<int> symbols_in(const Expr& expr) {
  std::set<int> ids;
  for_each_node(expr, [&](const Expr& node) { ids.merge(symbols_in(node->indices)); });
  return ids;
}

std::set<int> symbols_in(const Value& value) {
  std::set<int> ids = symbols_in(value.sizes);
  ids.merge(symbols_in(value.own_indices()));
  value.for_each_expr([&](const Expr& expr) { ids.merge(symbols_in(expr)); });
  return ids;
}

}  // namespace pumice::ir
