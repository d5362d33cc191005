// What the hooks of matmuls and attention have in common.
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "ir/analysis.h"
#include "kernels/kernels.h"

namespace pumice::kernels {
namespace {

/// Whether a condition depends on coordinates alone.
bool is_positional(const ir::Expr& condition) {
  bool positional = true;
  ir::for_each_node(condition, [&](const ir::Expr& node) {
    positional &= node->op != ir::Op::Load && node->op != ir::Op::Result;
  });
  return positional;
}

}  // namespace

void use_float16(codegen::Shader& shader) {
  shader.require_extension("GL_EXT_shader_explicit_arithmetic_types_float16");
}

void use_half_dot(codegen::Shader& shader, bool used) {
  const bool emulated = shader.caps().emulates_half_dot;
  shader.define("HALF_DOT", used ? (emulated ? 2 : 1) : 0);
  if (!used || emulated) return;
  use_float16(shader);
  shader.require_extension("GL_EXT_spirv_intrinsics");
}

void use_matrices(codegen::Shader& shader, const MatrixShape& shape, DType operands) {
  shader.require_extension("GL_KHR_cooperative_matrix");
  shader.require_extension("GL_KHR_memory_scope_semantics");
  if (operands == DType::Float16) use_float16(shader);
  if (operands == DType::BFloat16) shader.require_extension("GL_EXT_bfloat16");
  if (operands == DType::Int8)
    shader.require_extension("GL_EXT_shader_explicit_arithmetic_types_int8");
  shader.define("Operand", fmt::format("{}_t", operands));
  shader.define("MATRIX_M", shape.m);
  shader.define("MATRIX_N", shape.n);
  shader.define("MATRIX_K", shape.k);
}

void use_matrix_elements(codegen::Shader& shader, DType operands) {
  const Capabilities& caps = shader.caps();
  const bool float16 = operands == DType::Float16;
  use_matrices(shader, caps.matrix, operands);
  if (caps.fragments) shader.require_extension("GL_EXT_spirv_intrinsics");
  shader.define("BFLOATS", float16 ? 0 : 1);
  shader.define("FRAGMENTS", caps.fragments ? 1 : 0);
  shader.define("OperandPair", float16 ? "f16vec2" : "bf16vec2");
  // At a subgroup's barrier, lavapipe waits for the whole workgroup.
  shader.define("SUBGROUP_BARRIER",
                caps.lockstep ? "subgroupMemoryBarrierShared" : "subgroupBarrier");
}

std::string pack_elements(codegen::Hook& hook, const std::vector<ir::Expr>& elements, DType dtype) {
  const bool halves = item_size(dtype) == 2;
  std::vector<std::string> words;
  for (std::size_t i = 0; i < 4; ++i) {
    words.push_back(halves ? hook.packed(dtype, std::span(elements).subspan(2 * i, 2))
                           : fmt::format("floatBitsToUint({})", hook.value(elements[i])));
  }
  return fmt::format("uvec4({})", fmt::join(words, ", "));
}

bool are_octets(const std::vector<ir::QuantizedRun>& runs) {
  return !runs.empty() &&
         std::ranges::none_of(runs, [](const ir::QuantizedRun& run) { return run.octets.empty(); });
}

std::string coding_of(const ir::QuantizedRun& run) {
  return fmt::format("ivec3({}, {}, {})", run.coding->low_bits, run.coding->high_bits,
                     static_cast<int>(run.coding->table));
}

std::string octet_of(codegen::Hook& hook, const ir::QuantizedRun& run, int i) {
  const std::array parts{hook.value(run.octets[i].low), hook.value(run.octets[i].high),
                         hook.value(run.scaling.zero_point)};
  return fmt::format("{}, ivec2({}, {}), {}", coding_of(run), parts[0], parts[1], parts[2]);
}

void watch_operands(codegen::Hook& hook, const ir::Value& value,
                    const std::vector<ir::Expr>& elements) {
  if (value.precision()->dtype == DType::Float16) return;
  if (const auto runs = ir::quantized_runs(elements); runs.size() == 1) {
    // No weight of the run is further from zero than this.
    const auto& [scale, zero_point, offset] = runs[0].scaling;
    const ir::Coding& coding = *runs[0].coding;
    const int bits = coding.table == ir::Coding::Table::NonLinear ? 7 : coding.bits();
    const ir::Expr reach = ir::call(ir::fn::abs, {scale}) * (1 << bits);
    return hook.watch_range(offset ? reach + ir::call(ir::fn::abs, {offset}) : reach);
  }
  for (const ir::Expr& element : elements) hook.watch_range(element);
}

bool loads_can_be_held(const ir::Expr& expr, int most) {
  std::set<std::uint64_t> seen;
  int loads = 0;
  // What an index loads is not held, and is taken to be in the cache.
  for (std::vector<ir::Expr> open{expr}; !open.empty();) {
    const ir::Expr node = open.back();
    open.pop_back();
    if (!seen.insert(node->hash).second) continue;
    loads += node->op == ir::Op::Load ? 1 : 0;
    if (node->op == ir::Op::Guard && !is_positional(node->args[0])) return false;
    open.insert(open.end(), node->args.begin(), node->args.end());
  }
  bool plain = loads <= most;
  ir::for_each_node(expr, [&](const ir::Expr& node) {
    plain &= node->op != ir::Op::Check && node->op != ir::Op::Reduce;
    for (const ir::Expr& data : ir::data_in(node->indices))
      ir::for_each_node(data, [&](const ir::Expr& inner) { plain &= inner->op != ir::Op::Result; });
  });
  return plain;
}

void store_run(codegen::Hook& hook, const ir::Value& value, int width, const ir::Index& columns,
               const std::function<ir::Coords(const ir::Index& column)>& coords_of) {
  const ir::Index first = hook.variable("run", ceil_div(columns, width)) * width;
  const int known = columns.multiple_of(4) ? 4 : 1;
  std::vector<codegen::Lane> lanes;
  for (int i = 0; i < width; ++i) {
    const ir::Coords at = coords_of(first + i);
    const ir::Expr sum = hook.named(fmt::format("acc[{}]", i), DType::Float32);
    lanes.push_back({at, ir::at(ir::replace(value.body(), ir::result(DType::Float32), sum), at),
                     i < known ? ir::boolean(true) : ir::less(first + i, columns)});
  }
  hook.store(lanes);
  hook.finish();
}

}  // namespace pumice::kernels
