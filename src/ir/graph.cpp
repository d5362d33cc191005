#include "ir/graph.h"

#include <algorithm>
#include <type_traits>

namespace pumice::ir {
namespace {

/// The ids that `roots` need, each after its sources. Graphs are too deep for recursion.
std::vector<ValueId> dependency_order(const Graph& graph, const std::vector<ValueId>& roots) {
  std::vector<ValueId> order;
  std::vector<bool> entered(graph.size());
  std::vector<std::pair<ValueId, bool>> stack;
  for (auto root = roots.rbegin(); root != roots.rend(); ++root) stack.emplace_back(*root, false);
  while (!stack.empty()) {
    const auto [id, finished] = stack.back();
    stack.pop_back();
    if (finished) order.push_back(id);
    if (finished || entered[id]) continue;
    entered[id] = true;
    stack.emplace_back(id, true);
    const std::vector<ValueId> sources = graph[id].sources();
    for (auto it = sources.rbegin(); it != sources.rend(); ++it) stack.emplace_back(*it, false);
  }
  return order;
}

/// Calls `visit` on a primitive's fields of type `Wanted`, and on the entries of its lists of such.
template <typename Wanted, typename AnyPrimitive, typename Visit>
void for_each_of(AnyPrimitive& primitive, const Visit& visit) {
  for_each_field(primitive, [&]<typename Field>(Field& field) {
    if constexpr (std::is_same_v<std::remove_const_t<Field>, Wanted>) visit(field);
    if constexpr (std::is_same_v<std::remove_const_t<Field>, std::vector<Wanted>>)
      std::ranges::for_each(field, visit);
  });
}

Expr* body_in(Primitive& primitive) {
  return std::visit(
      [](auto& one) {
        Expr* found = nullptr;
        if constexpr (requires { one.body; }) found = &one.body;
        if constexpr (requires { one.epilogue; }) found = &one.epilogue;
        return found;
      },
      primitive);
}

std::vector<ValueId> distinct(std::vector<ValueId> ids) {
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return ids;
}

}  // namespace

Expr Value::body() const {
  const Expr* found = body_in(const_cast<Primitive&>(primitive));
  return found != nullptr ? *found : Expr();
}

void Value::set_body(Expr body) { *body_in(primitive) = std::move(body); }

OperandPrecision* Value::precision() {
  if (auto* matmul = as<Matmul>()) return &matmul->precision;
  return is<Attention>() ? &as<Attention>()->precision : nullptr;
}

std::vector<Expr> Value::operands() const {
  std::vector<Expr> all;
  const Expr* body = body_in(const_cast<Primitive&>(primitive));
  for_each_expr([&](const Expr& expr) {
    if (&expr != body) all.push_back(expr);
  });
  return all;
}

std::vector<Expr> Value::multiplicands() const {
  if (const auto* attention = as<Attention>())
    return {attention->query, attention->key, attention->value};
  const auto* matmul = as<Matmul>();
  if (matmul == nullptr) return {};
  if (matmul->paired_b) return {matmul->a, matmul->b, matmul->paired_b};
  return {matmul->a, matmul->b};
}

void Value::for_each_expr(const std::function<void(const Expr&)>& visit) const {
  for_each_of<Expr>(primitive, [&](const Expr& expr) {
    if (expr) visit(expr);
  });
}

void Value::transform_exprs(const std::function<Expr(const Expr&)>& transform) {
  for_each_of<Expr>(primitive, [&](Expr& expr) {
    if (expr) expr = transform(expr);
  });
}

Coords Value::own_indices() const {
  Coords indices;
  for_each_of<Index>(primitive, [&](const Index& index) { indices.push_back(index); });
  return indices;
}

void Value::substitute(const AtomMap& replace) {
  const auto in_index = [&](Index& index) { index = ir::substitute(index, replace); };
  std::ranges::for_each(sizes, in_index);
  for_each_of<Index>(primitive, in_index);
  transform_exprs([&](const Expr& expr) { return ir::substitute(expr, replace); });
}

void Value::for_each_load(const std::function<void(const Expr&)>& visit) const {
  for_each_expr([&](const Expr& expr) {
    for_each_node(expr, [&](const Expr& node) {
      if (node->op == Op::Load) visit(node);
    });
  });
}

bool Value::has_checks() const {
  bool found = false;
  for_each_expr([&](const Expr& expr) {
    for_each_node(expr, [&](const Expr& node) { found |= node->op == Op::Check; });
  });
  return found;
}

void Value::renumber_checks(const std::function<int(int)>& to) {
  transform_exprs([&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) -> std::optional<Expr> {
      if (node->op != Op::Check) return {};
      return check(node->args[0], to(static_cast<int>(node->integer)));
    });
  });
}

