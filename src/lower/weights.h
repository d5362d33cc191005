#pragma once

#include <map>
#include <string>

#include "builder/builder.h"
#include "ir/model.h"

namespace pumice::lower {

/// A model's parameters, buffers and constants as tensors. Tied weights become one tensor.
class ModelWeights {
 public:
  ModelWeights(ops::Builder& builder, const ir::Model& model);

  const ops::Tensor& operator[](const ir::Weight& weight) const;

  /// Turns the weights that the model has written to, or that others may, into state.
  void keep_changes() const;

 private:
  struct Entry {
    ops::Tensor tensor;
    ir::ValueId initial = 0;
    const ir::Weight* weight = nullptr;

    bool changed() const { return tensor.storage_value() != initial; }
  };

  void refuse_changes_to_shared_memory() const;

  ops::Builder& builder_;
  const ir::Model& model_;
  std::map<std::string, Entry> entries_;
};

}  // namespace pumice::lower
