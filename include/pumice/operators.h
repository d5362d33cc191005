#pragma once

#include <pumice/export.h>

#include <map>
#include <string>
#include <vector>

namespace pumice {

/// Whether Pumice runs an operator such as "aten.add_.Tensor". `arguments` are the names in its
/// schema, which matter only for forms with out=.
PUMICE_API bool supports_operator(const std::string& name,
                                  const std::vector<std::string>& arguments = {});

/// The operators that are defined, each with its parameters as in "alpha=1". Their in-place, out=
/// and _copy forms run too.
PUMICE_API std::map<std::string, std::vector<std::string>> operator_schemas();

}  // namespace pumice
