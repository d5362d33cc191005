#include "lower/by_name.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <regex>

#include "lower/assembly.h"
#include "ops/registry.h"

namespace pumice::lower {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

struct Candidate {
  std::string target;
  Form form;
};

std::vector<Candidate> candidates_for(std::string_view spelled, const Given& given) {
  static const std::regex colons("::");
  const std::string name = std::regex_replace(std::string(spelled), colons, ".");
  std::vector<std::string> arguments;
  for (const auto& entry : given) {
    if (entry.first.empty() && !arguments.empty() && !arguments.back().empty())
      fail("{}: an argument without a name follows {}", name, arguments.back());
    if (!entry.first.empty() && std::ranges::count(arguments, entry.first) != 0)
      fail("{}: the argument {} is given twice", name, entry.first);
    arguments.push_back(entry.first);
  }
  for (const std::string& full : {"aten." + name, name}) {
    std::vector<Candidate> found;
    for (const std::string& target : overloads_of(full))
      if (const auto form = find_operator(target, arguments)) found.push_back({target, *form});
    if (!found.empty()) return found;
    if (const auto form = find_operator(full, arguments)) return {{full, *form}};
  }
  unsupported("there is no operator {}", spelled);
}

constexpr int kUntyped = 1;
constexpr int kNone = 2;
constexpr int kOtherKind = 3;

/// How far an argument is from what a parameter takes; nothing if it cannot stand for that.
std::optional<int> distance(const Parameter& parameter, const Item& item) {
  using Kind = Parameter::Kind;
  // By the alternatives of Item.
  constexpr std::array kKinds = {Kind::None, Kind::Bool,  Kind::Int,    Kind::Any,
                                 Kind::Text, Kind::DType, Kind::Tensor, Kind::List,
                                 Kind::Any,  Kind::Any,   Kind::Any};
  const Kind kind = kKinds.at(item.index());
  if (kind == Kind::None) return parameter.fallback && parameter.fallback->is_none() ? 0 : kNone;
  const bool is_special = kind == Kind::Bool || kind == Kind::Text || kind == Kind::DType;
  if (parameter.kind == Kind::Any) return is_special ? kOtherKind : kUntyped;
  if (parameter.kind == kind) return 0;
  const auto is_whole = [](Kind one) { return one == Kind::Bool || one == Kind::Int; };
  return is_whole(kind) && is_whole(parameter.kind) ? std::optional(kOtherKind) : std::nullopt;
}

/// The overload whose parameters are nearest to the arguments, and the first among equals.
const Candidate& choose(const std::vector<Candidate>& candidates, const Given& given) {
  if (candidates.size() == 1) return candidates[0];
  const Candidate* best = nullptr;
  int least = 0;
  std::vector<std::string> complaints;
  bool refused = false;
  for (const Candidate& candidate : candidates) {
    const std::vector<Parameter>& parameters = candidate.form.op->parameters;
    const Given own = candidate.form.own_arguments(given);
    BoundArguments bound = bind_arguments(parameters, own);
    int total = 0;
    for (int i = 0; i < count(own) && bound.fault.empty(); ++i) {
      const auto& [name, item] = own[i];
      const Parameter& parameter =
          name.empty() ? parameters[i] : *std::ranges::find(parameters, name, &Parameter::name);
      const auto apart = distance(parameter, item);
      if (!apart) bound.fault = fmt::format("the argument {} is of another kind", parameter.name);
      total += apart.value_or(0) + (name.empty() && parameter.prefers_name ? kOtherKind : 0);
    }
    refused |= bound.is_unsupported;
    complaints.push_back(fmt::format("{}: {}", candidate.target, bound.fault));
    if (!bound.fault.empty() || (best != nullptr && total >= least)) continue;
    best = &candidate;
    least = total;
  }
  if (best != nullptr) return *best;
  if (refused) unsupported("{}", fmt::join(complaints, "\n"));
  fail("{}", fmt::join(complaints, "\n"));
}

void flatten_into(Builder& builder, const Item& item, std::vector<Tensor>& results) {
  if (const auto* list = std::get_if<List>(&item))
    for (const Item& entry : *list) flatten_into(builder, entry, results);
  else if (!item.is_none())
    results.push_back(result_as_tensor(builder, item));
}

}  // namespace

bool is_same_view(const Tensor& a, const Tensor& b) {
  if (is_complex(a.dtype()) || is_complex(b.dtype())) {
    return a.dtype() == b.dtype() && is_same_view(a.part(0), b.part(0)) &&
           is_same_view(a.part(1), b.part(1));
  }
  const Coords at = axes_of(a.sizes());
  return a.aliases(b) && a.sizes() == b.sizes() && a.at(at).same(b.at(at));
}

std::optional<std::vector<std::string>> parameter_names(std::string_view name, const Given& given) {
  const std::vector<Candidate> candidates = candidates_for(name, given);
  const Candidate& chosen = choose(candidates, given);
  if (!builtin_operators().find(chosen.target, {})) return {};
  const std::vector<Parameter>& parameters = chosen.form.op->parameters;
  std::vector<std::string> names;
  for (const auto& [own, item] : given)
    names.push_back(own.empty() && names.size() < parameters.size() ? parameters[names.size()].name
                                                                    : own);
  return names;
}

Applied apply_by_name(Builder& builder, std::string_view name, const Given& given) {
  const std::vector<Candidate> candidates = candidates_for(name, given);
  const Candidate& chosen = choose(candidates, given);
  Applied applied{chosen.target};
  builder.set_origin(chosen.target);
  with_context([&] { return chosen.target; },
               [&] { flatten_into(builder, apply(builder, chosen.form, given), applied.results); });
  const Tensor* self = given.empty() ? nullptr : std::get_if<Tensor>(&given[0].second);
  const bool in_place = chosen.target.substr(0, chosen.target.rfind('.')).ends_with('_');
  if (in_place && self != nullptr && applied.results.size() == 1 &&
      applied.results[0].aliases(*self) && !is_same_view(applied.results[0], *self)) {
    unsupported("{}: a tensor cannot become a view of itself; leave out the last _", chosen.target);
  }
  return applied;
}

}  // namespace pumice::lower
