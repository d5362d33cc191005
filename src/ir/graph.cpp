#include "ir/graph.h"

#include <algorithm>
#include <set>

#include "ir/attention.h"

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

void verify_expr(const Graph& graph, const Value& value, const Expr& expr) {
  std::set<std::uint64_t> bound;
  const auto allow = [&](const Index& var) {
    if (const Atom* atom = var.as_atom()) bound.insert(atom->hash);
  };
  for (const Index& var : axes_of(value.sizes)) allow(var);
  for (const Index& var : value.inner) allow(var);
  for_each_node(expr, [&](const Expr& node) {
    if (node->op == Op::Fold) allow(node->indices[0]);
  });
  for_each_node(expr, [&](const Expr& node) {
    for (const Index& index : node->indices) {
      for_each_atom(index, [&](const Atom& atom) {
        if (atom.kind == Atom::Kind::Var && !bound.contains(atom.hash)) {
          fail("the variable {} is not bound", Index(atom));
        }
      });
    }
    if (node->op != Op::Load) return;
    const Value& source = graph[node->value];
    if (count(node->indices) != source.rank() || node->dtype != compute_type(source.dtype)) {
      fail("the load {} has the wrong rank or type", to_string(node));
    }
  });
}

}  // namespace

void Value::for_each_expr(const std::function<void(const Expr&)>& visit) const {
  for (const Expr& operand : operands) visit(operand);
  if (body) visit(body);
}

void Value::transform_exprs(const std::function<Expr(const Expr&)>& transform) {
  for (Expr& operand : operands) operand = transform(operand);
  if (body) body = transform(body);
}

void Value::for_each_load(const std::function<void(const Expr&)>& visit) const {
  for_each_expr([&](const Expr& expr) {
    for_each_node(expr, [&](const Expr& node) {
      if (node->op == Op::Load) visit(node);
    });
  });
}

std::span<const Expr> Value::multiplicands() const {
  if (primitive == Primitive::Attention) return std::span(operands).first(AttentionOperand::Score);
  return primitive == Primitive::Contraction ? std::span(operands) : std::span<const Expr>();
}

bool Value::has_checks() const {
  bool found = false;
  for_each_expr([&](const Expr& expr) {
    for_each_node(expr, [&](const Expr& node) { found |= node->op == Op::Check; });
  });
  return found;
}

std::vector<ValueId> Value::sources() const {
  std::vector<ValueId> ids;
  for_each_load([&](const Expr& load) { ids.push_back(load->value); });
  if (overwrites) ids.push_back(*overwrites);
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return ids;
}

ValueId Graph::add(Value value) {
  value.stored = value.dtype;
  if (value.layout.order.empty()) value.layout = Layout::row_major(value.rank());
  values.push_back(std::move(value));
  return size() - 1;
}

Index Graph::address(const Expr& load) const {
  const Value& source = values[load->value];
  return source.layout.address(source.sizes, load->indices);
}

std::vector<std::vector<ValueId>> Graph::users() const {
  std::vector<std::vector<ValueId>> users(size());
  for (ValueId id = 0; id < size(); ++id) {
    for (const ValueId source : values[id].sources()) users[source].push_back(id);
  }
  return users;
}

std::vector<ValueId> Graph::compact() {
  std::vector<ValueId> roots = inputs;
  roots.insert(roots.end(), outputs.begin(), outputs.end());
  roots.insert(roots.end(), updates.begin(), updates.end());
  std::vector<ValueId> renamed(size(), -1);
  std::vector<Value> kept;
  for (const ValueId id : dependency_order(*this, roots)) {
    renamed[id] = count(kept);
    Value& value = kept.emplace_back(std::move(values[id]));
    if (value.overwrites) value.overwrites = renamed[*value.overwrites];
    value.transform_exprs([&](const Expr& expr) {
      return rewrite(expr, [&](const Expr& node) -> std::optional<Expr> {
        if (node->op != Op::Load || renamed[node->value] == node->value) return {};
        return load(renamed[node->value], node->dtype, node->indices);
      });
    });
  }
  values = std::move(kept);
  for (auto* ids : {&inputs, &outputs, &updates}) {
    for (ValueId& id : *ids) id = renamed[id];
  }
  return renamed;
}

void verify(const Graph& graph, std::string_view after) {
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    const auto place = [&] { return fmt::format("internal: after {}, {}", after, value.origin); };
    with_context(place, [&] {
      for (const ValueId source : value.sources()) {
        if (source < 0 || source >= id) fail("%{} is used before it is defined", source);
        if (value.constant && !graph[source].constant) {
          fail("a constant reads %{}, which varies", source);
        }
      }
      if (value.body && value.body->dtype != compute_type(value.dtype)) {
        fail("the body gives {}, not {}", value.body->dtype, value.dtype);
      }
      if (count(value.layout.order) != value.rank()) fail("the layout has the wrong rank");
      value.for_each_expr([&](const Expr& expr) { verify_expr(graph, value, expr); });
    });
  }
}

}  // namespace pumice::ir
