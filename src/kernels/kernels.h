// One generator for each primitive, and what their hooks have in common. Each generator lies beside
// the GLSL that it fills in.
#pragma once

#include "codegen/hook.h"
#include "kernels/attention_tiles.h"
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
Dispatch linear_recurrence(Shader shader);
Dispatch scatter(Shader shader);
Dispatch matmul(Shader shader, const Tiling& tiling);
Dispatch matvec(Shader shader, const Tiling& tiling);
Dispatch attention(Shader shader, const ChooseAttentionTile& choose);
Dispatch attention_gradient(Shader shader);
Dispatch sort(Shader shader);
Dispatch fourier(Shader shader);
Dispatch suppression(Shader shader);
Dispatch custom(Shader shader);

/// Rows too long for shared memory are sorted in runs, which further dispatches merge. Adds the
/// values that must come before the Sort `id`, and returns them in order.
std::vector<ir::ValueId> split_sort(ir::Graph& graph, ir::ValueId id,
                                    std::span<const ir::Range> symbols);

/// Adds the hook `TYPE name(TYPE a, TYPE b)`.
void define_binary(Shader& shader, std::string_view name, const ir::Function& function,
                   DType dtype);

/// The workgroup size to use when nothing speaks for another.
inline int default_threads(const Capabilities& caps) { return std::min(caps.invocations, 128); }

void use_float16(codegen::Shader& shader);
/// Defines HALF_DOT for half_dot.glsl.
void use_half_dot(codegen::Shader& shader, bool used);

/// Enables cooperative matrices, and defines their Operand type and MATRIX_M, MATRIX_N and
/// MATRIX_K.
void use_matrices(codegen::Shader& shader, const MatrixShape& shape, DType operands);

/// The same for the device's own shape, with all that matrix_elements.glsl needs.
void use_matrix_elements(codegen::Shader& shader, DType operands);

/// A uvec4 with 16 bytes of elements, rounded to the float type `dtype`.
std::string pack_elements(codegen::Hook& hook, const std::vector<ir::Expr>& elements, DType dtype);

/// Whether nibbles.glsl can decode them all.
bool are_octets(const std::vector<ir::QuantizedRun>& runs);
/// The first argument of its functions, and the first three for the i-th octet of a run.
std::string coding_of(const ir::QuantizedRun& run);
std::string octet_of(codegen::Hook& hook, const ir::QuantizedRun& run, int i);

/// Before `elements` of a multiplicand of `value` are rounded to float16: has the call fail if that
/// overflows, unless the model itself rounds them.
void watch_operands(codegen::Hook& hook, const ir::Value& value,
                    const std::vector<ir::Expr>& elements);

/// Whether an expression has at most `most` loads, apart from those in its indices, and none that
/// depends on the accumulators.
bool loads_can_be_held(const ir::Expr& expr, int most = 4);

/// Whether an epilogue's loads are worth the code and the registers that it takes to hold them.
inline bool may_load_early(const Shader& shader) {
  return !shader.caps().compiles_slowly && shader.allowance().refusals == 0;
}

/// Ends a hook with the arguments `int run` and `acc`: stores the epilogue of `value` for the
/// run-th `width` neighbouring columns, of which the first is known to be below `columns`.
void store_run(codegen::Hook& hook, const ir::Value& value, int width, const ir::Index& columns,
               const std::function<ir::Coords(const ir::Index& column)>& coords_of);

}  // namespace pumice::kernels
