// One call of an operator on "vulkan", from PyTorch's objects to the core's and back. This is the
// path whose time counts.
#pragma once

#include <span>

#include "api/strided.h"
#include "storages.h"

namespace pumice::python {

inline bool is_list(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

/// An object that is no list is its own one entry.
void for_each_entry(nb::handle object, const auto& visit) {
  if (!is_list(object)) return visit(object);
  for (const nb::handle entry : object) visit(entry);
}

class TorchCall {
 public:
  /// Each torch.Tensor becomes one operand, however often it is passed.
  struct Entry {
    nb::handle object;
    Operand operand;
    std::optional<Tensor> tensor = {};
  };

  TorchCall(nb::tuple args, nb::dict kwargs) : args_(std::move(args)), kwargs_(std::move(kwargs)) {}

  const nb::tuple& args() const { return args_; }
  const nb::dict& kwargs() const { return kwargs_; }

  // The steps, in their order. Those that give false have met what Python must first deal with.
  bool find_operands();
  void set_arrangement(Arrangement arrangement) { arrangement_ = std::move(arrangement); }
  /// Has the results of that rank packed, unless PyTorch has a layout in mind for them.
  void pack_results(int rank);
  /// For an operator on single elements: drops the shape if all operands share it and their layout.
  void flatten();
  bool convert();
  /// It needs no GIL.
  void run(std::string_view target, const Device& device, api::Gathering* gathering);

  std::span<const Entry> entries() const { return entries_; }
  const Operand& operand(nb::handle object) const;
  int device() const { return entries_.empty() ? current_index() : entries_[0].operand.device; }
  bool is_row_major() const;
  /// Null if no operand is one.
  const Operand* packed_image() const;
  const Arguments& arguments() const { return arguments_; }
  std::size_t result_count() const { return results_.size(); }
  nb::object result(std::size_t i) const;

 private:
  std::size_t place_of(nb::handle object) const;
  bool add_operands(nb::handle object);
  std::optional<Argument> converted(nb::handle object);

  nb::tuple args_;
  nb::dict kwargs_;
  std::vector<Entry> entries_;
  Arrangement arrangement_;
  Arrangement packed_;                  ///< the true one, if results are packed
  const Operand* flattened_ = nullptr;  ///< one whose shape is dropped
  DType default_float_ = DType::Float32;
  Arguments arguments_;
  std::vector<Tensor> results_;
};

}  // namespace pumice::python
