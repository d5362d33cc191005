// What the readers of an ExecuTorch method and of its delegates share: the data that they find, and
// the model that they add to.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "formats/flatbuffer.h"
#include "formats/pte_schema.h"
#include "ir/model.h"

namespace pumice::formats {

using NodeArguments = std::vector<ir::NodeArgument>;

/// The data of a program that lies outside its FlatBuffer.
struct PteData {
  std::vector<Bytes> segments;
  /// Looks in the program, and then in its .ptd files. `type` is what it is needed for.
  std::function<Bytes(const std::string& key, const ir::TensorType& type)> named;
};

/// By the numbers of c10::ScalarType.
DType scalar_type(int64_t code);

int64_t dense_bytes(const ir::TensorType& type);

/// `order` has the axes from the outermost to the innermost; if it is empty, they are in order.
ir::TensorType dense_type(DType dtype, const ir::Shape& sizes,
                          const std::vector<std::uint8_t>& order = {});

class PteGraph {
 public:
  ir::Model model;

  /// Constants with the same key are one. With no key, it has memory of its own and may change.
  ir::Name add_constant(const ir::TensorType& type, const Bytes& bytes, const std::string& key);
  ir::Name add_zeros(const ir::TensorType& type);

  /// Adds an operator as PyTorch names it, with its arguments by position, and returns its
  /// `results`. Files often tell an argument that is a dtype only by the `dtypes` of the results.
  std::vector<ir::Name> add_node(const std::string& target, NodeArguments arguments,
                                 const std::vector<DType>& dtypes, bool returns_list = false);
  ir::Name converted(const ir::NodeArgument& tensor, DType dtype);

  /// Takes the nodes that `add` adds for a block of their own, whose outputs it returns.
  ir::Block branch(const std::function<NodeArguments()>& add);
  std::vector<ir::Name> add_cond(const ir::NodeArgument& condition, ir::Block yes, ir::Block no);

 private:
  std::map<std::string, int> storages_;
  int nodes_ = 0;
};

/// What a delegate call passes, or gets back.
struct Passed {
  ir::NodeArgument value;
  std::optional<DType> dtype;  ///< if it is a tensor
};

/// Adds the operators of a VulkanBackend blob. Of the call's `arguments`, the first are its inputs,
/// which `argument` reads. Its outputs, which are the last, are returned.
NodeArguments read_vulkan_blob(PteGraph& graph, const PteData& data, const Bytes& blob,
                               int arguments, const std::function<Passed(int)>& argument);

/// The leaves of a method's signature. Those that are no Name are fixed.
struct Leaves {
  std::vector<Passed> inputs;
  std::vector<Passed> outputs;
};

/// Adds the instructions of an ExecutionPlan of `program`.
Leaves read_method(PteGraph& graph, const PteData& data, const Record& program, const Record& plan);

}  // namespace pumice::formats
