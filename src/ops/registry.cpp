#include "ops/registry.h"

#include <algorithm>
#include <cstdlib>

#include "ops/families.h"

namespace pumice::ops {
namespace {

/// Splits at `separator` outside square brackets, and drops the spaces before each part.
std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(text.empty() ? 0 : 1);
  int depth = 0;
  for (const char c : text) {
    depth += static_cast<int>(c == '[') - static_cast<int>(c == ']');
    if (c == separator && depth == 0) {
      parts.emplace_back();
    } else if (c != ' ' || !parts.back().empty()) {
      parts.back() += c;
    }
  }
  return parts;
}

Item parse_default(const std::string& text) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return text == "True";
  if (text.starts_with('\'')) return text.substr(1, text.size() - 2);
  if (text.starts_with('[')) {
    List items;
    for (const auto& part : split(text.substr(1, text.size() - 2), ','))
      items.push_back(parse_default(part));
    return items;
  }
  if (text.find_first_of(".e") != std::string::npos) return std::stod(text);
  return Index(std::stoll(text));
}

Parameter parse_parameter(const std::string& text) {
  const bool ignorable = text.starts_with('~');
  const std::size_t equals = text.find('=');
  Parameter parameter{.name = text.substr(0, equals).substr(ignorable ? 1 : 0),
                      .ignorable = ignorable,
                      .text = text.substr(ignorable ? 1 : 0)};
  if (equals != std::string::npos) parameter.fallback = parse_default(text.substr(equals + 1));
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
  const auto rank_of = [](DType dtype) {
    return is_float(dtype) ? 2 : (is_integer(dtype) ? 1 : 0);
  };
  if (rank_of(values->dtype()) > rank_of(destination->dtype()))
    fail("the result is {}, which cannot be cast to {}", values->dtype(), destination->dtype());
  destination->assign(*values);
  return target;
}

}  // namespace

void Registry::def(std::string_view schema, const Build& build) {
  const std::size_t open = schema.find('(');
  Operator op{.build = build};
  for (const auto& part : split(schema.substr(open + 1, schema.size() - open - 2), ',')) {
    op.parameters.push_back(parse_parameter(part));
  }
  const std::string_view head = schema.substr(0, open);
  std::vector<std::string> targets{std::string(head.substr(1))};
  if (!head.starts_with(':')) {
    const std::size_t dot = head.find('.');
    targets = split(dot == head.npos ? "default" : head.substr(dot + 1), '|');
    for (auto& target : targets) target = fmt::format("aten.{}.{}", head.substr(0, dot), target);
  }
  for (const std::string& target : targets) {
    if (!operators_.emplace(target, op).second) fail("the operator {} is defined twice", target);
  }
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
    if (std::ranges::all_of(arguments, known) && std::ranges::all_of(parameters, supplied)) {
      return Form{&it->second, Kind::Out};
    }
  }
  return {};
}

const Registry& builtin_operators() {
  static const Registry registry = [] {
    Registry r;
    // clang-format off
    for (const auto define : {
             define_activations,
             define_arithmetic,
             define_attention,
             define_convolutions,
             define_copies,
             define_einsum,
             define_elementary,
             define_embeddings,
             define_executorch,
             define_factories,
             define_grids,
             define_indexing,
             define_logic,
             define_losses,
             define_masks,
             define_norm_gradients,
             define_normalizations,
             define_padding,
             define_patches,
             define_pooling,
             define_products,
             define_quantization,
             define_random,
             define_rearrangements,
             define_recurrent,
             define_reductions,
             define_scans,
             define_scatters,
             define_searching,
             define_sizes,
             define_slices,
             define_sorting,
             define_statistics,
             define_strides,
             define_upsampling,
             define_views,
         }) {
      // clang-format on
      define(r);
    }
    return r;
  }();
  return registry;
}

Item apply(Builder& builder, const Form& form, Call::Given given, int* strain) {
  Item out;
  if (form.kind == Form::Kind::Out) {
    const auto found = std::ranges::find(given, "out", &Call::Given::value_type::first);
    out = found->second;
    given.erase(found);
  }
  // dropout_ calls "self" what dropout calls "input".
  if (form.kind == Form::Kind::InPlace && !given.empty()) given[0].first.clear();
  const Call call(builder, form.op->parameters, given);
  Item result = form.op->build(call);
  call.require_all_read();
  if (strain != nullptr) *strain = call.strain();
  switch (form.kind) {
    case Form::Kind::InPlace:
      return written_to(call.item(form.op->parameters.at(0).name), result);
    case Form::Kind::Out:
      return written_to(out, result);
    case Form::Kind::Copy:
      return copied(result);
    default:
      return result;
  }
}

Tensor apply_builtin(const std::string& target, const List& arguments) {
  Call::Given given;
  for (const Item& argument : arguments) given.emplace_back("", argument);
  return std::get<Tensor>(apply(std::get<Tensor>(arguments.at(0)).builder(),
                                builtin_operators().find(target, {}).value(), std::move(given)));
}

}  // namespace pumice::ops
