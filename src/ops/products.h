#pragma once

#include "ops/builder.h"

namespace pumice::ops {

/// torch.matmul.
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace pumice::ops