void Value::redirect(const std::function<ValueId(ValueId)>& to) {
  if (overwrites) overwrites = to(*overwrites);
  transform_exprs([&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) -> std::optional<Expr> {
      if (node->op != Op::Load || to(node->value) == node->value) return {};
      return load(to(node->value), node->dtype, node->indices);
    });
  });
}

std::vector<ValueId> Value::sources() const {
  std::vector<ValueId> ids;
  for_each_load([&](const Expr& load) { ids.push_back(load->value); });
  if (overwrites) ids.push_back(*overwrites);
  return distinct(std::move(ids));
}

std::vector<ValueId> sources_of(const Expr& expr) {
  std::vector<ValueId> ids;
  for_each_node(expr, [&](const Expr& node) {
    if (node->op == Op::Load) ids.push_back(node->value);
  });
  return distinct(std::move(ids));
}

ValueId Graph::add(Value value) {
  value.stored = value.dtype;
  if (value.layout.order.empty()) value.layout = Layout::row_major(value.rank());
  values.push_back(std::move(value));
  return size() - 1;
}

ValueId Graph::add_constant(Primitive primitive, DType dtype, Shape sizes, std::string origin) {
  return add({.primitive = std::move(primitive),
              .dtype = dtype,
              .sizes = std::move(sizes),
              .role = Role::Constant,
              .pinned = true,
              .origin = std::move(origin)});
}

void Graph::add_output(ValueId id) {
  outputs.push_back(add({.primitive = Map{element(id)},
                         .dtype = values[id].dtype,
                         .sizes = values[id].sizes,
                         .pinned = true,
                         .origin = values[id].origin}));
}

ValueId Graph::memory_owner(ValueId id) const {
  while (values[id].overwrites) id = *values[id].overwrites;
  return id;
}

bool Graph::reads_only_constants(const Expr& expr) const {
  return std::ranges::all_of(sources_of(expr),
                             [&](ValueId id) { return values[id].is_constant(); });
}

Index Graph::address(const Expr& load) const {
  const Value& source = values[load->value];
  return source.layout.address(source.sizes, load->indices);
}

std::vector<std::vector<ValueId>> Graph::users() const {
  std::vector<std::vector<ValueId>> users(size());
  for (ValueId id = 0; id < size(); ++id)
    for (const ValueId source : values[id].sources()) users[source].push_back(id);
  return users;
}

void Graph::compact() {
  std::vector<ValueId> roots = inputs;
  roots.insert(roots.end(), outputs.begin(), outputs.end());
  roots.insert(roots.end(), updates.begin(), updates.end());
  std::vector<ValueId> renamed(size(), -1);
  std::vector<Value> kept;
  for (const ValueId id : dependency_order(*this, roots)) {
    renamed[id] = count(kept);
    Value& value = kept.emplace_back(std::move(values[id]));
    value.redirect([&](ValueId source) { return renamed[source]; });
  }
  values = std::move(kept);
  for (auto* ids : {&inputs, &outputs, &updates})
    for (ValueId& id : *ids) id = renamed[id];
}

}  // namespace pumice::ir
