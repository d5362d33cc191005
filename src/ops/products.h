#pragma once

#include "ops/builder.h"

namespace pumice::ops {

/// torch.matmul.
Tensor matmul(const Tensor& a, const Tensor& b);
/// torch.einsum.
Tensor einsum(std::string equation, const std::vector<Tensor>& operands);

}  // namespace pumice::ops
