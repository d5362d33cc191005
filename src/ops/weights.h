#pragma once

#include <map>
#include <string>

#include "ir/model.h"
#include "ops/builder.h"

namespace pumice::ops {

/// A model's parameters, buffers and constants as tensors. Tied weights become one tensor.
class Weights {
 public:
  Weights(Builder& builder, const ir::Model& model);

  const Tensor& operator[](const ir::Weight& weight) const;

  /// Turns the weights that the model has written to into state that lasts from call to call.
  void keep_changes() const;

 private:
  struct Entry {
    Tensor tensor;
    ir::ValueId initial = 0;
    const ir::Weight* weight = nullptr;

    bool changed() const { return tensor.storage_value() != initial; }
  };

  void refuse_changes_to_shared_memory() const;

  Builder& builder_;
  std::map<std::string, Entry> entries_;
};

}  // namespace pumice::ops
