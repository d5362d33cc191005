// Fusion from producer to reader: the producer's body takes the place of the load.
#include "passes/inlining.h"

#include <algorithm>

#include "ir/analysis.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// What may be computed again for every read: a load, or a little arithmetic on coordinates.
bool is_free(const Value& value) {
  constexpr int kFreeCost = 8;
  if (!value.is<Map>() || value.pinned || value.body()->has_reduction) return false;
  const auto casts = [&](DType from, DType to) {
    return value.body()->op == Op::Cast && value.body()->target == to &&
           value.body()->args[0]->dtype == from;
  };
  const bool widens = casts(DType::Float32, DType::Float32) || casts(DType::Int32, DType::Int64);
  const Expr& core = widens ? value.body()->args[0] : value.body();
  if (core->op == Op::Load) return std::ranges::none_of(core->indices, &Index::has_data);
  return value.sources().empty() && cost(core) <= kFreeCost;
}

/// Where a load from a cat always finds the same part, makes it a load from that.
void take_parts(const Graph& graph, Value& reader) {
  const auto joins = [&](ValueId id) {
    return graph[id].is<Map>() && !graph[id].pinned && graph[id].body()->op == Op::Guard;
  };
  if (std::ranges::none_of(reader.sources(), joins)) return;
  reader.transform_exprs([&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) -> std::optional<Expr> {
      if (node->op != Op::Load || !joins(node->value)) return {};
      const Expr part = at(graph[node->value].body(), node->indices);
      const bool plain = part->op == Op::Load && data_in(part->indices).empty() &&
                         graph[part->value].dtype == graph[node->value].dtype;
      return plain ? std::optional(part) : std::nullopt;
    });
  });
}

int total_cost(const Value& value) {
  int total = 0;
  value.for_each_expr([&](const Expr& expr) { total += cost(expr); });
  return total;
}

/// How many elements the reductions of a Map visit in all.
double reduction_work(const Value& map) {
  const auto rows =
      static_cast<double>(typical(product(pick(map.sizes, reduction_axes(map).rows))));
  double work = 0;
  for (const Expr& reduction : reductions_of(map.body()))
    work += rows * static_cast<double>(typical(reduction_extent(reduction)));
  return work;
}

/// How often `user` evaluates `load`, leaving aside that tiles of a matmul overlap.
double evaluations(const Value& user, const Expr& load) {
  double times = 1;
  const auto multiply_if_used = [&](const Index& var) {
    const Atom* atom = var.as_atom();
    const bool used = atom != nullptr && uses_var(load, atom->id);
    if (used) times *= static_cast<double>(typical(atom->a));
    return used;
  };
  bool looped = !user.is<Map>();
  if (!user.is<Custom>()) std::ranges::for_each(user.own_indices(), multiply_if_used);
  for (const Expr& reduction : user.body() ? reductions_of(user.body()) : std::vector<Expr>{})
    looped |= multiply_if_used(reduction->indices[0]);
  if (!looped) return static_cast<double>(typical(user.numel()));
  for (const Index& axis : axes_of(user.sizes)) multiply_if_used(axis);
  return times;
}

/// Whether a reduction put in the place of `load` could be done once for a whole row.
bool is_hoistable(const Value& user, const Expr& load) {
  const Expr marker = result(load->dtype);
  bool hidden = false;
  const auto has_marker = [&](const Expr& expr) {
    for_each_node(expr, [&](const Expr& node) { hidden |= node.same(marker); });
  };
  for_each_node(replace(user.body(), load, marker), [&](const Expr& node) {
    if (node->op == Op::Reduce) hidden |= uses_var(load, node->indices[0].as_atom()->id);
    if (node->op == Op::Guard || std::ranges::any_of(node->indices, &Index::has_data))
      has_marker(node);
  });
  return !hidden;
}

Value with_inlined(Value user, ValueId id, const Value& producer) {
  inline_loads(user, [&](ValueId source) { return source == id ? producer.body() : Expr(); });
  return user;
}

