#include <pumice/operators.h>

#include "ops/registry.h"

namespace pumice {

bool supports_operator(const std::string& name, const std::vector<std::string>& arguments) {
  return ops::builtin_operators().find(name, arguments).has_value();
}

std::map<std::string, std::vector<std::string>> operator_schemas() {
  std::map<std::string, std::vector<std::string>> schemas;
  for (const auto& [name, op] : ops::builtin_operators().operators()) {
    std::vector<std::string>& parameters = schemas[name];
    for (const ops::Parameter& parameter : op.parameters) parameters.push_back(parameter.text);
  }
  return schemas;
}

}  // namespace pumice
