// One generator for each primitive, and what their hooks have in common. Each generator lies beside
// the GLSL that it fills in.
#pragma once

#include "codegen/hook.h"
#include "kernels/tiling.h"

namespace pumice::kernels {

using codegen::Dispatch;
using codegen::Hook;
using codegen::Shader;
using ir::Expr;
using ir::Index;

/// Whether a Map's reductions are long enough to be worth several threads per row.
bool needs_threads_per_row(const Shader& shader);

Dispatch map(Shader shader);
Dispatch reduce(Shader shader);
Dispatch scan(Shader shader);
Dispatch scatter(Shader shader);
Dispatch matmul(Shader shader, const Tiling& tiling);
Dispatch matvec(Shader shader, const Tiling& tiling);
Dispatch attention(Shader shader);
Dispatch sort(Shader shader);
Dispatch custom(Shader shader);

/// Rows too long for shared memory are sorted in runs, which further dispatches merge. Adds the
/// Sorts that must come before the Sort `id`, and returns them in order.
std::vector<ir::ValueId> split_sort(ir::Graph& graph, ir::ValueId id,
                                    std::span<const ir::Range> symbols);

/// Adds the hook `TYPE name(TYPE a, TYPE b)`.
void define_binary(Shader& shader, std::string_view name, const ir::Function& function,
                   DType dtype);

/// The workgroup size to use when nothing speaks for another.
inline int default_threads(const Capabilities& caps) { return std::min(caps.invocations, 128); }

void use_float16(codegen::Shader& shader);

/// Enables cooperative matrices and defines MATRIX_M, MATRIX_N and MATRIX_K.
void use_matrices(codegen::Shader& shader, const MatrixShape& shape);

/// A uvec4 with four floats, or with eight rounded to float16.
std::string pack_elements(codegen::Hook& hook, const std::vector<ir::Expr>& elements);

/// Before `elements` of a multiplicand of `value` are rounded to float16: has the call fail if that
/// overflows, unless the model itself rounds them.
void watch_operands(codegen::Hook& hook, const ir::Value& value,
                    const std::vector<ir::Expr>& elements);

/// Whether an epilogue's loads are few, and can be made before the accumulators are known.
bool loads_can_be_held(const ir::Expr& epilogue);

/// Ends a hook with the arguments `int quad` and `vec4 acc`: stores the epilogue of `value` for
/// four neighbouring columns, of which the first is known to be below `columns`.
void store_quad(codegen::Hook& hook, const ir::Value& value, const ir::Index& columns,
                const std::function<ir::Coords(const ir::Index& column)>& coords_of);

}  // namespace pumice::kernels
