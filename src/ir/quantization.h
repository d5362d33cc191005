// Quantized weights. Saved language models hold int8 and int4, which docs/llm.md specifies.
#pragma once

#include <string_view>

#include "ir/expr.h"

namespace pumice::ir {

/// A row of the table of quantization formats. A matrix is two tensors: its quantized values,
/// which have no sign and are packed into int32 words, and the parameters of its blocks.
struct QuantFormat {
  static constexpr int kWholeRow = 0;
  static constexpr int kAnyBlock = -1;  ///< each matrix has its own block size

  std::string_view name;
  int bits;   ///< of a quantized value
  int block;  ///< the neighbours in a row that share their parameters
  DType parameter_dtype;
  int parameters;  ///< of a block
  /// The weight, from its quantized value as a float and the parameters of its block.
  Expr (*decode)(const Expr& quantized, std::span<const Expr> parameters);

  int per_word() const { return 32 / bits; }
  /// Neighbours lie in the two halves of a word, so that they can be decoded as a pair.
  int shift_of(int i) const { return i / 2 * bits + i % 2 * 16; }
};

/// Throws if the table has no such row.
const QuantFormat& quant_format(std::string_view name);

/// The parameter of the format int4 has 16 bits: a scale that is a float of ten, and above it the
/// zero point in quarters.
namespace int4 {
inline constexpr int kScaleBits = 10;
inline constexpr int kZeroPoints = 64;
Expr scale(const Expr& parameter);
Expr zero_point(const Expr& parameter);
/// The ten bits of the largest scale that does not exceed `real`. They may be out of range.
Expr scale_bits(const Expr& real);
}  // namespace int4

/// A matrix in some format. The K of a matmul runs along its rows.
struct QuantizedMatrix {
  static constexpr int kRowAlignment = 32;  ///< rows are padded to a multiple of so many values

  const QuantFormat* format = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  bool transposed = false;  ///< the weight's own elements lie as [columns, rows]
  int64_t own_block = 0;    ///< for a format with kAnyBlock

  /// Whether rows of both can be rows of one matrix.
  bool joins(const QuantizedMatrix& other) const {
    return format == other.format && own_block == other.own_block;
  }

  Shape word_sizes() const { return {rows, round_up(columns, kRowAlignment) / format->per_word()}; }
  Shape parameter_sizes() const;
  int64_t word_bytes() const;
  int64_t parameter_bytes() const;

  /// The row and the column of the weight's `flat`-th element.
  Coords coords_of(const Index& flat) const;
  /// The parameters of the block that has the element at `at`.
  std::vector<Expr> parameters_at(ValueId parameters, const Coords& at) const;
  Expr decode(ValueId words, ValueId parameters, const Coords& at) const;
  /// The word at the axes of word_sizes(), from the quantized value at each row and column.
  Expr packed_word(const std::function<Expr(const Coords&)>& quantized) const;

 private:
  Index block_of(const Index& column) const;
};

/// The bits of the quantized values that `expr` decodes, or 0 if there are none.
int quantized_bits(const Expr& expr);

/// Whole words of weights that are (value - zero_point) * scale with the same parameters. Kernels
/// have quicker ways for these than to decode each.
struct QuantizedRun {
  int bits;
  std::vector<Expr> words;
  std::vector<Expr> values;  ///< as floats
  Expr zero_point;
  Expr scale;
};

/// Takes `elements` apart, if they are such weights in their order.
std::optional<QuantizedRun> as_quantized_run(std::span<const Expr> elements);

}  // namespace pumice::ir