bool pays_with_reductions(const Value& producer, ValueId id, const Value& user,
                          const std::vector<Expr>& loads) {
  if (!user.is<Map>()) return false;
  if (!std::ranges::all_of(loads, [&](const Expr& load) { return is_hoistable(user, load); }))
    return false;
  return reduction_work(with_inlined(user, id, producer)) <=
         reduction_work(producer) + reduction_work(user);
}

bool pays_in_matmul(const Value& producer, const Value& user, double repeats) {
  // Each tile of the result computes its operands again, which is worth a dispatch only while the
  // matmul is small or has few tiles across.
  constexpr int kCheap = 12;
  constexpr double kSmallMatmul = 1e8;
  const Index& k = user.is<Matmul>() ? user.as<Matmul>()->k : user.as<Attention>()->key_var;
  const bool small =
      static_cast<double>(typical(user.numel())) * static_cast<double>(typical(extent_of(k))) <=
      kSmallMatmul;
  const bool narrow = typical(user.numel()) <= typical(producer.numel());
  return repeats <= 1 && cost(producer.body()) <= kCheap && (small || narrow);
}

/// A padded or joined tensor is larger than its parts, but evaluates each under a guard.
bool is_part(const Value& user, const Expr& load) {
  bool guarded = user.is<Map>() ? !user.body()->has_reduction : user.is<Scatter>();
  user.for_each_expr([&](const Expr& expr) {
    if (guarded) for_each_unguarded(expr, [&](const Expr& node) { guarded &= !node.same(load); });
  });
  return guarded;
}

/// Attention loads each query once.
bool is_only_query(Value attention, ValueId id) {
  attention.as<Attention>()->query = {};
  return loads_of(attention, id).empty();
}

/// Whether it finishes a norm, whose reductions it is going to take in.
bool reads_statistic(const Graph& graph, const Value& map) {
  if (map.rank() == 0) return false;
  Shape rows = map.sizes;
  rows.back() = 1;
  return std::ranges::any_of(map.sources(), [&](ValueId id) {
    const Value& source = graph[id];
    return source.is<Map>() && source.body()->has_reduction && !source.is_constant() &&
           source.sizes == rows;
  });
}

bool pays(const Graph& graph, ValueId id, const Value& user) {
  constexpr int kTrivial = 4;
  constexpr int kMostLoads = 4;
  const Value& producer = graph[id];
  const std::vector<Expr> loads = loads_of(user, id);
  // Each tile of that kernel would repeat the work.
  if (count(loads) > kMostLoads || user.is<AttentionGradient>()) return false;
  if (producer.dtype == DType::Int8 && is_integer_matmul(graph, user)) return false;
  if (producer.body()->has_reduction) return pays_with_reductions(producer, id, user, loads);
  const bool attends = user.is<Attention>();
  if (attends && is_only_query(user, id)) return true;
  double repeats = 0;
  for (const Expr& load : loads) {
    const auto elements = static_cast<double>(std::max<int64_t>(typical(producer.numel()), 1));
    repeats = std::max(repeats, is_part(user, load) ? 1 : evaluations(user, load) / elements);
  }
  if (attends || user.is<Matmul>())
    return !reads_statistic(graph, producer) && pays_in_matmul(producer, user, repeats);
  return repeats <= 1 || cost(producer.body()) <= kTrivial;
}

