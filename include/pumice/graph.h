#pragma once

#include <pumice/array.h>
#include <pumice/call.h>
#include <pumice/export.h>
#include <pumice/handle.h>
#include <pumice/kernel.h>
#include <pumice/program.h>
#include <pumice/value.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace pumice {

/// A model that is put together in C++. Copies refer to the same graph, which one thread at a time
/// may use.
class PUMICE_API Graph {
 public:
  Graph();

  /// A size that may differ from call to call. Some input must have it as one of its sizes.
  Size dimension(std::int64_t lowest, std::int64_t highest) const;

  Value input(std::string name, DType dtype, const std::vector<Size>& sizes) const;

  /// Copies the elements. A constant that the graph writes to keeps its changes between calls.
  Value constant(const Array& array) const;

  /// As pumice::call(). A Tensor among the arguments is read back and becomes a constant.
  std::vector<Value> call(std::string_view name, const Arguments& arguments) const;

  /// As Kernel::run(). Where the kernel only writes, the elements that it leaves out are not set.
  void run(const Kernel& kernel, const std::vector<Value>& values, const Launch& launch) const;

  /// Adds an output with the elements that `value` has at this point.
  void output(const Value& value) const;

  /// The graph stays as it is, and can be compiled again.
  Program compile(const Options& options = {}) const;
  Program compile(const Device& device, const Options& options = {}) const;

  struct Impl;

 private:
  friend struct Access;
  explicit Graph(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "Graph"> impl_;
};

/// Builds an operator's results from other operators and kernels. `arguments` has an entry for each
/// parameter of the schema. The graph and its values are valid only until this returns.
using Definition =
    std::function<std::vector<Value>(const Graph& graph, const Arguments& arguments)>;

/// Adds an operator for call(), graphs and .pt2 files, for the life of the process. `schema` is
/// like "acme::scale(self, factor=2.0)". Throws if the name is taken.
PUMICE_API void register_operator(std::string_view schema, Definition definition);

}  // namespace pumice
