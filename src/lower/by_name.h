// Operators as people name them, with or without a namespace and an overload.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "builder/call.h"

namespace pumice::lower {

struct Applied {
  std::string target;
  std::vector<ops::Tensor> results;  ///< lists are flattened, and numbers have rank 0
};

Applied apply_by_name(ops::Builder& builder, std::string_view name, const ops::Given& given);

/// For each argument, the name of the parameter that it goes to. Nothing for a user's operator.
std::optional<std::vector<std::string>> parameter_names(std::string_view name,
                                                        const ops::Given& given);

/// Whether both see the same elements in the same places.
bool is_same_view(const ops::Tensor& a, const ops::Tensor& b);

}  // namespace pumice::lower
