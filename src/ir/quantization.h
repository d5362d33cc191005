// Quantized weights. docs/llm-folder.md specifies those that saved language models hold.
#pragma once

#include <array>
#include <string_view>

#include "ir/expr.h"

namespace pumice::ir {

/// How quantized values lie in words, and which number each stands for: its level.
struct Coding {
  /// Levels that are not the values themselves. kernels/nibbles.glsl has the same numbers.
  enum class Table : std::uint8_t { None, NonLinear, Float4 };

  /// The level, from a word of low bits, a word of high bits, and the place among eight.
  Function level;
  int low_bits;
  int high_bits = 0;  ///< they have words of their own, after the low ones of a row
  Table table = Table::None;

  int bits() const { return low_bits + high_bits; }
};

/// Where the i-th field of `bits` starts in a word. Neighbours lie in its two halves, so that they
/// can be decoded as a pair.
constexpr int shift_of(int i, int bits) { return i / 2 * bits + i % 2 * 16; }

/// A weight is (level - zero_point) * scale + offset.
struct Scaling {
  Expr scale;
  Expr zero_point;
  Expr offset = {};  ///< most formats have none

  bool same(const Scaling& other) const;
};

/// The i-th parameter or byte of a block.
using BlockPart = std::function<Expr(const Index& i)>;

/// A block in a file that has each block's parameters beside its values.
struct FileBlock {
  struct Span {
    int first = 0;
    int bytes = 0;
  };
  int bytes = 0;
  std::array<Span, 2> parameters = {};
  Expr (*value)(const BlockPart& byte, const Index& i) = nullptr;
  /// The file has the first span of all blocks after the rest of all blocks.
  bool apart = false;
};

/// A row of the table of quantization formats. A matrix is two tensors: its quantized values,
/// which have no sign and are packed into int32 words, and the parameters of its blocks.
struct QuantFormat {
  static constexpr int kWholeRow = 0;
  static constexpr int kAnyBlock = -1;  ///< each matrix has its own block size

  std::string_view name;
  const Coding* coding;
  int block;  ///< the neighbours in a row that share their parameters
  DType parameter_dtype;
  int parameters;  ///< of a block
  /// For the i-th weight of a block.
  Scaling (*scaling)(const BlockPart& parameter, const Index& i);
  /// Without it, a file has the two tensors, one after the other.
  FileBlock in_file = {};

  int bits() const { return coding->bits(); }
};

/// Throws if the table has no such row.
const QuantFormat& quant_format(std::string_view name);
/// All that its rows have.
std::span<const Coding* const> codings();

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

/// The `bits` bits of an int32 from the bit `first` on, without sign.
Expr bits_of(const Expr& word, const Index& first, int bits);

/// The two tensors of a matrix.
struct Encoded {
  ValueId words = 0;
  ValueId parameters = 0;
};

/// A matrix in some format. The K of a matmul runs along its rows.
struct QuantizedMatrix {
  static constexpr int kRowAlignment = 32;  ///< rows are padded to a multiple of so many values

  const QuantFormat* format = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  /// The weight's own elements lie as [stacked, columns, rows / stacked].
  bool transposed = false;
  int64_t own_block = 0;  ///< for a format with kAnyBlock
  int64_t stacked = 1;

  /// Whether rows of both can be rows of one matrix.
  bool joins(const QuantizedMatrix& other) const {
    return format == other.format && own_block == other.own_block;
  }

  Shape word_sizes() const { return {rows, words_for(format->bits())}; }
  Shape parameter_sizes() const;
  int64_t word_bytes() const;
  int64_t parameter_bytes() const;
  /// Of both, which is also what a file has.
  int64_t bytes() const { return checked_add(word_bytes(), parameter_bytes()); }

  /// The row and the column of the weight's `flat`-th element, and the way back.
  Coords coords_of(const Index& flat) const;
  Index position_of(const Coords& at) const;
  /// The parameters of the block that has the element at `at`.
  BlockPart parameters_at(ValueId parameters, const Coords& at) const;
  Expr decode(const Encoded& encoded, const Coords& at) const;
  /// The word at the axes of word_sizes(), from the quantized value at each row and column.
  Expr packed_word(const std::function<Expr(const Coords&)>& quantized) const;

  /// For a format with a FileBlock: the word and the parameter at the axes of their sizes, from
  /// the vector of the file's bytes.
  Expr word_from_file(ValueId file) const;
  Expr parameter_from_file(ValueId file) const;

 private:
  int64_t words_for(int bits) const { return round_up(columns, kRowAlignment) * bits / 32; }
  Index block_of(const Index& column) const;
  Expr byte_in_file(ValueId file, const Index& row, const Index& block, const Index& i,
                    bool of_parameters) const;
};

/// The bits of the quantized values that `expr` decodes, or 0 if there are none.
int quantized_bits(const Expr& expr);
/// The tensors that an expression from QuantizedMatrix::decode() reads.
Encoded encoded_in(const Expr& decoded);

/// Neighbouring weights with one scaling. Kernels have quicker ways for these than to decode each.
struct QuantizedRun {
  /// The fields of eight weights, at the places that shift_of() gives.
  struct Octet {
    Expr low;
    Expr high;
  };
  const Coding* coding = nullptr;
  Scaling scaling;
  std::vector<Expr> levels;
  std::vector<Octet> octets;  ///< none for 8 bits, or if there are fewer weights
};

/// Takes `elements` apart. Gives nothing unless they are all quantized weights, in their order.
std::vector<QuantizedRun> quantized_runs(std::span<const Expr> elements);

}  // namespace pumice::ir
