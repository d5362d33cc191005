// Fusion from producer to reader: the producer's body takes the place of the load.
#include "passes/inlining.h"

#include <algorithm>

#include "ir/analysis.h"
#include "ir/attention.h"
#include "ir/bijection.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// What may be computed again for every read: a load, or a little arithmetic on coordinates.
bool is_free(const Value& value) {
  constexpr int kFreeCost = 8;
  if (!value.is_map() || value.pinned || value.body->has_fold) return false;
  const bool widens = value.body->op == Op::Cast && value.body->target == DType::Float32 &&
                      value.body->args[0]->dtype == DType::Float32;
  const Expr& core = widens ? value.body->args[0] : value.body;
  if (core->op == Op::Load) return std::ranges::none_of(core->indices, &Index::has_data);
  return value.sources().empty() && cost(core) <= kFreeCost;
}

int total_cost(const Value& value) {
  int total = 0;
  value.for_each_expr([&](const Expr& expr) { total += cost(expr); });
  return total;
}

/// How many elements the folds of a Map visit in all.
double fold_work(const Value& map) {
  const auto rows = static_cast<double>(typical(product(pick(map.sizes, fold_axes(map).rows))));
  double work = 0;
  for (const Expr& fold : folds_of(map.body))
    work += rows * static_cast<double>(typical(fold_extent(fold)));
  return work;
}

/// How often `user` evaluates `load`, leaving aside that tiles of a product overlap.
double evaluations(const Value& user, const Expr& load) {
  double times = 1;
  const auto multiply_if_used = [&](const Index& var) {
    const Atom* atom = var.as_atom();
    const bool used = atom != nullptr && uses_var(load, atom->id);
    if (used) times *= static_cast<double>(typical(atom->a));
    return used;
  };
  bool looped = !user.is_map();
  for (const Index& var : user.inner) multiply_if_used(var);
  for (const Expr& fold : user.body ? folds_of(user.body) : std::vector<Expr>{}) {
    looped |= multiply_if_used(fold->indices[0]);
  }
  if (!looped) return static_cast<double>(typical(user.numel()));
  for (const Index& axis : axes_of(user.sizes)) multiply_if_used(axis);
  return times;
}

/// Whether a fold put in the place of `load` could be done once for a whole row.
bool is_hoistable(const Value& user, const Expr& load) {
  const Expr marker = result(load->dtype);
  bool hidden = false;
  const auto has_marker = [&](const Expr& expr) {
    for_each_node(expr, [&](const Expr& node) { hidden |= node.same(marker); });
  };
  for_each_node(replace(user.body, load, marker), [&](const Expr& node) {
    if (node->op == Op::Fold) hidden |= uses_var(load, node->indices[0].as_atom()->id);
    if (node->op == Op::Guard || std::ranges::any_of(node->indices, &Index::has_data))
      has_marker(node);
  });
  return !hidden;
}

Value with_inlined(Value user, ValueId id, const Value& producer) {
  inline_loads(user, [&](ValueId source) { return source == id ? &producer.body : nullptr; });
  return user;
}

bool pays_with_folds(const Value& producer, ValueId id, const Value& user,
                     const std::vector<Expr>& loads) {
  if (!user.is_map()) return false;
  if (!std::ranges::all_of(loads, [&](const Expr& load) { return is_hoistable(user, load); }))
    return false;
  return fold_work(with_inlined(user, id, producer)) <= fold_work(producer) + fold_work(user);
}

bool pays_in_product(const Value& producer, const Value& user, double repeats) {
  // Each tile of the result computes its factors again, which is worth a dispatch only while the
  // product is small or has few tiles across.
  constexpr int kCheap = 12;
  constexpr double kSmallProduct = 1e8;
  const auto depth = static_cast<double>(typical(user.inner[0].as_atom()->a));
  const bool small = static_cast<double>(typical(user.numel())) * depth <= kSmallProduct;
  const bool narrow = typical(user.numel()) <= typical(producer.numel());
  return repeats <= 1 && cost(producer.body) <= kCheap && (small || narrow);
}

/// A padded or joined tensor is larger than its parts, but evaluates each under a guard.
bool is_part(const Value& user, const Expr& load) {
  bool guarded = user.is_map() ? !user.body->has_fold : user.primitive == Primitive::Scatter;
  user.for_each_expr([&](const Expr& expr) {
    if (guarded) for_each_unguarded(expr, [&](const Expr& node) { guarded &= !node.same(load); });
  });
  return guarded;
}

