// What mixtures of experts count and multiply with. No size depends on the offsets, which stay on
// the GPU.
#include <algorithm>
#include <bit>

#include "builder/formulas.h"
#include "ir/analysis.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// Cuts groups of rows into blocks of one height, so that they are the batch of a matmul. The last
/// block of each group is padded, and some blocks stay empty.
class Blocks {
 public:
  /// `ends` has the row after each group. The height is a power of two up to `tallest`.
  Blocks(const Tensor& ends, Index rows, int64_t tallest)
      : builder_(ends.builder()), rows_(std::move(rows)), groups_(ends.size(0)) {
    builder_.prefer_fixed(groups_);
    const int64_t usual = ir::typical(rows_) / std::max<int64_t>(ir::typical(groups_), 1);
    height = std::min(
        static_cast<int64_t>(std::bit_floor<std::uint64_t>(std::max<int64_t>(usual, 1))), tallest);
    size = height == 1 ? rows_ : rows_ / height + groups_;
    ends_ = builder_.map(ends.sizes(), DType::Int32, [&](const Coords& at) {
      const Expr end = ends.at(at);
      const Expr valid =
          builder_.checked((before(ends, at[0]) <= end) & (end <= from_index(rows_)),
                           "the offsets must rise from 0 to at most the size that they divide");
      return where(valid, end, number_like(0, end));
    });
    const Tensor counts = builder_.map(ends.sizes(), DType::Int32, [&](const Coords& at) {
      return (ends_.at(at) - before(ends_, at[0]) + static_cast<double>(height - 1)) /
             static_cast<double>(height);
    });
    block_ends_ = builder_.scan(counts, 0, fn::add, constant(0, DType::Int32));
    groups_of_blocks_ = groups_of(block_ends_, size);
    first_rows_ = builder_.map({size}, DType::Int32, [&](const Coords& at) {
      return before(ends_, group(at[0])) +
             (from_index(at[0]) - before(block_ends_, group(at[0]))) * static_cast<double>(height);
    });
    builder_.graph()[first_rows_.storage_value()].pinned = true;
  }

  Index group(const Index& block) const {
    return ir::to_index(groups_of_blocks_.at({block}), groups_);
  }
  Expr is_used(const Index& block) const {
    return groups_of_blocks_.at({block}) < from_index(groups_);
  }

  /// `valid` is false for the padding.
  CheckedIndex row(const Index& block, const Index& within) const {
    const Expr position = first_rows_.at({block}) + from_index(within);
    return {ir::to_index(position, rows_), position < ends_.at({group(block)})};
  }

  /// The rows of a tensor of blocks, in their order. Those after the last group are zeros.
  Tensor joined_rows(const Tensor& blocks) const {
    const Tensor owners = groups_of(ends_, rows_);
    return builder_.map({rows_, blocks.size(2)}, blocks.dtype(), [&](const Coords& at) {
      const Index owner = ir::to_index(owners.at({at[0]}), groups_);
      const Expr place = before(block_ends_, owner) * static_cast<double>(height) +
                         from_index(at[0]) - before(ends_, owner);
      const Index padded = height == 1 ? at[0] : ir::to_index(place, size * height);
      return where(owners.at({at[0]}) < from_index(groups_),
                   blocks.at({padded / height, padded % height, at[1]}),
                   constant(0, blocks.dtype()));
    });
  }

  int64_t height;
  Index size;

 private:
  static Expr before(const Tensor& ends, const Index& group) {
    return guard(ir::less(0, group), ends.at({max(group - 1, 0)}), constant(0, DType::Int32));
  }

  /// For each position, how many of the ends are at or before it.
  Tensor groups_of(const Tensor& ends, const Index& positions) const {
    Tensor found = builder_.map({positions}, DType::Int32, [&](const Coords& at) {
      return builder_.sum({groups_}, DType::Int32,
                          [&](const Coords& group) { return ends.at(group) <= from_index(at[0]); });
    });
    builder_.graph()[found.storage_value()].pinned = true;
    return found;
  }

  Builder& builder_;
  Index rows_;
  Index groups_;
  Tensor ends_;
  Tensor block_ends_;
  Tensor groups_of_blocks_;
  Tensor first_rows_;
};

/// Each group of the rows of `a` times its own matrix.
Tensor by_rows(const Tensor& a, const Tensor& matrices, const Tensor& ends) {
  constexpr int64_t kTallest = 128;
  require_sizes(matrices, {ends.size(0), a.size(1), matrices.size(2)}, "the matrices");
  const Blocks blocks(ends, a.size(0), kTallest);
  return blocks.joined_rows(
      a.builder().matmul({blocks.size, blocks.height, matrices.size(2)}, a.dtype(), {a.size(1)},
                         [&](const Coords& at, const Coords& k) {
                           return std::pair(a.at({blocks.row(at[0], at[1]).position, k[0]}),
                                            matrices.at({blocks.group(at[0]), k[0], at[2]}));
                         }));
}

