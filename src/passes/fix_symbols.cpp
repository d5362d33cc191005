#include <algorithm>

#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

void fix_symbols(Graph& graph, const Settings& settings) {
  const std::vector<Range>& symbols = settings.size_class;
  const auto is_fixed = [](const Range& range) {
    return range.lo == range.hi && range.lo >= 0 && range.lo <= 1;
  };
  bool any = false;
  for (int id = 0; id < count(symbols); ++id)
    any |= is_fixed(symbols[id]) && graph.symbols[id].hi > 0;
  if (!any) return;
  const AtomMap fix = [&](const Atom& atom) -> std::optional<Index> {
    if (atom.kind == Atom::Kind::Symbol && is_fixed(symbols[atom.id])) return symbols[atom.id].lo;
    if (atom.kind == Atom::Kind::Var && !atom.a.is_constant())
      return Index::var(atom.id, substitute(atom.a, fix));
    return {};
  };
  const auto collapses = [](const Index& var) { return var.is(0) || extent_of(var).is(0); };
  std::vector<Value> values = graph.values;
  for (Value& value : values) {
    if (value.is_constant()) continue;
    value.substitute(fix);
    if (value.numel().is(0) ||
        (value.precision() != nullptr && std::ranges::any_of(value.own_indices(), collapses)))
      return;
  }
  graph.values = std::move(values);
  graph.compact();
}

}  // namespace pumice::passes
