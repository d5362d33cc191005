#pragma once

#include "ops/registry.h"

namespace pumice::lower {

/// Applies an operator that was traced under torch.autocast. The graph does not show the casts,
/// only the `dtype` of the first result, which is a float.
ops::Item apply_with_autocast(ops::Builder& builder, const std::string& target,
                              const ops::Form& form, ops::Given given, DType dtype);

}  // namespace pumice::lower
