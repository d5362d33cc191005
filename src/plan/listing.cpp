// Plans as text.
#include <fmt/ranges.h>

#include "plan/plan.h"

namespace pumice::plan {
namespace {

/// Empty if the driver tells nothing.
std::string describe(const ShaderStats& stats) {
  if (stats.registers == 0 && stats.spills == 0) return "";
  return fmt::format("{:3} registers, {} spills{}  ", stats.registers, stats.spills,
                     stats.waves != 0 ? fmt::format(", {:2} waves", stats.waves) : "");
}

std::string shape_if(bool is_used, const MatrixShape& shape) {
  return is_used ? fmt::format("{} {} {}", shape.m, shape.n, shape.k) : "";
}

template <typename Tile>
std::vector<int> numbers_of(Tile tile) {
  return std::apply([](auto... field) { return std::vector{static_cast<int>(field)...}; },
                    tile.fields());
}

}  // namespace

std::string label_of(const Step& step) {
  return step.loop < 0 ? step.dispatch.label
                       : fmt::format("{}, {} times", step.dispatch.label, step.rounds);
}

std::string to_string(const Plan& plan) {
  std::string text;
  for (int i = 0; i < count(plan.steps); ++i) {
    const Step& step = plan.steps[i];
    text += fmt::format("{:4} {} {:<72} {}{}\n", i, step.barrier || i == 0 ? ' ' : '|',
                        label_of(step), describe(step.stats), step.origin);
  }
  return text;
}

std::string list_tiles(const Plan& plan, const Capabilities& caps) {
  std::string text;
  for (const Step& step : plan.steps) {
    if (const auto* tiling = std::get_if<kernels::Tiling>(&step.tile)) {
      const kernels::Problem& problem = step.problem.value();
      const bool dots = problem.is_integer() ? caps.integer_dot == IntegerDot::Mixed
                                             : caps.half_dot && problem.dtype == DType::Float16;
      text += fmt::format(
          "tile matmul {:d} {} {} {} {}\n", dots, static_cast<int>(problem.dtype),
          problem.quantized_bits, fmt::join(numbers_of(*tiling), " "),
          shape_if(tiling->kernel == kernels::Tiling::Kernel::Khr, matrix_for(problem, caps)));
    } else if (const auto* tile = std::get_if<kernels::AttentionTile>(&step.tile)) {
      text += fmt::format(
          "tile attention {:d} {} {}\n", caps.half_dot, fmt::join(numbers_of(*tile), " "),
          shape_if(tile->kernel == kernels::AttentionTile::Kernel::Matrices, caps.matrix));
    }
  }
  return text;
}

}  // namespace pumice::plan
