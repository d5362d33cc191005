#pragma once

#include <functional>
#include <string_view>

#include "ir/index.h"

namespace pumice::formats {

using SymbolLookup = std::function<ir::Index(std::string_view name)>;

/// Reads a size as SymPy prints it, with srepr ("Mul(Integer(2), Symbol('s0'))") or infix
/// ("2*s0 + 1"). Throws UnsupportedError for functions that are not integer arithmetic.
ir::Index parse_size(std::string_view text, const SymbolLookup& symbol);

}  // namespace pumice::formats
