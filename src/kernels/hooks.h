// What the hooks of products and attention have in common.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/hook.h"

namespace pumice::kernels {

void use_float16(codegen::Shader& shader);

/// Enables cooperative matrices and defines MATRIX_M, MATRIX_N and MATRIX_K.
void use_matrices(codegen::Shader& shader, const MatrixShape& shape);

/// A uvec4 with four floats, or with eight rounded to float16.
std::string pack_elements(codegen::Hook& hook, const std::vector<ir::Expr>& elements);

/// Before `elements` of a multiplicand of `value` are rounded to float16: has the call fail if that
/// overflows, unless the model itself rounds them.
void watch_operands(codegen::Hook& hook, const ir::Value& value,
                    const std::vector<ir::Expr>& elements);

/// Whether an epilogue's loads are few, and can be made before the sums are known.
bool loads_can_be_held(const ir::Expr& epilogue);

/// Ends a hook with the arguments `int quad` and `vec4 sums`: stores the epilogue of `value` for
/// four neighbouring columns, of which the first is known to be below `columns`.
void store_quad(codegen::Hook& hook, const ir::Value& value, const ir::Index& columns,
                const std::function<ir::Coords(const ir::Index& column)>& coords_of);

}  // namespace pumice::kernels
