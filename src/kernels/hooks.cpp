// What the hooks of matmuls and attention have in common.
#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/kernels.h"

namespace pumice::kernels {

void use_float16(codegen::Shader& shader) {
  shader.require_extension("GL_EXT_shader_explicit_arithmetic_types_float16");
}

void use_matrices(codegen::Shader& shader, const MatrixShape& shape) {
  shader.require_extension("GL_KHR_cooperative_matrix");
  shader.require_extension("GL_KHR_memory_scope_semantics");
  use_float16(shader);
  shader.define("MATRIX_M", shape.m);
  shader.define("MATRIX_N", shape.n);
  shader.define("MATRIX_K", shape.k);
}

std::string pack_elements(codegen::Hook& hook, const std::vector<ir::Expr>& elements) {
  const bool halves = elements.size() == 8;
  std::vector<std::string> words;
  for (std::size_t i = 0; i < 4; ++i) {
    words.push_back(halves ? hook.packed(DType::Float16, std::span(elements).subspan(2 * i, 2))
                           : fmt::format("floatBitsToUint({})", hook.value(elements[i])));
  }
  return fmt::format("uvec4({})", fmt::join(words, ", "));
}

void watch_operands(codegen::Hook& hook, const ir::Value& value,
                    const std::vector<ir::Expr>& elements) {
  if (value.precision()->dtype == DType::Float16) return;
  if (const auto run = ir::as_quantized_run(elements)) {
    // No weight of the run is further from zero than this.
    return hook.watch_range(run->scale * (1 << run->bits));
  }
  for (const ir::Expr& element : elements) hook.watch_range(element);
}

bool loads_can_be_held(const ir::Expr& epilogue) {
  constexpr int kMostLoads = 4;
  int loads = 0;
  bool plain = true;
  ir::for_each_node(epilogue, [&](const ir::Expr& node) {
    loads += node->op == ir::Op::Load ? 1 : 0;
    plain &= node->op != ir::Op::Check && node->op != ir::Op::Reduce &&
             std::ranges::none_of(node->indices, &ir::Index::has_data) &&
             (node->op != ir::Op::Guard || node->args[0]->op == ir::Op::Negative);
  });
  return plain && loads <= kMostLoads;
}

void store_quad(codegen::Hook& hook, const ir::Value& value, const ir::Index& columns,
                const std::function<ir::Coords(const ir::Index& column)>& coords_of) {
  const ir::Index first = hook.variable("quad", ceil_div(columns, 4)) * 4;
  std::vector<codegen::Lane> lanes;
  for (int i = 0; i < 4; ++i) {
    const ir::Coords at = coords_of(first + i);
    const ir::Expr sum = hook.named(fmt::format("acc[{}]", i), DType::Float32);
    lanes.push_back({at, ir::at(ir::replace(value.body(), ir::result(DType::Float32), sum), at),
                     i == 0 ? ir::boolean(true) : ir::less(first + i, columns)});
  }
  hook.store(lanes);
  hook.finish();
}

}  // namespace pumice::kernels
