// Text for people: error messages and PUMICE_DEBUG.
#include <fmt/ranges.h>

#include <array>
#include <unordered_map>

#include "ir/graph.h"

namespace pumice::ir {
namespace {

std::string grouped(const Index& index) {
  const bool plain = index.is_constant() || index.as_atom() != nullptr;
  return plain ? to_string(index) : fmt::format("({})", index);
}

std::string to_string(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::Symbol:
      return fmt::format("s{}", atom.id);
    case Atom::Kind::Var:
      return fmt::format("i{}", atom.id);
    case Atom::Kind::FloorDiv:
      return fmt::format("({} // {})", grouped(atom.a), grouped(atom.b));
    case Atom::Kind::Mod:
      return fmt::format("({} % {})", grouped(atom.a), grouped(atom.b));
    case Atom::Kind::Min:
      return fmt::format("min({}, {})", atom.a, atom.b);
    case Atom::Kind::Max:
      return fmt::format("max({}, {})", atom.a, atom.b);
    default:
      return fmt::format("index({})", ir::to_string(Expr(atom.data)));
  }
}

std::string node_text(const Expr& node, std::vector<std::string> args) {
  switch (node->op) {
    case Op::Constant:
      return is_float(node->dtype) ? fmt::format("{:#g}", node->real)
                                   : fmt::to_string(node->integer);
    case Op::FromIndex:
      return grouped(node->indices[0]);
    case Op::Negative:
      return fmt::format("({} < 0)", node->indices[0]);
    case Op::Load:
      return fmt::format("%{}{}", node->value, ir::to_string(node->indices));
    case Op::Result:
      return "result";
    case Op::Call:
      return fmt::format("{}({})", node->function->name, fmt::join(args, ", "));
    case Op::Cast:
      return fmt::format("{}({})", node->target, args[0]);
    case Op::Check:
      return fmt::format("check({})", args[0]);
    case Op::Reduce:
      return fmt::format("reduce_{}({} < {}: {})", node->function->name, node->indices[0],
                         node->indices[0].as_atom()->a, args[0]);
    default:
      return fmt::format("{}({})", node->op == Op::Where ? "where" : "guard",
                         fmt::join(args, ", "));
  }
}

// A field of a primitive. One that is not set gives no text.
std::string field_text(const Expr& expr) { return expr ? ir::to_string(expr) : ""; }
std::string field_text(bool flag) { return flag ? "true" : ""; }
std::string field_text(const Function* function) {
  return function != nullptr ? std::string(function->name) : "";
}
std::string field_text(const Index& var) { return fmt::format("{} < {}", var, extent_of(var)); }
std::string field_text(const OperandPrecision& precision) {
  return precision.narrowed
             ? fmt::format("{}, narrowed to {}", precision.dtype, *precision.narrowed)
             : fmt::to_string(precision.dtype);
}
std::string field_text(const std::vector<Expr>& exprs) {
  std::string text;
  for (const Expr& expr : exprs) text += (text.empty() ? "" : ", ") + field_text(expr);
  return text;
}
std::string field_text(const auto& other) { return fmt::format("{}", other); }

}  // namespace

std::string to_string(const Index& index) {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::vector<std::string>& factors) {
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    const int64_t shown = text.empty() || coefficient > 0 ? coefficient : -coefficient;
    if (shown != 1 || factors.empty())
      text += fmt::format("{}{}", shown, factors.empty() ? "" : "*");
    text += fmt::to_string(fmt::join(factors, "*"));
  };
  for (const Term& term : index.terms()) {
    std::vector<std::string> factors;
    for (const AtomPtr& factor : term.factors) factors.push_back(to_string(*factor));
    append(term.coefficient, factors);
  }
  if (index.offset() != 0 || text.empty()) append(index.offset(), {});
  return text;
}

std::string to_string(std::span<const Index> indices) {
  return fmt::format("[{}]", fmt::join(indices, ", "));
}

std::string to_string(const Expr& root) {
  // Long parts get a name, so that shared ones are not printed over and over.
  constexpr std::size_t kLongPart = 60;
  std::unordered_map<std::uint64_t, std::string> names;
  std::string text;
  for_each_node(root, [&](const Expr& node) {
    std::vector<std::string> args;
    for (const Expr& arg : node->args) args.push_back(names[arg->hash]);
    std::string part = node_text(node, std::move(args));
    if (part.size() > kLongPart && !node.same(root)) {
      const std::string name = fmt::format("t{}", names.size());
      text += fmt::format("{} = {}; ", name, part);
      part = name;
    }
    names[node->hash] = std::move(part);
  });
  return text + names[root->hash];
}

std::string to_string(const Graph& graph) {
  constexpr std::array kRoles = {"", "constant ", "state ", "random state "};
  std::string text;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    auto [kind, names] = std::visit(
        [](const auto& one) { return std::pair(one.kName, std::string_view(one.kFieldNames)); },
        value.primitive);
    text += fmt::format(
        "%{}: {}{} order {} = {}{}{}  # {}\n", id, value.stored, to_string(value.sizes),
        value.layout.order, kRoles.at(static_cast<std::size_t>(value.role)), kind,
        value.overwrites ? fmt::format(" over %{}", *value.overwrites) : "", value.origin);
    for_each_field(value.primitive, [&](const auto& field) {
      const std::string_view name = names.substr(0, names.find(','));
      names.remove_prefix(std::min(name.size() + 2, names.size()));
      if (const std::string shown = field_text(field); !shown.empty())
        text += fmt::format("    {} = {}\n", name, shown);
    });
  }
  return text + fmt::format("outputs {}", graph.outputs);
}

}  // namespace pumice::ir
