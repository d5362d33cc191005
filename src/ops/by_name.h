// Operators as people name them, with or without a namespace and an overload.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ops/call.h"

namespace pumice::ops {

struct Applied {
  std::string target;
  std::vector<Tensor> results;  ///< lists are flattened, and numbers have rank 0
};

Applied apply_by_name(Builder& builder, std::string_view name, const Call::Given& given);

/// Whether both see the same elements in the same places.
bool is_same_view(const Tensor& a, const Tensor& b);

}  // namespace pumice::ops
