// Each family of operators lives in the file of its name.
#pragma once

#include "builder/common.h"
#include "ops/registry.h"

namespace pumice::ops {

// clang-format off
#define PUMICE_FAMILIES(X) \
  X(activation_gradients) X(activations) X(arithmetic) X(attention) X(attention_gradients) X(bits) X(boxes) \
  X(convolutions) X(copies) X(ctc) X(deformable) X(distributions) X(einsum) X(elementary) X(embeddings) \
  X(executorch) X(experts) X(factories) X(fourier) X(grids) X(indexing) X(linalg) X(logic) X(losses) X(masks) \
  X(matmuls) X(norm_gradients) X(normalizations) X(optimizers) X(padding) X(patches) X(pooling) \
  X(quantization) X(random) X(rearrangements) X(recurrent) X(recurrent_training) X(reductions) X(scans) X(scatters) \
  X(searching) X(sizes) X(slices) X(sorting) X(special) X(spectrograms) X(statistics) X(strides) X(upsampling) X(views) \
  /* These add to the others. */ X(complex_arithmetic) X(complex_rules)
// clang-format on

#define PUMICE_DECLARE(family) void define_##family(Registry& r);
PUMICE_FAMILIES(PUMICE_DECLARE)
#undef PUMICE_DECLARE

// What other families build on.

/// torch.matmul.
Tensor matmul(const Tensor& a, const Tensor& b);
/// torch.einsum.
Tensor einsum(std::string equation, const std::vector<Tensor>& operands);

/// Which of a transform's results are wanted.
enum class Spectrum : std::uint8_t { Whole, FirstHalf, RealParts };
/// The FFT of `x` along an axis, times `scale`. `x` is cut or padded to `length`. For RealParts it
/// is the first half of a Hermitian signal.
Tensor fourier(const Tensor& x, int axis, const Index& length, bool forward, Spectrum spectrum,
               const Expr& scale);

/// Indices into `x`, with each mask replaced by the coordinates of what it selects.
std::vector<std::optional<Tensor>> without_masks(const Tensor& x,
                                                 const std::vector<std::optional<Tensor>>& indices);

/// The sum of a tensor of counts.
Index total_of(const Tensor& counts);
/// One more than the largest of some positions, and 0 if there is none.
Index past_largest(const Tensor& positions);

/// Adds leading axes up to `rank`.
Tensor at_least(Tensor x, int rank);
inline Tensor flattened(const Tensor& x) { return reshape(x, {x.numel()}); }
Tensor diagonal(const Tensor& x, const Index& offset, int64_t dim1, int64_t dim2);

/// Makes the calls fail for whose sizes `a` and `b` are equal.
void require_unequal(Builder& builder, const Index& a, const Index& b, const std::string& message);

/// Whether PyTorch would find `x` to be in a memory format, given by its name in Python.
bool has_format(const Tensor& x, std::string_view format);

Tensor cat(std::vector<Tensor> parts, int64_t dim);

inline Tensor zeros(Builder& builder, Shape sizes, DType dtype) {
  return full(builder, std::move(sizes), dtype, {builder, ir::boolean(false)});
}

/// `position` modulo `size`, which may be that of an empty axis.
inline Index wrapped(const Index& position, const Index& size) {
  return size.is(0) ? 0 : position % size;
}

}  // namespace pumice::ops
