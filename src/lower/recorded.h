#pragma once

#include <optional>
#include <vector>

#include "builder/builder.h"
#include "ir/model.h"

namespace pumice::lower {

/// The types that PyTorch recorded. Their sizes have symbols that the inputs give, and others that
/// stand for what some operator finds out. Those are replaced by that operator's own sizes.
class Recorded {
 public:
  explicit Recorded(const ir::Model& model);

  /// The range of each symbol. One that no input gives stays at 0.
  std::vector<ir::Range> input_symbols() const;

  /// Nothing if a symbol in it is not known yet.
  std::optional<ir::Index> translate(const ir::Index& recorded) const;
  /// Notes `actual` as the meaning of `recorded`, if that is a symbol that is not known yet.
  void learn(const ir::Index& recorded, const ir::Index& actual);

  /// Whether a result has its type's dtype and rank, and those of its sizes that are known.
  bool agrees(const ops::Tensor& tensor, const ir::TensorType& type) const;

  /// Checks a result against its type, and takes over PyTorch's way of writing the sizes.
  ops::Tensor conform(ops::Tensor tensor, const ir::TensorType& type);

 private:
  std::vector<std::optional<ir::Index>> meanings_;  ///< by symbol
};

/// Whether some release of PyTorch records a wrong type for this operator's results, and so for
/// what is computed from them. It runs such a graph with the real types.
bool may_be_misrecorded(std::string_view target);

}  // namespace pumice::lower
