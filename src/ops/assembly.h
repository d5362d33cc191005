#pragma once

#include "ops/call.h"
#include "ops/lower.h"

namespace pumice::ops {

/// A model while a front end puts it together.
class Assembly {
 public:
  Assembly() = default;
  Assembly(const Assembly&) = delete;
  Assembly& operator=(const Assembly&) = delete;

  Builder& builder() { return builder_; }
  Lowered& model() { return model_; }

  Tensor add_input(Port port);
  void add_output(std::string name, const Item& item);

  /// Adds the new contents of the inputs that were written to. Nothing may be added after this.
  Lowered finish();

 private:
  Tensor pinned_copy(const Tensor& tensor);
  void find_reads_before_writes();

  Lowered model_;
  Builder builder_{model_.graph};
  std::vector<Tensor> inputs_;
};

/// A result as a tensor, of rank 0 if it is a number.
Tensor result_as_tensor(Builder& builder, const Item& item);

/// Makes what has been written to `tensor` last from call to call. `initial` is the value that it
/// started with.
void keep_as_state(const Tensor& tensor, ir::ValueId initial);

}  // namespace pumice::ops