/// A product for each group of K, as the gradient of the experts' weights is.
Tensor by_depth(const Tensor& a, const Tensor& b, const Tensor& ends) {
  constexpr int64_t kDeepest = 1 << 12;
  Builder& builder = a.builder();
  builder.require_equal(a.size(1), b.size(0), "inner sizes");
  const Blocks blocks(ends, a.size(1), kDeepest);
  const DType wide = compute_type(a.dtype());
  const Tensor parts =
      builder.matmul({blocks.size, a.size(0), b.size(1)}, wide, {blocks.height},
                     [&](const Coords& at, const Coords& k) {
                       const auto [row, valid] = blocks.row(at[0], k[0]);
                       return std::pair(guard(valid, a.at({at[1], row}), constant(0, wide)),
                                        guard(valid, b.at({row, at[2]}), constant(0, wide)));
                     });
  const auto write = [&](const Coords& at) {
    return Write{replaced(at, 0, blocks.group(at[0])), parts.at(at), blocks.is_used(at[0])};
  };
  return convert(builder.scatter(zeros(builder, replaced(parts.sizes(), 0, ends.size(0)), wide),
                                 parts.sizes(), write, &fn::add),
                 a.dtype());
}

Tensor grouped_matmul(const Call& c, const Tensor& a, const Tensor& b) {
  require_rank(a, 2, 3, "the left operand");
  require_rank(b, 2, 3, "the right operand");
  if (!is_float(a.dtype()) || a.dtype() != b.dtype() ||
      c.dtype("out_dtype", a.dtype()) != a.dtype())
    fail("the operands and the result must have one float type");
  const bool is_batched = a.rank() == 3 && b.rank() == 3;
  if (is_batched == c.has("offs"))
    fail("offsets must be given if and only if an operand is a matrix");
  if (is_batched) return apply_builtin("aten.bmm.default", {a, b});
  const Tensor ends = c.tensor("offs");
  require_rank(ends, 1, 1, "the offsets");
  if (ends.dtype() != DType::Int32) fail("the offsets must be int32, not {}", ends.dtype());
  if (a.rank() == 3) return transpose(by_rows(transpose(b, 0, 1), transpose(a, 1, 2), ends), 0, 1);
  return b.rank() == 3 ? by_rows(a, b, ends) : by_depth(a, b, ends);
}

/// Each row times the matrices of the experts that it has chosen. It may differ for each of them.
Tensor expert_linear(const Call& c) {
  Builder& builder = c.builder();
  const Tensor x = c.tensor("input");
  const Tensor weight = c.tensor("weight");
  const Tensor experts = c.tensor("experts");
  require_rank(weight, 3, 3, "the weight");
  require_rank(experts, 2, 2, "the experts");
  if (compute_type(x.dtype()) != DType::Float32 || x.dtype() != weight.dtype())
    fail("the input and the weight must have one float type, of at most 32 bits");
  const Tensor rows = expand(x, joined(experts.sizes(), {weight.size(2)}));
  const Shape sizes = joined(experts.sizes(), {weight.size(1)});
  const Coords at = axes_of(sizes);
  const Index k = builder.graph().new_var(weight.size(2));
  if (k.is(0)) unsupported("an expert must have several inputs");
  const Index expert = ir::to_index(experts.at({at[0], at[1]}), weight.size(0));
  return builder.add({.primitive = ir::Matmul{.a = rows.at({at[0], at[1], k}),
                                              .b = weight.at({expert, at[2], k}),
                                              .epilogue = ir::result(x.dtype()),
                                              .k = k,
                                              .columns = {2}},
                      .dtype = x.dtype(),
                      .sizes = sizes});
}

Tensor histc(const Call& c) {
  Builder& builder = c.builder();
  const Tensor x = flattened(c.self());
  const Index bins = c.size("bins");
  builder.require_le(1, bins, "there must be at least one bin");
  if (x.dtype() == DType::Bool) fail("the input must hold numbers");
  // Integers find their bins exactly, as on CUDA.
  const DType dtype = is_float(x.dtype()) ? compute_type(x.dtype()) : DType::Int64;
  const auto extreme = [&](const char* name, Expr (Fiber::*of_data)() const) {
    return x.numel().is(0) || c.real("min") != c.real("max")
               ? constant(c.real(name), dtype)
               : cast(reduce(x, {0}, false, x.dtype(), of_data).at({}), dtype);
  };
  if (!(c.real("min") <= c.real("max")) || std::isinf(c.real("max") - c.real("min")))
    fail("min and max must be finite and in order");
  const Expr least = extreme("min", &Fiber::min);
  const Expr most = extreme("max", &Fiber::max);
  const Expr margin = cast(equal(least, most), dtype);
  const Expr low = least - margin;
  const Expr span = most + margin - low;
  const auto write = [&](const Coords& at) {
    const Expr value = cast(x.at(at), dtype);
    const Expr scaled = (value - low) * from_index(bins, dtype);
    const Expr finite = builder.checked(~(is_nan(span) | is_infinite(span)),
                                        "the range of the input is not finite");
    return Write{
        {ir::to_index(is_float(dtype) ? call(libm::div, {scaled, span}) : scaled / span, bins)},
        constant(1, DType::Int32),
        finite & (value >= low) & (value <= most + margin)};
  };
  return convert(builder.scatter(zeros(builder, {bins}, DType::Int32), x.sizes(), write, &fn::add),
                 x.dtype());
}

}  // namespace

void define_experts(Registry& r) {
  r.def("histc(self, bins=100, min=0, max=0)", histc);
  r.def("_grouped_mm(self, mat2, offs=None, bias=None, out_dtype=None)",
        [](const Call& c) { return grouped_matmul(c, c.self(), c.tensor("mat2")); });
  r.def(":pumice.expert_linear.default(input, weight, experts)", expert_linear);
  // What transformers traces in its place, but for bfloat16.
  r.def(":transformers.grouped_mm_fallback.default(input, weight, offs)",
        [](const Call& c) { return grouped_matmul(c, c.self(), c.tensor("weight")); });
}

}  // namespace pumice::ops
