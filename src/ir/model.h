// A graph of ATen operators: what every front end produces, and lowering consumes.
#pragma once

#include <complex>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/platform.h"
#include "ir/guard.h"
#include "ir/quantization.h"

namespace pumice::ir {

struct Block;

/// Refers to an input of a block or to the output of an earlier node.
struct Name {
  std::string text;
};

/// An argument that the front end could not express. It is an error only if an operator reads it.
struct Opaque {
  std::string kind;
};

/// Memory formats, layouts and devices arrive as strings, under their names in Python.
struct NodeArgument : std::variant<std::monostate, bool, Index, double, std::string, DType, Name,
                                   std::vector<NodeArgument>, std::shared_ptr<const Block>, Opaque,
                                   std::complex<double>> {
  using variant::variant;
};

/// What PyTorch says about a tensor. Strides and offset matter only for telling what aliases what.
struct TensorType {
  DType dtype = DType::Float32;
  Shape sizes;
  Shape strides;
  Index offset;
};

struct Node {
  std::string target;  ///< "aten.add.Tensor", "_operator.mul", "higher_order.cond"
  /// By name; an empty name makes an argument positional.
  std::vector<std::pair<std::string, NodeArgument>> inputs;
  std::vector<NodeArgument> outputs;  ///< each a Name, a list of them, or none
  std::string name;
  std::string module;  ///< "blocks.3.fc"; empty at the top

  /// "aten.mm.default at blocks.3.fc"
  std::string describe() const { return target + " at " + place(); }
  std::string place() const { return module.empty() ? "node " + name : module; }
};

struct Block {
  std::vector<std::string> inputs;
  std::vector<Node> nodes;
  std::vector<NodeArgument> outputs;
  std::map<std::string, TensorType> types;
  std::map<std::string, Index> sizes;  ///< the integers whose value the front end knows
};

/// A parameter, buffer or constant: a strided view of a storage.
struct Weight {
  std::string name;
  std::string label;  ///< its name in the module
  TensorType type;
  int storage = 0;
};

/// The memory of some weights.
struct WeightStorage {
  std::string name;  ///< in the file
  Bytes bytes;
  std::optional<QuantizedMatrix> quantized;
  /// If it is set, this is state that models which are loaded together share by this name.
  std::string shared_name;
};

struct Model {
  std::string name;  ///< tells it from the others that it is loaded with
  /// Its inputs are the tensors and sizes that callers pass, and its outputs those they get.
  Block main;
  std::vector<WeightStorage> storages;
  std::vector<Weight> weights;
  /// Pairs of a weight or input, and the tensor that is copied into it at the end of a call.
  std::vector<std::pair<std::string, std::string>> mutations;
  std::vector<Range> symbols;
  std::vector<Range> bounds;  ///< of `bounded`
  Shape bounded;              ///< sizes made of symbols that have a range of their own
  std::vector<Guard> guards;
  std::map<int, int64_t> examples;  ///< by symbol, its value when the model was traced
  /// Whether writes stand where the model made them, and were not moved to the end.
  bool writes_in_order = false;
  std::string calling_convention;
  std::vector<std::filesystem::path> data_files;  ///< those that were read beside its own

  /// `size` with the symbols replaced that have an example.
  Index in_example(const Index& size) const {
    return substitute(size, [&](const Atom& atom) -> std::optional<Index> {
      if (atom.kind != Atom::Kind::Symbol || !examples.contains(atom.id)) return {};
      return examples.at(atom.id);
    });
  }

  /// Throws if a weight is damaged or its file has changed. After the upload, this costs little.
  void verify_storages() const {
    for (const WeightStorage& storage : storages) storage.bytes.verify();
  }
};

}  // namespace pumice::ir
