// Weights in 8 or 4 bits. Saved language models hold this format; docs/llm.md specifies it.
#pragma once

#include "ir/expr.h"

namespace pumice::ir {

/// A matrix as two tensors: its codes, in int32 words, and its scales. Sums run along a row.
struct Coding {
  /// The elements that share a scale in 4 bits. All rows are padded to a multiple of this.
  static constexpr int kGroup = 32;
  /// A 4-bit group's scale is 16 bits: a float of ten, and above it the zero point in quarters.
  static constexpr int kStepBits = 10;
  static constexpr int kZeroPoints = 64;

  int bits = 0;
  int64_t rows = 0;
  int64_t depth = 0;
  bool transposed = false;  ///< the weight's own elements lie as [depth, rows]
  /// For a weight that came quantized, the elements that share a step. Its scales are the model's
  /// own steps in float32, each followed by the code of zero if there are `zero_points`.
  int64_t given_group = 0;
  bool zero_points = false;

  /// Whether rows of both can be rows of one matrix.
  bool joins(const Coding& other) const {
    return bits == other.bits && given_group == other.given_group &&
           zero_points == other.zero_points;
  }

  int per_word() const { return 32 / bits; }
  /// Neighbours lie in the two halves of a word, so that they can be decoded as a pair.
  int shift_of(int i) const { return i / 2 * bits + i % 2 * 16; }
  Shape code_sizes() const { return {rows, round_up(depth, kGroup) / per_word()}; }
  Shape scale_sizes() const;
  DType scale_dtype() const {
    return bits == 4 && given_group == 0 ? DType::Int16 : DType::Float32;
  }
  int64_t code_bytes() const;
  int64_t scale_bytes() const;

  /// The row and the place in it of the weight's `flat`-th element.
  Coords coords_of(const Index& flat) const;
  /// The distance between neighbouring codes, and the code of zero, from an element of the scales.
  Expr step(const Expr& scale) const;
  Expr zero(const Expr& scale) const;
  /// The ten bits of the largest step that does not exceed `real`. They may be out of range.
  static Expr step_bits(const Expr& real);
  Expr scale_at(ValueId scales, const Coords& at) const;
  Expr decode(ValueId codes, ValueId scales, const Coords& at) const;
};

/// 8 or 4 if `expr` decodes weights, and else 0.
int coded_bits(const Expr& expr);

/// Whole words of weights that share a scale.
struct CodedRun {
  int bits;
  std::vector<Expr> words;
  std::vector<Expr> codes;  ///< as floats
  Expr zero;
  Expr step;
};

/// Takes `elements` apart, if they are such weights in their order.
std::optional<CodedRun> as_coded_run(std::span<const Expr> elements);

}  // namespace pumice::ir
