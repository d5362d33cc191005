// Walking and rewriting expressions.
#include <unordered_map>
#include <unordered_set>

#include "ir/expr.h"

namespace pumice::ir {
namespace {

/// Makes `old` again from new operands, through the constructors that simplify.
Expr rebuild(const Expr& old, std::vector<Expr> args, Coords indices) {
  switch (old->op) {
    case Op::FromIndex:
      return from_index(indices[0]);
    case Op::Negative:
      return less(indices[0], 0);
    case Op::Load:
      return load(old->value, old->dtype, std::move(indices));
    case Op::Call:
      return call(*old->function, std::move(args));
    case Op::Cast:
      return cast(args[0], old->target);
    case Op::Where:
      return where(args[0], args[1], args[2]);
    case Op::Guard:
      return guard(args[0], args[1], args[2]);
    case Op::Check:
      return check(args[0], static_cast<int>(old->integer));
    case Op::Reduce:
      return reduce(*old->function, indices[0], args[0], args[1]);
    default:
      return old;
  }
}

class Rewriter {
 public:
  Rewriter(const NodeMap* nodes, const AtomMap* atoms) : nodes_(nodes), atoms_(atoms) {}

  Expr operator()(const Expr& expr) {
    if (const auto found = done_.find(expr->hash); found != done_.end()) return found->second;
    bool changed = false;
    std::vector<Expr> args;
    for (const Expr& arg : expr->args) changed |= !args.emplace_back((*this)(arg)).same(arg);
    Coords indices;
    for (const Index& index : expr->indices)
      changed |= indices.emplace_back((*this)(index)) != index;
    Expr rebuilt = changed ? rebuild(expr, std::move(args), std::move(indices)) : expr;
    // If simplifying left just an operand, that operand has had its turn.
    if (nodes_ != nullptr && rebuilt->op == expr->op && !produced_.contains(rebuilt.node().get())) {
      rebuilt = (*nodes_)(rebuilt).value_or(rebuilt);
      produced_.insert(rebuilt.node().get());
    }
    return done_[expr->hash] = rebuilt;
  }

  Index operator()(const Index& index) {
    if (atoms_ == nullptr && !index.has_data()) return index;
    return substitute(index, [this](const Atom& atom) -> std::optional<Index> {
      if (atom.data) return to_index((*this)(Expr(atom.data)), atom.a);
      return atoms_ != nullptr ? (*atoms_)(atom) : std::nullopt;
    });
  }

 private:
  const NodeMap* nodes_;
  const AtomMap* atoms_;
  std::unordered_map<std::uint64_t, Expr> done_;
  std::unordered_set<const ExprNode*> produced_;
};

void walk(const Expr& expr, bool everywhere, std::unordered_set<std::uint64_t>& seen,
          const std::function<void(const Expr&)>& visit) {
  if (!seen.insert(expr->hash).second) return;
  for (const Expr& arg : expr->args) {
    walk(arg, everywhere, seen, visit);
    if (!everywhere && expr->op == Op::Guard) break;
  }
  for (const Index& index : expr->indices) {
    if (!index.has_data()) continue;
    for_each_atom(index, [&](const Atom& atom) {
      if (atom.data) walk(Expr(atom.data), everywhere, seen, visit);
    });
  }
  visit(expr);
}

AtomMap axes_to(const Coords& coords) {
  return [&coords](const Atom& atom) -> std::optional<Index> {
    if (atom.kind == Atom::Kind::Var && atom.id < count(coords)) return coords[atom.id];
    return {};
  };
}

bool mentions(const Index& index, int id) {
  bool found = false;
  for_each_atom(index,
                [&](const Atom& atom) { found |= atom.kind == Atom::Kind::Var && atom.id == id; });
  return found;
}

}  // namespace

void for_each_node(const Expr& root, const std::function<void(const Expr&)>& visit) {
  std::unordered_set<std::uint64_t> seen;
  walk(root, true, seen, visit);
}

void for_each_unguarded(const Expr& root, const std::function<void(const Expr&)>& visit) {
  std::unordered_set<std::uint64_t> seen;
  walk(root, false, seen, visit);
}

Expr replace(const Expr& root, const Expr& node, const Expr& replacement) {
  return rewrite(root, [&](const Expr& found) {
    return found.same(node) ? std::optional(replacement) : std::nullopt;
  });
}

Expr rewrite(const Expr& root, const NodeMap& replace) { return Rewriter(&replace, nullptr)(root); }

Expr substitute(const Expr& root, const AtomMap& replace) {
  return Rewriter(nullptr, &replace)(root);
}

Expr at(const Expr& root, const Coords& coords) { return substitute(root, axes_to(coords)); }

Coords at(const Coords& indices, const Coords& coords) {
  const AtomMap replace = axes_to(coords);
  Rewriter rewriter(nullptr, &replace);
  Coords replaced;
  for (const Index& index : indices) replaced.push_back(recombine(rewriter(index)));
  return replaced;
}

Expr bind(const Expr& root, const Index& var, const Index& value) {
  const Atom* bound = var.as_atom();
  if (bound == nullptr) return root;
  return substitute(root, [&](const Atom& atom) {
    return atom.hash == bound->hash ? std::optional(value) : std::nullopt;
  });
}

bool uses_var(const Expr& root, int id) {
  bool found = false;
  for_each_node(root, [&](const Expr& node) {
    for (const Index& index : node->indices) found = found || mentions(index, id);
  });
  return found;
}

bool uses_var(const Index& index, int id) {
  return index.has_data() ? uses_var(from_index(index), id) : mentions(index, id);
}

}  // namespace pumice::ir
