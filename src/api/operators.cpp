#include <pumice/operators.h>

#include <regex>

#include "api/graph.h"
#include "ops/registry.h"

namespace pumice {
namespace {

ops::Item run_definition(const Definition& definition, const ops::Call& call,
                         const std::vector<std::string>& names) {
  struct Loan {
    std::shared_ptr<Graph::Impl> impl;
    ~Loan() { impl->current = nullptr; }
  };
  const Loan loan{std::make_shared<Graph::Impl>(nullptr, &call.builder())};
  const auto graph = Access::wrap<Graph>(loan.impl);
  Arguments arguments;
  for (const ops::Item& item : call.all())
    arguments.push_back(named(names[arguments.size()], api::to_argument(graph, item)));
  ops::List results;
  for (const Value& result : definition(graph, arguments))
    results.emplace_back(api::tensor_in(graph, result));
  return results.size() == 1 ? results[0] : ops::Item(std::move(results));
}

}  // namespace

void register_operator(std::string_view schema, Definition definition) {
  constexpr std::size_t kLongest = 1000;
  static const std::string number = R"(-?\d{1,18}(?:\.\d*)?(?:e[-+]?\d{1,2})?)";
  static const std::string fallback =
      fmt::format(R"((?:None|True|False|'\w*'|{0}|\[(?:{0}(?:, *{0})*)?\]))", number);
  static const std::regex parameter(fmt::format(R"(([A-Za-z_]\w*)(?:={})?)", fallback));
  static const std::regex whole(fmt::format(
      R"((\w+)(?:::|\.)(\w+)(?:\.(\w+))?\(((?:[A-Za-z_]\w*(?:={})?(?:, *(?=\w)|(?=\))))*)\))",
      fallback));
  const std::string text(schema);
  std::smatch parts;
  if (text.size() > kLongest || !std::regex_match(text, parts, whole))
    fail("the schema '{}' is not like \"acme::scale(self, factor=2.0)\"", schema);
  if (!definition) fail("the definition of {} is empty", schema);
  const std::string parameters = parts[4];
  std::vector<std::string> names;
  for (std::sregex_iterator it(parameters.begin(), parameters.end(), parameter), end; it != end;
       ++it)
    names.push_back((*it)[1]);
  ops::add_operator(fmt::format("{}.{}.{}", parts.str(1), parts.str(2),
                                parts[3].matched ? parts.str(3) : "default"),
                    parameters, [definition = std::move(definition), names](const ops::Call& call) {
                      return run_definition(definition, call, names);
                    });
}

bool supports_operator(const std::string& name, const std::vector<std::string>& arguments) {
  return ops::find_operator(name, arguments).has_value();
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
