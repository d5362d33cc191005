// A program works on copies of its inputs, so one cannot see what is written to another.
#include <algorithm>

#include "api/impl.h"
#include "api/program.h"
#include "compile/signature.h"

namespace pumice::api {
namespace {

/// Bytes of one piece of memory.
struct Extent {
  std::uint64_t memory = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  Layout layout;
  const void* view = nullptr;  ///< if its elements have gaps or another order

  bool operator==(const Extent&) const = default;
  bool overlaps(const Extent& other) const {
    return memory == other.memory && std::max(begin, other.begin) < std::min(end, other.end);
  }
};

Extent extent_of(const Array& array) {
  const auto begin = reinterpret_cast<std::uintptr_t>(array.bytes().data());
  return {0, begin, begin + array.bytes().size()};
}

Extent extent_of(const Tensor& tensor) {
  const Tensor::Impl& impl = Access::impl(tensor);
  const std::optional<gpu::Slice> in_order = impl.bytes_in_order();
  const gpu::Slice& memory = in_order ? *in_order : impl.memory;
  const std::int64_t bytes =
      in_order ? memory.bytes : dense_bytes(impl.type.dtype, impl.type.sizes);
  const auto begin = static_cast<std::uint64_t>(memory.offset);
  const bool dense = impl.type.layout == Layout{} || bytes == 0;
  return {gpu::memory_key(*memory.resource), begin,
          begin + (dense ? bytes : std::max(bytes, impl.type.region.bytes)), impl.type.layout,
          in_order ? nullptr : impl.view.get()};
}

template <typename Input>
void check_all(const ir::Lowered& model, const std::vector<Input>& inputs) {
  // A wrong number of inputs is reported with their other faults.
  if (model.mutated_inputs.empty() || inputs.size() != model.inputs.size()) return;
  std::vector<Extent> extents;
  for (const Input& input : inputs) extents.push_back(extent_of(input));
  for (const int written : model.mutated_inputs) {
    for (int other = 0; other < count(inputs); ++other)
      if (other != written && extents[written].overlaps(extents[other]))
        compile::check_overlap(model, written, other, extents[written] == extents[other]);
  }
}

}  // namespace

void check_overlaps(const ir::Lowered& model, const std::vector<Array>& inputs) {
  check_all(model, inputs);
}

void check_overlaps(const ir::Lowered& model, const std::vector<Tensor>& inputs) {
  check_all(model, inputs);
}

bool may_overlap(const Tensor& a, const Tensor& b) { return extent_of(a).overlaps(extent_of(b)); }

}  // namespace pumice::api
