#include "ops/registry.h"

#include <algorithm>

#include "base/numbers.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// Splits at `separator` outside square brackets, and drops the spaces before each part.
std::vector<std::string> split_text(std::string_view text, char separator) {
  std::vector<std::string> parts(text.empty() ? 0 : 1);
  int depth = 0;
  for (const char c : text) {
    depth += static_cast<int>(c == '[') - static_cast<int>(c == ']');
    if (c == separator && depth == 0)
      parts.emplace_back();
    else if (c != ' ' || !parts.back().empty())
      parts.back() += c;
  }
  return parts;
}

Item parse_default(const std::string& text) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return text == "True";
  if (text.starts_with('\'')) return text.substr(1, text.size() - 2);
  if (text.starts_with('[')) {
    List items;
    for (const auto& part : split_text(text.substr(1, text.size() - 2), ','))
      items.push_back(parse_default(part));
    return items;
  }
  if (text.find_first_of(".e") != std::string::npos) return parse_real(text);
  return Index(std::stoll(text));
}

Parameter parse_parameter(std::string text) {
  using Kind = Parameter::Kind;
  static const std::map<std::string, Kind> by_type{
      {"bool", Kind::Bool}, {"int", Kind::Int}, {"tensor", Kind::Tensor}, {"list", Kind::List}};
  static const std::map<std::string, Kind> by_name{{"dtype", Kind::DType},
                                                   {"generator", Kind::None}};
  Parameter parameter;
  if (const auto typed = by_type.find(text.substr(0, text.find(' ')));
      typed != by_type.end() && text.size() > typed->first.size()) {
    parameter.kind = typed->second;
    text.erase(0, typed->first.size() + 1);
  }
  parameter.ignorable = text.starts_with('~');
  parameter.text = text.substr(parameter.ignorable ? 1 : 0);
  const std::size_t equals = parameter.text.find('=');
  parameter.name = parameter.text.substr(0, equals);
  if (by_name.contains(parameter.name)) parameter.kind = by_name.at(parameter.name);
  if (equals == std::string::npos) return parameter;
  const Item& fallback =
      parameter.fallback.emplace(parse_default(parameter.text.substr(equals + 1)));
  if (std::holds_alternative<bool>(fallback)) parameter.kind = Kind::Bool;
  if (std::holds_alternative<std::string>(fallback)) parameter.kind = Kind::Text;
  return parameter;
}

Item copied(const Item& item) {
  if (const auto* tensor = std::get_if<Tensor>(&item)) return clone(*tensor);
  List copies;
  for (const Item& entry : std::get<List>(item)) copies.push_back(copied(entry));
  return copies;
}

Item written_to(const Item& target, const Item& result) {
  const auto* destination = std::get_if<Tensor>(&target);
  const auto* values = std::get_if<Tensor>(&result);
  if (destination == nullptr || values == nullptr)
    unsupported("this in-place form is not supported");
  // unsqueeze_ and its kin change the tensor's sizes, not its elements.
  if (values->aliases(*destination)) return result;
  if (category_of(values->dtype()) > category_of(destination->dtype()))
    fail("the result is {}, which cannot be cast to {}", values->dtype(), destination->dtype());
  destination->assign(*values);
  return target;
}

bool holds_complex(const Item& item) {
  if (const auto* list = std::get_if<List>(&item)) return std::ranges::any_of(*list, holds_complex);
  if (const auto* tensor = std::get_if<Tensor>(&item)) return is_complex(tensor->dtype());
  const auto* dtype = std::get_if<DType>(&item);
  return dtype != nullptr ? is_complex(*dtype) : std::holds_alternative<std::complex<double>>(item);
}

Item build_complex(const Operator& op, const Call& call) {
  if (op.for_complex) return op.for_complex(call, op.build);
  try {
    return op.build(call);
  } catch (const UnsupportedError&) {
    throw;
  } catch (const Error& error) {
    // Most builders take any type but a float for a mistake.
    unsupported("with complex numbers, {}", error.what());
  }
}

}  // namespace

void Registry::def_complex(std::string_view names, const ComplexRule& rule) {
  for (const std::string& name : split_text(names, ' ')) {
    const std::string prefix = fmt::format("aten.{}.", name);
    auto it = operators_.lower_bound(prefix);
    if (it == operators_.end() || !it->first.starts_with(prefix))
      fail("there is no operator {}", name);
    for (; it != operators_.end() && it->first.starts_with(prefix); ++it)
      it->second.for_complex = rule;
  }
}

