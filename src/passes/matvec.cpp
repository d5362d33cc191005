// Fusion around matmuls of one row, as in the decode of a language model.
#include <algorithm>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

bool can_host(const Value& value) { return is_matvec(value) && !value.layout.is_texture(); }

bool is_movable(const Value& value) { return !value.pinned && !value.overwrites; }

bool has_few_sources(const Value& value) { return count(value.sources()) <= kFewSources; }

/// `host` with the work of the matvec `id`, if that multiplies the same vector.
std::optional<Value> paired(const Graph& graph, Value host, ValueId id) {
  const std::vector<Expr> loads = loads_of(host, id);
  Matmul& first = *host.as<Matmul>();
  const Matmul& second = *graph[id].as<Matmul>();
  const auto own = [&](const Expr& expr) { return ir::bind(expr, second.k, first.k); };
  if (first.paired_b || second.paired_b || graph[id].sizes != host.sizes ||
      first.precision != second.precision || loads.size() != 1 ||
      !loads[0].same(graph.element(id)) || extent_of(first.k) != extent_of(second.k) ||
      !own(second.a).same(first.a))
    return {};
  first.paired_b = own(second.b);
  first.epilogue = replace(first.epilogue, loads[0],
                           replace(second.epilogue, result(DType::Float32), second_result()));
  return has_few_sources(host) ? std::optional(host) : std::nullopt;
}

/// Whether every workgroup can afford to compute the vector for itself.
bool suits_prologue(const Matmul& matvec, const Capabilities& caps) {
  const Atom& k = *matvec.k.as_atom();
  if (!k.a.is_constant() || k.a.offset() * 4 > caps.shared_bytes * 3LL / 4) return false;
  const std::vector<Expr> whole = independent_reductions(matvec.a);
  return std::ranges::all_of(reductions_of(matvec.a), [&](const Expr& reduction) {
    const bool once =
        !uses_var(reduction, k.id) &&
        std::ranges::any_of(whole, [&](const Expr& one) { return one.same(reduction); });
    return provably_le(reduction_extent(reduction), once ? k.a : kFewSplits);
  });
}

/// `user` with the Map `id` as its prologue, if it is a matvec that reads that only as its vector.
std::optional<Value> with_prologue(const Graph& graph, Value user, ValueId id,
                                   const Capabilities& caps) {
  if (!can_host(user) || loads_of(user.as<Matmul>()->a, id).size() != loads_of(user, id).size())
    return {};
  inline_loads(user, [&](ValueId source) { return source == id ? graph[id].body() : Expr(); });
  const bool suits = suits_prologue(*user.as<Matmul>(), caps) && has_few_sources(user);
  return suits ? std::optional(user) : std::nullopt;
}

}  // namespace

void pair_matvecs(Graph& graph) {
  const auto users = graph.users();
  bool changed = false;
  for (Value& host : graph.values) {
    if (!can_host(host)) continue;
    for (const ValueId id : sources_of(host.body())) {
      if (!can_host(graph[id]) || !is_movable(graph[id]) || users[id].size() != 1) continue;
      const std::optional<Value> both = paired(graph, host, id);
      if (both) host = *both;
      changed |= both.has_value();
    }
  }
  if (changed) graph.compact();
}

void add_prologues(Graph& graph, const Settings& settings) {
  const auto users = graph.users();
  bool changed = false;
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    if (!graph[id].is<Map>() || !is_movable(graph[id]) || !graph[id].body()->has_reduction)
      continue;
    std::vector<Value> fused;
    for (const ValueId user : users[id])
      if (auto one = with_prologue(graph, graph[user], id, settings.caps))
        fused.push_back(*std::move(one));
    if (fused.size() != users[id].size()) continue;
    for (int i = 0; i < count(fused); ++i) graph[users[id][i]] = std::move(fused[i]);
    changed = true;
  }
  if (changed) graph.compact();
}

}  // namespace pumice::passes
