#include "compile/recipes.h"

#include <algorithm>

#include "base/disk_cache.h"

namespace pumice::compile {
namespace {

using ir::Expr;
using ir::Index;
using ir::ValueId;

/// The position of `id` in `seen`, to which it is added if it is new.
int number_in(std::vector<int>& seen, int id) {
  if (std::ranges::count(seen, id) == 0) seen.push_back(id);
  return static_cast<int>(std::ranges::find(seen, id) - seen.begin());
}

struct Hasher {
  std::uint64_t hash = 0;

  template <typename Field>
  void operator()(const Field& field) {
    if constexpr (std::is_same_v<Field, Expr>) {
      (*this)(field ? field->hash : 0);
    } else if constexpr (std::is_same_v<Field, Index>) {
      (*this)(field.hash());
    } else if constexpr (std::is_same_v<Field, ir::OperandPrecision>) {
      (*this)(field.dtype);
      (*this)(field.least());
    } else if constexpr (std::is_pointer_v<Field>) {
      (*this)(reinterpret_cast<std::uintptr_t>(field));
    } else if constexpr (std::ranges::range<Field>) {
      (*this)(field.size());
      for (const auto& entry : field) (*this)(entry);
    } else {
      hash = hash_mix(hash, static_cast<std::uint64_t>(field));
    }
  }
};

}  // namespace

Recipes::Recipes(const ir::Graph& graph) : graph_(graph), recipes_(graph.size()) {
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is_made_at_load()) continue;
    // Sources, loop variables and checks have other numbers in other graphs.
    ir::Value value = graph[id];
    std::vector<ValueId>& sources = recipes_[id].sources;
    std::vector<int> vars;
    value.redirect([&](ValueId source) { return number_in(sources, source); });
    value.substitute([&](const ir::Atom& atom) -> std::optional<Index> {
      if (atom.kind != ir::Atom::Kind::Var || atom.id < ir::kFirstInnerVar) return {};
      return Index::var(ir::kFirstInnerVar + number_in(vars, atom.id), atom.a);
    });
    value.renumber_checks([](int /*error*/) { return 0; });
    Hasher add;
    ir::for_each_field(value.primitive, add);
    const ir::Layout& layout = value.layout;
    std::apply([&](const auto&... fields) { (add(fields), ...); },
               std::tuple(value.primitive.index(), value.dtype, value.stored, value.sizes,
                          layout.kind, layout.order, layout.directions, layout.format));
    recipes_[id].hash = add.hash;
  }
}

std::vector<std::string> Recipes::keys(const std::function<std::string(ValueId)>& of_stored) const {
  std::vector<std::string> keys(graph_.size());
  for (ValueId id = 0; id < graph_.size(); ++id) {
    if (!graph_[id].is_made_at_load()) continue;
    std::string text = fmt::format("{} ", recipes_[id].hash);
    if (graph_[id].is<ir::Stored>()) text += of_stored(id);
    for (const ValueId source : recipes_[id].sources) text += keys[source];
    keys[id] = fingerprint(text);
  }
  return keys;
}

}  // namespace pumice::compile