/// Attention loads each query once.
bool is_only_query(Value attention, ValueId id) {
  attention.operands.erase(attention.operands.begin() + AttentionOperand::Query);
  return loads_of(attention, id).empty();
}

/// Whether it finishes a norm, whose folds it is going to take in.
bool reads_statistic(const Graph& graph, const Value& map) {
  if (map.rank() == 0) return false;
  Shape rows = map.sizes;
  rows.back() = 1;
  return std::ranges::any_of(map.sources(), [&](ValueId id) {
    const Value& source = graph[id];
    return source.is_map() && source.body->has_fold && !source.constant && source.sizes == rows;
  });
}

bool pays(const Graph& graph, ValueId id, const Value& user) {
  constexpr int kTrivial = 4;
  constexpr int kMostLoads = 4;
  const Value& producer = graph[id];
  const std::vector<Expr> loads = loads_of(user, id);
  if (count(loads) > kMostLoads) return false;
  if (producer.dtype == DType::Int8 && is_integer_product(graph, user)) return false;
  if (producer.body->has_fold) return pays_with_folds(producer, id, user, loads);
  const bool attends = user.primitive == Primitive::Attention;
  if (attends && is_only_query(user, id)) return true;
  double repeats = 0;
  for (const Expr& load : loads) {
    const auto elements = static_cast<double>(std::max<int64_t>(typical(producer.numel()), 1));
    repeats = std::max(repeats, is_part(user, load) ? 1 : evaluations(user, load) / elements);
  }
  if (attends || user.primitive == Primitive::Contraction)
    return !reads_statistic(graph, producer) && pays_in_product(producer, user, repeats);
  return repeats <= 1 || cost(producer.body) <= kTrivial;
}

/// Goes from the outputs back, so that a value's readers are final when its turn comes.
void inline_where(Graph& graph, const std::function<bool(ValueId, const Value& user)>& wanted) {
  std::vector<std::vector<ValueId>> users = graph.users();
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    const Value& producer = graph[id];
    if (!producer.is_map() || producer.pinned || users[id].size() != 1) continue;
    const ValueId user = users[id][0];
    if (producer.constant != graph[user].constant) continue;
    if (cost(producer.body) + total_cost(graph[user]) > kMaxFusedCost || !wanted(id, graph[user]))
      continue;
    graph[user] = with_inlined(std::move(graph[user]), id, producer);
    if (graph[user].is_map() && (producer.body->has_fold || graph[user].origin == "output")) {
      graph[user].origin = producer.origin;
    }
    for (const ValueId source : producer.sources()) {
      std::erase(users[source], id);
      if (std::ranges::count(users[source], user) == 0) users[source].push_back(user);
    }
  }
  graph.compact();
}

}  // namespace

void inline_loads(Value& user, const std::function<const Expr*(ValueId)>& body_of) {
  user.transform_exprs([&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) -> std::optional<Expr> {
      const Expr* body = node->op == Op::Load ? body_of(node->value) : nullptr;
      if (body == nullptr) return {};
      return at(*body, node->indices);
    });
  });
}

std::vector<Expr> loads_of(const Value& user, ValueId source) {
  std::vector<Expr> loads;
  user.for_each_load([&](const Expr& load) {
    if (load->value == source) loads.push_back(load);
  });
  return loads;
}

void inline_views(Graph& graph) {
  std::vector<bool> free(graph.size());
  for (ValueId id = 0; id < graph.size(); ++id) {
    inline_loads(graph[id],
                 [&](ValueId source) { return free[source] ? &graph[source].body : nullptr; });
    free[id] = is_free(graph[id]);
  }
  graph.compact();
}

void fuse_elementwise(Graph& graph) {
  inline_where(graph, [&](ValueId id, const Value& user) {
    if (!user.is_map() || user.body->has_fold || graph[id].body->has_fold) return false;
    const std::vector<Expr> loads = loads_of(user, id);
    return loads.size() == 1 && invert(loads[0]->indices, user.sizes, graph[id].sizes).has_value();
  });
}

void fuse_producers(Graph& graph) {
  inline_where(graph, [&](ValueId id, const Value& user) { return pays(graph, id, user); });
}

}  // namespace pumice::passes
