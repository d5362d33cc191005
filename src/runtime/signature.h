#pragma once

#include <pumice/pumice.h>

#include <optional>
#include <span>
#include <vector>

#include "ops/lower.h"

namespace pumice::runtime {

/// The values of a model's symbols, by id.
using Symbols = std::vector<std::int64_t>;

/// What a caller passes for one input.
struct Given {
  DType dtype;
  std::span<const std::int64_t> sizes;
  std::optional<std::int64_t> number;  ///< its value, for an input that is an integer
};

/// Checks the inputs of a call against the model, and finds the symbols from their sizes.
Symbols bind_symbols(const ops::Lowered& model, std::span<const Given> inputs);

/// Throws for the first requirement that does not hold.
void check_requirements(std::span<const ir::Requirement> requirements, const Symbols& symbols);

/// Small values of the symbols that the model accepts.
Symbols example_symbols(const ops::Lowered& model);

/// The range of each symbol that shares a plan with these values.
std::vector<ir::Range> size_class(const ops::Lowered& model, const Symbols& symbols);

/// "from 1 to 8"
std::string describe_range(const ir::Range& range);

Sizes evaluate(const ir::Shape& sizes, const Symbols& symbols);

}  // namespace pumice::runtime
