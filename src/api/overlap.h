// A program works on copies of its inputs, so one cannot see what is written to another.
#pragma once

#include <pumice/tensor.h>

#include "ops/lower.h"

namespace pumice::api {

/// Throws if inputs have memory in common where that would change PyTorch's result.
void check_overlaps(const ops::Lowered& model, const std::vector<Array>& inputs);
void check_overlaps(const ops::Lowered& model, const std::vector<Tensor>& inputs);

}  // namespace pumice::api
