// What PyTorch's strides decide in a model. A graph is lowered for the strides that were recorded,
// but a call may bring others, and a size of 1 can make a tensor contiguous.
#pragma once

#include <set>
#include <vector>

#include "builder/call.h"
#include "ir/lowered.h"

namespace pumice::lower {

/// Follows a graph node by node. Strides count where an operator speaks of memory, as as_strided
/// does. They also choose whether reshape and its kin give a view or a copy, which shows only if
/// one side is written and the other is read afterwards.
class Aliasing {
 public:
  /// Each of these three gives the tensors their `allocation`.
  void add_input(ops::Tensor& tensor, int position);
  void add_weight(ops::Tensor& tensor);
  /// `before` is what values_in(given) was before the node ran. With `tracked`, autograd is on.
  void add_node(const ir::Node& node, const ops::Given& given,
                const std::vector<ir::ValueId>& before, ops::Item& result, bool tracked);
  static std::vector<ir::ValueId> values_in(const ops::Given& given);

  /// For a write that functionalization has moved to the end of the graph.
  void add_mutation(const ops::Tensor& target);

  /// Callers read the outputs, the inputs and, in the next call, the weights.
  void finish(const ops::List& outputs, ir::Lowered& model);

 private:
  struct Allocation {
    int root = 0;     ///< the allocation at the top of the parents
    int parent = -1;  ///< the allocation that this one is a view of, or may be
    int input = -1;
    bool lasts = false;
    bool detached = false;
    std::vector<int> follows;  ///< those whose order of strides may pass on to it
    /// If strides choose between a view of the parent and a copy: the operator and its operand.
    std::string chooser;
    ops::Tensor operand;
    bool copied = false;

    std::vector<int> family;  ///< of a root, all that have it as theirs
    std::set<int> written;    ///< the others of the family that were written since it was read
    bool followed = false;
  };

  int add(Allocation allocation);
  void read(int id);
  void write(int id, bool tracked);
  void rely_on_choice(int id);
  void rely_on_strides(int id, ir::StrideNeed::Level level, const std::string& reason);
  void need(int input, ir::StrideNeed::Level level, const std::string& reason);

  std::vector<Allocation> allocations_;
  std::map<int, ops::Tensor> inputs_;
  std::map<int, ir::StrideNeed> needs_;
  std::map<int, std::string> merging_views_;  ///< by input, a view that merges its axes
  std::set<int> tracked_writes_;
};

}  // namespace pumice::lower
