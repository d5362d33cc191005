#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "builder/builder.h"
#include "ir/model.h"

namespace pumice::ops {

struct Item;
using List = std::vector<Item>;

/// An argument or a result of an operator.
struct Item : std::variant<std::monostate, bool, Index, double, std::string, DType, Tensor, List,
                           std::shared_ptr<const ir::Block>, ir::Opaque, std::complex<double>> {
  using variant::variant;
  bool is_none() const { return index() == 0; }
};

struct Parameter {
  /// What it takes, as far as that tells overloads apart.
  enum class Kind : std::uint8_t { Any, None, Bool, Int, Text, DType, Tensor, List };

  std::string name;
  std::optional<Item> fallback;  ///< the default
  bool ignorable = false;        ///< cannot change the result
  std::string text;              ///< as in the schema: "alpha=1"
  Kind kind = Kind::Any;
  bool prefers_name = false;  ///< PyTorch takes it only by name
};

using Given = std::vector<std::pair<std::string, Item>>;

/// The arguments of a call in the order of the parameters, or why they cannot be.
struct BoundArguments {
  List arguments = {};
  std::string fault = {};
  bool is_unsupported = false;  ///< the fault is one of a valid call
};
BoundArguments bind_arguments(const std::vector<Parameter>& parameters, const Given& given);

/// One use of an operator. Arguments are read by their names in PyTorch's schema.
class Call {
 public:
  Call(Builder& builder, const std::vector<Parameter>& parameters, const Given& given);

  Builder& builder() const { return builder_; }

  /// Whether the schema has such a parameter and the argument is not None.
  bool has(std::string_view name) const;
  const Item& item(std::string_view name) const;

  /// A tensor, or a number in its place.
  Tensor tensor(std::string_view name) const;
  std::optional<Tensor> optional(std::string_view name) const {
    return has(name) ? std::optional(tensor(name)) : std::nullopt;
  }
  /// The operator's first argument.
  Tensor self() const { return tensor(parameters_.at(0).name); }
  std::vector<Tensor> tensors(std::string_view name) const;
  Index size(std::string_view name) const;
  /// A list, or one number taken as a list. With `length`, a single entry is repeated.
  Shape sizes(std::string_view name, int length = 0) const;
  int64_t integer(std::string_view name) const { return size(name).value(); }
  std::vector<int64_t> integers(std::string_view name, int length = 0) const;
  /// An axis of `x`, made non-negative.
  int axis(std::string_view name, const Tensor& x) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  DType dtype(std::string_view name, DType otherwise) const;

  /// Throws if an argument that differs from its default was never read.
  void require_all_read() const;

  /// All arguments in the order of the schema, which counts as reading them.
  const List& all() const;

  /// What `build` gives where `change` has had its way with each argument.
  Item again(const std::function<Item(const Call&)>& build,
             const std::function<Item(std::string_view name, const Item&)>& change) const;

 private:
  int find(std::string_view name) const;

  Builder& builder_;
  const std::vector<Parameter>& parameters_;
  List arguments_;
  mutable std::vector<bool> read_;
};

/// What an operator does.
using Build = std::function<Item(const Call&)>;

/// An integer, or a bool as one. Nothing for any other item.
std::optional<Index> as_size(const Item& item);
/// `item` as a tensor; a number becomes a tensor of rank 0. Nothing for any other item.
std::optional<Tensor> as_tensor(Builder& builder, const Item& item);

}  // namespace pumice::ops
