#include "ops/by_name.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <regex>

#include "ops/assembly.h"
#include "ops/registry.h"

namespace pumice::ops {
namespace {

struct Candidate {
  std::string target;
  Form form;
};

std::vector<Candidate> candidates_for(std::string_view spelled, const Call::Given& given) {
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
    for (const std::string& target : overloads_of(full)) {
      if (const auto form = find_operator(target, arguments)) found.push_back({target, *form});
    }
    if (!found.empty()) return found;
    if (const auto form = find_operator(full, arguments)) return {{full, *form}};
  }
  unsupported("there is no operator {}", spelled);
}

Item stand_in(Builder& scratch, const Item& item) {
  if (const auto* list = std::get_if<List>(&item)) {
    List entries;
    for (const Item& entry : *list) entries.push_back(stand_in(scratch, entry));
    return entries;
  }
  const auto* tensor = std::get_if<Tensor>(&item);
  if (tensor == nullptr) return item;
  if (tensor->is_number()) return Tensor(scratch, tensor->at({}));
  return scratch.add(
      {.primitive = ir::Primitive::Input, .dtype = tensor->dtype(), .sizes = tensor->sizes()});
}

/// Tries each in a graph of its own, and takes the one that strains the arguments least.
const Candidate& choose(const std::vector<Candidate>& candidates, const Builder& builder,
                        const Call::Given& given) {
  if (candidates.size() == 1) return candidates[0];
  const Candidate* best = nullptr;
  int least = 0;
  std::vector<std::string> complaints;
  bool refused = false;
  for (const Candidate& candidate : candidates) {
    ir::Graph graph{.symbols = builder.graph().symbols};
    Builder scratch(graph);
    scratch.default_float = builder.default_float;
    Call::Given copies = given;
    for (auto& [name, item] : copies) item = stand_in(scratch, item);
    try {
      int strain = 0;
      apply(scratch, candidate.form, std::move(copies), &strain);
      if (best != nullptr && strain >= least) continue;
      best = &candidate;
      least = strain;
    } catch (const Error& error) {
      refused |= dynamic_cast<const UnsupportedError*>(&error) != nullptr;
      complaints.push_back(fmt::format("{}: {}", candidate.target, error.what()));
    }
  }
  if (best != nullptr) return *best;
  if (refused) unsupported("{}", fmt::join(complaints, "\n"));
  fail("{}", fmt::join(complaints, "\n"));
}

void flatten_into(Builder& builder, const Item& item, std::vector<Tensor>& results) {
  if (const auto* list = std::get_if<List>(&item)) {
    for (const Item& entry : *list) flatten_into(builder, entry, results);
  } else if (!item.is_none()) {
    results.push_back(result_as_tensor(builder, item));
  }
}

}  // namespace

bool is_same_view(const Tensor& a, const Tensor& b) {
  const Coords at = ir::axes_of(a.sizes());
  return a.aliases(b) && a.sizes() == b.sizes() && a.at(at).same(b.at(at));
}

Applied apply_by_name(Builder& builder, std::string_view name, const Call::Given& given) {
  const std::vector<Candidate> candidates = candidates_for(name, given);
  const Candidate& chosen = choose(candidates, builder, given);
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

}  // namespace pumice::ops