/// Goes from the outputs back, so that a value's readers are final when its turn comes.
void inline_where(Graph& graph, const std::function<bool(ValueId, const Value& user)>& wanted) {
  std::vector<std::vector<ValueId>> users = graph.users();
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    const Value& producer = graph[id];
    if (!producer.is<Map>() || producer.pinned || users[id].size() != 1) continue;
    const ValueId user = users[id][0];
    if (producer.is_constant() != graph[user].is_constant()) continue;
    // Parts have kernels of their own.
    if (graph[user].is<Concat>() || graph[user].is<Carried>() || graph[user].is<Recurrence>())
      continue;
    if (cost(producer.body()) + total_cost(graph[user]) > kMaxFusedCost || !wanted(id, graph[user]))
      continue;
    // The kernel is credited to its reduction, and never to the mere copy of an output.
    const bool copies = is_view(graph[user]) && std::ranges::count(graph.outputs, user) != 0;
    graph[user] = with_inlined(std::move(graph[user]), id, producer);
    if (graph[user].is<Map>() && (copies || producer.body()->has_reduction))
      graph[user].origin = producer.origin;
    for (const ValueId source : producer.sources()) {
      std::erase(users[source], id);
      if (std::ranges::count(users[source], user) == 0) users[source].push_back(user);
    }
  }
  graph.compact();
}

}  // namespace

void inline_loads(Value& user, const std::function<Expr(ValueId)>& body_of) {
  user.transform_exprs([&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) -> std::optional<Expr> {
      const Expr body = node->op == Op::Load ? body_of(node->value) : Expr();
      if (!body) return {};
      return at(body, node->indices);
    });
  });
}

void inline_loads(Value& user, const std::vector<Expr>& bodies) {
  inline_loads(user, [&](ValueId id) { return id < count(bodies) ? bodies[id] : Expr(); });
}

Outlined outline(const Expr& expr, const Coords& vars) {
  Outlined found;
  for (const Index& var : vars) {
    if (var.is(0) || !uses_var(expr, var.as_atom()->id)) continue;
    found.at.push_back(var);
    found.value.sizes.push_back(extent_of(var));
  }
  const Coords axes = axes_of(found.value.sizes);
  found.value.primitive = Map{substitute(expr, [&](const Atom& atom) -> std::optional<Index> {
    for (int i = 0; i < count(axes); ++i)
      if (found.at[i].as_atom()->hash == atom.hash) return axes[i];
    return {};
  })};
  found.value.dtype = expr->dtype;
  return found;
}

std::vector<Expr> loads_of(const Value& user, ValueId source) {
  std::vector<Expr> loads;
  user.for_each_load([&](const Expr& load) {
    if (load->value == source) loads.push_back(load);
  });
  return loads;
}

std::vector<Expr> loads_of(const Expr& expr, ValueId source) {
  return loads_of({.primitive = Map{expr}}, source);
}

std::optional<ValueId> original_of(const Graph& graph, const Value& value) {
  if (!value.is<Map>() || value.is_state()) return {};
  const bool rounds = value.body()->op == Op::Cast && value.body()->target == value.dtype;
  const Expr& core = rounds ? value.body()->args[0] : value.body();
  if (core->op != Op::Load) return {};
  const Value& source = graph[core->value];
  const bool same = source.dtype == value.dtype && source.sizes == value.sizes &&
                    core->indices == axes_of(value.sizes);
  return same ? std::optional(core->value) : std::nullopt;
}

void inline_views(Graph& graph) {
  std::vector<bool> free(graph.size());
  for (ValueId id = 0; id < graph.size(); ++id) {
    Value& value = graph[id];
    if (is_free(value) && std::ranges::any_of(value.sources(), [&](ValueId source) {
          return graph[source].layer == Layer::View;
        }))
      value.layer = Layer::View;
    inline_loads(value,
                 [&](ValueId source) { return free[source] ? graph[source].body() : Expr(); });
    take_parts(graph, value);
    free[id] = is_free(value) || value.layer == Layer::View;
  }
  graph.compact();
}

void fuse_elementwise(Graph& graph) {
  inline_where(graph, [&](ValueId id, const Value& user) {
    if (!user.is<Map>() || user.body()->has_reduction || graph[id].body()->has_reduction)
      return false;
    const std::vector<Expr> loads = loads_of(user, id);
    return loads.size() == 1 && invert(loads[0]->indices, user.sizes, graph[id].sizes).has_value();
  });
}

void fuse_producers(Graph& graph) {
  inline_where(graph, [&](ValueId id, const Value& user) { return pays(graph, id, user); });
}

}  // namespace pumice::passes