void Registry::def(std::string_view schema, const Build& build) {
  const std::size_t open = schema.find('(');
  Operator op{.build = build};
  bool after_star = false;
  for (const auto& part : split_text(schema.substr(open + 1, schema.size() - open - 2), ',')) {
    after_star |= part == "*";
    if (part != "*") op.parameters.emplace_back(parse_parameter(part)).prefers_name = after_star;
  }
  const std::string_view head = schema.substr(0, open);
  std::vector<std::string> targets{std::string(head.substr(1))};
  if (!head.starts_with(':')) {
    const std::size_t dot = head.find('.');
    targets = split_text(dot == head.npos ? "default" : head.substr(dot + 1), '|');
    for (auto& target : targets) target = fmt::format("aten.{}.{}", head.substr(0, dot), target);
  }
  for (const std::string& target : targets)
    if (!operators_.emplace(target, op).second) fail("the operator {} is defined twice", target);
}

const Operator* Registry::exact(const std::string& target) const {
  const auto found = operators_.find(target);
  return found == operators_.end() ? nullptr : &found->second;
}

std::optional<Form> Registry::find(const std::string& target,
                                   const std::vector<std::string>& arguments) const {
  using Kind = Form::Kind;
  const bool has_out = std::ranges::count(arguments, "out") != 0;
  if (const Operator* op = exact(target)) {
    const bool own = std::ranges::count(op->parameters, "out", &Parameter::name) != 0;
    return Form{op, has_out && !own ? Kind::Out : Kind::Plain};
  }
  const std::size_t dot = target.rfind('.');
  if (dot == std::string::npos) return {};
  const std::string name = target.substr(0, dot);
  const std::string overload = target.substr(dot);
  const auto derived = [&](const std::string& base, Kind kind) -> std::optional<Form> {
    const Operator* op = exact(base + overload);
    return op != nullptr ? std::optional(Form{op, kind}) : std::nullopt;
  };
  if (name.starts_with("aten.__i")) return derived("aten.__" + name.substr(8), Kind::InPlace);
  if (name.ends_with('_')) return derived(name.substr(0, name.size() - 1), Kind::InPlace);
  if (!has_out) {
    return name.ends_with("_copy") ? derived(name.substr(0, name.size() - 5), Kind::Copy)
                                   : std::nullopt;
  }
  // The overload of an out= form is named freely, so the arguments choose.
  for (auto it = operators_.lower_bound(name + "."); it != operators_.end(); ++it) {
    if (!it->first.starts_with(name + ".")) break;
    const auto& parameters = it->second.parameters;
    const auto known = [&](const std::string& argument) {
      return argument.empty() || argument == "out" ||
             std::ranges::count(parameters, argument, &Parameter::name) != 0;
    };
    const auto supplied = [&](const Parameter& parameter) {
      return parameter.fallback || std::ranges::count(arguments, parameter.name) != 0 ||
             &parameter - parameters.data() < std::ranges::count(arguments, "");
    };
    if (std::ranges::all_of(arguments, known) && std::ranges::all_of(parameters, supplied))
      return Form{&it->second, Kind::Out};
  }
  return {};
}

const Registry& builtin_operators() {
  static const Registry registry = [] {
    Registry r;
#define PUMICE_DEFINE(family) define_##family(r);
    PUMICE_FAMILIES(PUMICE_DEFINE)
#undef PUMICE_DEFINE
    return r;
  }();
  return registry;
}

Given Form::own_arguments(Given given) const {
  if (kind == Kind::Out) given.erase(std::ranges::find(given, "out", &Given::value_type::first));
  // dropout_ calls "self" what dropout calls "input".
  if (kind == Kind::InPlace && !given.empty()) given[0].first.clear();
  return given;
}

Item apply(Builder& builder, const Form& form, const Given& given) {
  const Given own = form.own_arguments(given);
  const Call call(builder, form.op->parameters, own);
  Item result = std::ranges::any_of(own, holds_complex, &Given::value_type::second)
                    ? build_complex(*form.op, call)
                    : form.op->build(call);
  call.require_all_read();
  switch (form.kind) {
    case Form::Kind::InPlace:
      return written_to(call.item(form.op->parameters.at(0).name), result);
    case Form::Kind::Out:
      return written_to(std::ranges::find(given, "out", &Given::value_type::first)->second, result);
    case Form::Kind::Copy:
      return copied(result);
    default:
      return result;
  }
}

Tensor apply_builtin(const std::string& target, const List& arguments) {
  Given given;
  for (const Item& argument : arguments) given.emplace_back("", argument);
  return std::get<Tensor>(apply(std::get<Tensor>(arguments.at(0)).builder(),
                                builtin_operators().find(target, {}).value(), given));
}

}  // namespace pumice::ops
