#pragma once

#include "builder/call.h"
#include "ir/lowered.h"

namespace pumice::lower {

/// A model while a front end puts it together.
class Assembly {
 public:
  Assembly() = default;
  Assembly(const Assembly&) = delete;
  Assembly& operator=(const Assembly&) = delete;

  ops::Builder& builder() { return builder_; }
  ir::Lowered& model() { return model_; }

  ops::Tensor add_input(ir::Port port);
  void add_output(std::string name, const ops::Item& item);

  /// Adds the new contents of the inputs that were written to. Nothing may be added after this.
  ir::Lowered finish();

 private:
  ops::Tensor pinned_copy(const ops::Tensor& tensor);
  void find_reads_before_writes();

  ir::Lowered model_;
  ops::Builder builder_{model_.graph};
  std::vector<ops::Tensor> inputs_;
};

/// A result as a tensor, of rank 0 if it is a number.
ops::Tensor result_as_tensor(ops::Builder& builder, const ops::Item& item);

/// Makes what has been written to `tensor` last from call to call. `initial` is the value that it
/// started with.
void keep_as_state(const ops::Tensor& tensor, ir::ValueId initial, std::string name);

}  // namespace pumice::lower
