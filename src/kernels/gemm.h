#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"
#include "kernels/tiling.h"

namespace pumice::kernels {

/// A Matmul seen as a batched GEMM: A is m by k, B is n by k, and C is m by n.
class Gemm {
 public:
  Gemm(const ir::Graph& graph, ir::ValueId id);

  const ir::Value& value() const { return value_; }
  const ir::Index& batch() const { return batch_; }
  const ir::Index& k() const { return k_; }
  /// m for side 0 and n for side 1.
  const ir::Index& lines(int side) const { return lines_.at(side); }

  /// Exchanges A with B, and so rows with columns.
  void transpose();

  ir::Coords coords(const ir::Index& batch, const ir::Index& row, const ir::Index& column) const;
  /// An element of A (side 0), B (side 1) or the second B (side 2).
  ir::Expr operand(int side, const ir::Index& batch, const ir::Index& line,
                   const ir::Index& k) const;

  /// Whether neighbouring threads should load an operand along K, not across the lines.
  bool along_k(int side) const;
  bool loads_vectors(int side) const;
  bool loads_vectors_across(int side) const;

  Problem problem(std::span<const ir::Range> symbols, const Capabilities& caps) const;

 private:
  const ir::Graph& graph_;
  const ir::Value& value_;
  const ir::Matmul& op_;
  std::array<ir::Expr, 2> operands_;
  std::array<std::vector<int>, 2> line_axes_;
  std::vector<int> batch_axes_;
  std::array<ir::Index, 2> lines_;
  ir::Index batch_;
  ir::Index k_;
};

/// An operand that is a stored int8, or a constant of that range where a guard says so, as the sum
/// of two integers of which one is always 0: what is loaded, and what fills in.
struct Int8Parts {
  ir::Expr loaded;
  ir::Expr filled;
};
std::optional<Int8Parts> as_int8(const ir::Graph& graph, const ir::Expr& operand);

/// An element of an operand whose K goes on beyond `end`, where it adds nothing to the sum.
ir::Expr padded_operand(int side, const ir::Index& k, const ir::Index& end,
                        const std::function<ir::Expr(const ir::Index&)>& element);

/// Lets `tiling.splits` workgroups share K of a matmul. It becomes a Map that adds up
/// the results of a new matmul, whose id is returned, and then does the epilogue.
ir::ValueId split_k(ir::Graph& graph, ir::ValueId id, const Tiling& tiling);

}  // namespace pumice::kernels
