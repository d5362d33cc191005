#include "kernels/gemm.h"

#include <algorithm>
#include <cmath>

#include "ir/analysis.h"

namespace pumice::kernels {

using ir::Expr;
using ir::Index;

Gemm::Gemm(const ir::Graph& graph, ir::ValueId id)
    : graph_(graph),
      value_(graph[id]),
      op_(*value_.as<ir::Matmul>()),
      operands_{op_.a, op_.b},
      k_(extent_of(op_.k)) {
  for (const int axis : value_.layout.order) {
    const auto among = [&](const std::vector<int>& axes) {
      return std::ranges::count(axes, axis) != 0;
    };
    (among(op_.rows) ? line_axes_[0] : (among(op_.columns) ? line_axes_[1] : batch_axes_))
        .push_back(axis);
  }
  const auto extent = [&](const std::vector<int>& axes) {
    return ir::product(ir::pick(value_.sizes, axes));
  };
  lines_ = {extent(line_axes_[0]), extent(line_axes_[1])};
  batch_ = extent(batch_axes_);
  // Kernels store neighbouring columns together, so those should be what adjoins in memory.
  const auto& order = value_.layout.order;
  const auto inner = std::find_if(order.rbegin(), order.rend(),
                                  [&](int axis) { return !value_.sizes[axis].is(1); });
  if (!value_.layout.is_texture() && inner != order.rend() &&
      std::ranges::count(op_.rows, *inner) != 0)
    transpose();
}

void Gemm::transpose() {
  std::swap(operands_[0], operands_[1]);
  std::swap(line_axes_[0], line_axes_[1]);
  std::swap(lines_[0], lines_[1]);
}

ir::Coords Gemm::coords(const Index& batch, const Index& row, const Index& column) const {
  ir::Coords coords(value_.rank());
  ir::spread(batch, value_.sizes, batch_axes_, coords);
  ir::spread(row, value_.sizes, line_axes_[0], coords);
  ir::spread(column, value_.sizes, line_axes_[1], coords);
  return coords;
}

Expr Gemm::operand(int side, const Index& batch, const Index& line, const Index& k) const {
  const ir::Coords at = side == 0 ? coords(batch, line, 0) : coords(batch, 0, line);
  return ir::bind(ir::at(side == 2 ? op_.paired_b : operands_.at(side), at), op_.k, k);
}

bool Gemm::along_k(int side) const {
  // Neighbouring threads are a whole pack apart along K, but only one step across lines.
  constexpr int64_t kNear = 4;
  const Index line = Index::var(graph_.next_var, lines_.at(side));
  const auto load = ir::dominant_load(graph_, operand(side, 0, line, op_.k));
  return !load || line.is(0) || loads_vectors(side) ||
         std::abs(ir::step_of(graph_.address(*load), line)) > kNear;
}

bool Gemm::loads_vectors(int side) const {
  if (ir::quantized_bits(operands_.at(side)) != 0) return true;
  const Index k = Index::var(graph_.next_var + 1, ceil_div(k_, 4)) * 4;
  const auto load =
      ir::dominant_load(graph_, operand(side, Index::var(graph_.next_var + 2, batch_),
                                        Index::var(graph_.next_var, lines_.at(side)), k));
  if (!load) return true;
  const Expr first = *ir::dominant_load(graph_, operands_.at(side));
  return ir::step_of(graph_.address(first), op_.k) == 1 && graph_.address(*load).multiple_of(4);
}

bool Gemm::loads_vectors_across(int side) const {
  constexpr int kPack = 8;
  if (loads_vectors(side) || !lines_.at(side).multiple_of(kPack)) return false;
  const Index first = Index::var(graph_.next_var, lines_.at(side) / kPack) * kPack;
  const auto address = [&](int i) {
    const Expr element = operand(side, Index::var(graph_.next_var + 2, batch_), first + i, op_.k);
    const auto load = ir::dominant_load(graph_, element);
    return load && !graph_[(*load)->value].layout.is_texture() ? graph_.address(*load) : 0;
  };
  return address(0).multiple_of(4) && address(kPack - 1) == address(0) + (kPack - 1);
}

Problem Gemm::problem(std::span<const ir::Range> symbols, const Capabilities& caps) const {
  const auto bound = [&](const Index& size) {
    return std::max<int64_t>(ir::upper_bound(size, symbols), 1);
  };
  const auto is_plain = [&](int side) {
    const Expr& load = operands_.at(side);
    return load->op == ir::Op::Load && item_size(graph_[load->value].stored) == 2 &&
           !graph_[load->value].layout.is_texture() && loads_vectors(side);
  };
  // Quantized weights have no precision of their own.
  const int quantized_bits =
      std::max(ir::quantized_bits(operands_[0]), ir::quantized_bits(operands_[1]));
  const auto may_be = [&](DType half) {
    const auto exact = std::ranges::count_if(
        operands_, [&](const Expr& operand) { return ir::holds_exactly(graph_, operand, half); });
    return op_.precision.least() == half || exact >= (quantized_bits != 0 ? 1 : 2);
  };
  // float16 holds every int8, and int32 the sum of this many products.
  constexpr int64_t kDeepest = 1 << 17;
  const bool bytes =
      !op_.paired_b && as_int8(graph_, operands_[0]) && as_int8(graph_, operands_[1]);
  const bool integer = bytes && bound(k_) < kDeepest &&
                       (caps.integer_dot != IntegerDot::None || caps.integer_matrix.m != 0);
  DType dtype = DType::Float32;
  if (integer)
    dtype = DType::Int8;
  else if (bytes || may_be(DType::Float16))
    dtype = DType::Float16;
  else if (may_be(DType::BFloat16) && (caps.bfloat16_matrix || caps.emulates_fragments))
    dtype = DType::BFloat16;
  bool residual = false;
  ir::for_each_node(value_.body(), [&](const Expr& node) {
    residual |=
        node->op == ir::Op::Load && bound(graph_[node->value].numel()) >= bound(value_.numel());
  });
  return {.batch = bound(batch_),
          .m = bound(lines_[0]),
          .n = bound(lines_[1]),
          .k = bound(k_),
          .dtype = dtype,
          .plain_a = is_plain(0),
          .plain_b = is_plain(1),
          .vector_a = loads_vectors(0),
          .vector_b = loads_vectors(1),
          .across_a = !integer && loads_vectors_across(0),
          .across_b = !integer && loads_vectors_across(1),
          .to_texture = value_.layout.is_texture(),
          .residual = residual,
          .quantized_bits = quantized_bits,
          .narrowed = op_.precision.narrowed == DType::Float16,
          .fixed_k = k_.is_constant(),
          .prologue = op_.a->has_reduction,
          .paired = static_cast<bool>(op_.paired_b)};
}

std::optional<Int8Parts> as_int8(const ir::Graph& graph, const Expr& operand) {
  const Expr zero = ir::constant(0, DType::Int32);
  if (operand->op == ir::Op::Load && graph[operand->value].stored == DType::Int8)
    return Int8Parts{operand, zero};
  if (operand->op == ir::Op::Cast && (is_float(operand->target) || operand->target == DType::Int32))
    return as_int8(graph, operand->args[0]);
  if (operand->op == ir::Op::Constant) {
    const double value =
        is_float(operand->dtype) ? operand->real : static_cast<double>(operand->integer);
    if (value != std::clamp(std::floor(value), -128.0, 127.0)) return {};
    return Int8Parts{zero, ir::constant(value, DType::Int32)};
  }
  if (operand->op != ir::Op::Guard) return {};
  const auto yes = as_int8(graph, operand->args[1]);
  const auto no = as_int8(graph, operand->args[2]);
  if (!yes || !no) return {};
  const auto choose = [&](const Expr& a, const Expr& b) {
    return a.same(b) ? a : guard(operand->args[0], a, b);
  };
  return Int8Parts{choose(yes->loaded, no->loaded), choose(yes->filled, no->filled)};
}

Expr padded_operand(int side, const Index& k, const Index& end,
                    const std::function<Expr(const Index&)>& element) {
  const Expr inside = element(k);
  if (ir::provably_lt(k, end)) return inside;
  // A guard would hide that neighbours are decoded together, and the zeros of A are enough.
  constexpr int kBlock = ir::QuantizedMatrix::kRowAlignment;
  if (side == 1 && end.multiple_of(kBlock) && ir::quantized_bits(inside) != 0)
    return element(min(k / kBlock, end / kBlock - 1) * kBlock + k % kBlock);
  return guard(ir::less(k, end), inside, ir::real(0));
}

ir::ValueId split_k(ir::Graph& graph, ir::ValueId id, const Tiling& tiling) {
  ir::Value parts = graph[id];
  const ir::Coords axes = ir::axes_of(parts.sizes);
  ir::Matmul& matmul = *parts.as<ir::Matmul>();
  const Index var = matmul.k;
  const Index whole = extent_of(var);
  const Index share = ceil_div(whole, tiling.splits * tiling.k) * tiling.k;
  const Index k =
      Index::var(parts.rank(), tiling.splits) * share + (matmul.k = graph.new_var(share));
  for (const int side : {0, 1}) {
    Expr& operand = matmul.operand(side);
    operand =
        padded_operand(side, k, whole, [&](const Index& at) { return ir::bind(operand, var, at); });
  }
  parts.layout = {.order = parts.layout.order};
  parts.layout.order.insert(parts.layout.order.begin(), parts.rank());
  parts.sizes.emplace_back(tiling.splits);
  parts.dtype = DType::Float32;
  parts.set_body(ir::result(DType::Float32));
  parts.pinned = false;
  parts.overwrites.reset();
  const ir::ValueId parts_id = graph.add(std::move(parts));

  ir::Coords coords = axes;
  coords.push_back(graph.new_var(tiling.splits));
  const Expr sum = ir::reduce(ir::fn::add, coords.back(),
                              ir::load(parts_id, DType::Float32, coords), ir::real(0));
  ir::Value& merge = graph[id];
  merge.primitive = ir::Map{ir::replace(merge.body(), ir::result(DType::Float32), sum)};
  merge.origin += " (split-K merge)";
  return parts_id;
}

}  // namespace pumice::kernels
