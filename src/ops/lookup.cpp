// The built-in operators together with those that users add.
#include <mutex>
#include <set>
#include <shared_mutex>
#include <utility>

#include "ops/registry.h"

namespace pumice::ops {
namespace {

/// It only grows, so a Form stays valid without the lock.
struct Added {
  std::shared_mutex mutex;
  Registry registry;
};

Added& added() {
  static auto* const operators = new Added;
  return *operators;
}

}  // namespace

std::optional<Form> find_operator(const std::string& target,
                                  const std::vector<std::string>& arguments) {
  if (auto form = builtin_operators().find(target, arguments)) return form;
  const std::shared_lock lock(added().mutex);
  return added().registry.find(target, arguments);
}

std::vector<std::string> overloads_of(const std::string& name) {
  std::set<std::string> bases{name};
  for (const std::string_view ending : {"_", "_copy"})
    if (name.ends_with(ending)) bases.insert(name.substr(0, name.size() - ending.size()));
  std::set<std::string> targets;
  const std::shared_lock lock(added().mutex);
  for (const Registry* registry : {&builtin_operators(), &std::as_const(added().registry)}) {
    for (const std::string& base : bases) {
      const auto& all = registry->operators();
      for (auto it = all.lower_bound(base + "."); it != all.end(); ++it) {
        if (!it->first.starts_with(base + ".")) break;
        if (it->first.rfind('.') == base.size())
          targets.insert(name + it->first.substr(base.size()));
      }
    }
  }
  return {targets.begin(), targets.end()};
}

void add_operator(const std::string& target, std::string_view parameters, const Build& build) {
  if (builtin_operators().find(target, {})) fail("the operator {} is built in", target);
  const std::scoped_lock lock(added().mutex);
  added().registry.def(fmt::format(":{}({})", target, parameters), build);
}

}  // namespace pumice::ops
