// What pays only in some size classes, above all for a single token. Weights stay as they are.
#include <algorithm>
#include <numeric>

#include "ir/analysis.h"
#include "passes/few_queries.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// Puts in the symbols that are 0 or 1 throughout the class. It leaves the graph alone if a tensor
/// would be empty or a template would lose its loop.
bool fix_symbols(Graph& graph, std::span<const Range> symbols) {
  const auto is_fixed = [](const Range& range) {
    return range.lo == range.hi && range.lo >= 0 && range.lo <= 1;
  };
  const auto is_used = [](const Range& range) { return range.hi > 0; };
  bool any = false;
  for (int id = 0; id < count(symbols); ++id)
    any |= is_fixed(symbols[id]) && is_used(graph.symbols[id]);
  if (!any) return false;
  const AtomMap fix = [&](const Atom& atom) -> std::optional<Index> {
    if (atom.kind == Atom::Kind::Symbol && is_fixed(symbols[atom.id])) return symbols[atom.id].lo;
    if (atom.kind == Atom::Kind::Var && !atom.a.is_constant())
      return Index::var(atom.id, substitute(atom.a, fix));
    return {};
  };
  std::vector<Value> values = graph.values;
  for (Value& value : values) {
    if (value.constant) continue;
    for (Index& size : value.sizes) size = substitute(size, fix);
    for (Index& var : value.inner) var = substitute(var, fix);
    const bool loops =
        value.primitive == Primitive::Contraction || value.primitive == Primitive::Attention;
    const auto collapses = [](const Index& var) { return var.is(0) || var.as_atom()->a.is(0); };
    if (value.numel().is(0) || (loops && std::ranges::any_of(value.inner, collapses))) return false;
    value.transform_exprs([&](const Expr& expr) { return substitute(expr, fix); });
  }
  graph.values = std::move(values);
  return true;
}

bool is_matvec(const Value& value) {
  return is_one_row(value) && !value.constant && !value.layout.is_texture();
}

bool is_movable(const Value& value) {
  return !value.constant && !value.state && !value.pinned && !value.overwrites;
}

/// A product whose epilogue reads another product of the same vector, as in a gated layer, does
/// both.
bool pair_products(Graph& graph) {
  const auto users = graph.users();
  bool changed = false;
  for (Value& host : graph.values) {
    if (!is_matvec(host)) continue;
    for (const ValueId id : Value{.body = host.body}.sources()) {
      const Value& twin = graph[id];
      if (!is_matvec(twin) || !is_movable(twin) || users[id].size() != 1) continue;
      if (host.operands.size() + twin.operands.size() != 4 || twin.sizes != host.sizes) continue;
      if (twin.operand_dtype != host.operand_dtype ||
          twin.narrows_operands != host.narrows_operands)
        continue;
      const auto own = [&](const Expr& expr) {
        return ir::bind(expr, twin.inner[0], host.inner[0]);
      };
      const std::vector<Expr> loads = loads_of(host, id);
      if (loads.size() != 1 || !loads[0].same(graph.element(id)) ||
          twin.inner[0].as_atom()->a != host.inner[0].as_atom()->a ||
          !own(twin.operands[0]).same(host.operands[0]))
        continue;
      host.operands.push_back(own(twin.operands[1]));
      host.body =
          replace(host.body, loads[0], replace(twin.body, result(DType::Float32), second_result()));
      changed = true;
    }
  }
  return changed;
}

/// Whether every workgroup can afford to compute this vector for itself.
bool suits_prologue(const Value& product, const Expr& vector, const Capabilities& caps) {
  const Atom& depth = *product.inner[0].as_atom();
  if (!depth.a.is_constant() || depth.a.offset() * 4 > caps.shared_bytes * 3LL / 4) return false;
  const std::vector<Expr> whole = independent_folds(vector);
  return std::ranges::all_of(folds_of(vector), [&](const Expr& fold) {
    const bool once = !uses_var(fold, depth.id) &&
                      std::ranges::any_of(whole, [&](const Expr& one) { return one.same(fold); });
    return provably_le(fold_extent(fold), once ? depth.a : kMostSplits);
  });
}

/// Moves a norm, or the joining of split attention, into the products that read it.
bool add_prologues(Graph& graph, const Capabilities& caps) {
  const auto users = graph.users();
  bool changed = false;
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    const Value& map = graph[id];
    if (!map.is_map() || !is_movable(map) || !map.body->has_fold) continue;
    const auto with_map = [&](ValueId user) {
      Value vector{.body = graph[user].operands[0]};
      inline_loads(vector, [&](ValueId source) { return source == id ? &map.body : nullptr; });
      return vector.body;
    };
    const auto fits = [&](ValueId user) {
      const Value& product = graph[user];
      return is_matvec(product) &&
             loads_of({.body = product.operands[0]}, id).size() == loads_of(product, id).size() &&
             suits_prologue(product, with_map(user), caps);
    };
    if (!std::ranges::all_of(users[id], fits)) continue;
    for (const ValueId user : users[id]) graph[user].operands[0] = with_map(user);
    changed = true;
  }
  return changed;
}

}  // namespace

std::vector<ValueId> specialize(Graph& graph, std::span<const Range> symbols,
                                const Settings& settings) {
  std::vector<ValueId> renamed(graph.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  const auto after = [&](std::string_view name, bool changed) {
    if (!changed) return;
    const std::vector<ValueId> next = graph.compact();
    for (ValueId& id : renamed) id = id < 0 ? id : next[id];
    inspect(graph, name);
  };
  after("fix_symbols", fix_symbols(graph, symbols));
  after("split_attention", split_attention(graph, symbols, settings.caps));
  if (!settings.fuse) return renamed;
  after("forward_new_keys", forward_new_keys(graph));
  after("pair_products", pair_products(graph));
  after("add_prologues", add_prologues(graph, settings.caps));
  return renamed;
}

}  // namespace pumice::passes
