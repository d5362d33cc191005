#pragma once

#include <pumice/pumice.h>

#include <optional>
#include <span>
#include <vector>

#include "base/strides.h"
#include "ir/lowered.h"

namespace pumice::compile {

/// The values of a model's symbols, by id.
using Symbols = std::vector<std::int64_t>;

/// What a caller passes for one input.
struct Given {
  DType dtype;
  std::span<const std::int64_t> sizes;
  std::optional<std::int64_t> number;  ///< its value, for an input that is an integer
};

/// Checks the inputs of a call against the model and those of its guards that read no strides, and
/// finds the symbols from their sizes.
Symbols bind_symbols(const ir::Lowered& model, std::span<const Given> inputs);

bool reads_strides(const ir::Lowered& model);
/// Throws if the model would give another result for tensors with these strides than for their
/// copies. Where there are none, the inputs are row-major.
void check_strides(const ir::Lowered& model, std::span<const Given> inputs,
                   std::span<const HostStrides> strides);

/// Throws unless two inputs may have memory in common. With `same`, they are the same elements.
void check_overlap(const ir::Lowered& model, int first, int second, bool same);

/// Throws for the first requirement that does not hold.
void check_requirements(std::span<const ir::Requirement> requirements, const Symbols& symbols);

/// Small values of the symbols that the model accepts.
Symbols example_symbols(const ir::Lowered& model);

/// The range of each symbol that shares a plan with these values.
std::vector<ir::Range> size_class(const ir::Lowered& model, const Symbols& symbols);

/// "from 1 to 8"
std::string describe_range(const ir::Range& range);

Sizes evaluate(const ir::Shape& sizes, const Symbols& symbols);

}  // namespace pumice::compile
