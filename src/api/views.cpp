// Tensors that share the elements of another.
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "api/eager.h"
#include "api/strided.h"
#include "builder/common.h"

namespace pumice {
namespace {

using Alias = Tensor::Impl::Alias;

Sizes row_major_strides(const Sizes& sizes) {
  Sizes strides(sizes.size(), 1);
  for (int axis = count(sizes) - 1; axis > 0; --axis)
    strides[axis - 1] = checked_mul(strides[axis], std::max<int64_t>(sizes[axis], 1));
  return strides;
}

/// A view while it is put together.
class Window {
 public:
  explicit Window(const Tensor& tensor)
      : tensor_(Access::impl(tensor)),
        sizes_(tensor.sizes()),
        alias_(tensor_.alias ? *tensor_.alias
                             : Alias{Access::pointer(tensor).shared(), tensor_.type,
                                     tensor_.bound_memory(), row_major_strides(sizes_)}) {
    if (tensor_.quantized) quantization_ = tensor_.quantized->parameters;
    if (auto* axis = quantized_axis()) *axis = wrapped(*axis);
  }

  int wrapped(int axis) const {
    if (sizes_.empty()) fail("a tensor of rank 0 has no axis {}", axis);
    return ops::wrap_axis(axis, count(sizes_));
  }
  int64_t size(int axis) const { return sizes_[axis]; }

  void narrow(int axis, int64_t first, int64_t length, int64_t step) {
    alias_.offset += first * alias_.strides[axis];
    if (length > 1) alias_.strides[axis] *= step;
    sizes_[axis] = length;
    if (const int* along = quantized_axis(); along == nullptr || *along != axis) return;
    const auto keep = [&](auto& values) {
      for (int64_t i = 0; i < length; ++i) values[i] = values[first + i * step];
      values.resize(length);
    };
    keep(quantization_->scales);
    keep(quantization_->zero_points);
  }

  /// Those that `order` leaves out have the size 1.
  void keep_axes(const std::vector<int>& order) {
    for (Sizes* values : {&sizes_, &alias_.strides}) {
      const Sizes all = std::exchange(*values, {});
      for (const int axis : order) values->push_back(all[axis]);
    }
    if (int* along = quantized_axis()) {
      *along = static_cast<int>(std::ranges::find(order, *along) - order.begin());
      if (*along == count(order)) quantization_->axis.reset();
    }
  }

  void reshape(Sizes sizes) {
    if (quantized_axis() != nullptr)
      fail("a tensor that is quantized along an axis has no view with other sizes");
    Sizes strides = row_major_strides(sizes);
    if (std::ranges::count(sizes, 0) == 0) {
      // From the right, each new axis takes its elements from a run of old ones without gaps.
      int64_t left = 1;
      int64_t stride = 1;
      for (int axis = count(sizes) - 1, old = count(sizes_) - 1; axis >= 0; --axis) {
        for (; left % sizes[axis] != 0; --old) {
          if (left == 1) stride = alias_.strides[old];
          if (sizes_[old] != 1 && alias_.strides[old] != stride * left) {
            fail("the sizes {} with the strides {} have no view as {}; reshape() makes a copy",
                 sizes_, alias_.strides, sizes);
          }
          left *= sizes_[old];
        }
        strides[axis] = stride;
        stride *= sizes[axis];
        left /= sizes[axis];
      }
    }
    sizes_ = std::move(sizes);
    alias_.strides = std::move(strides);
  }

  Tensor finish() && {
    Tensor::Impl view = alias_.type.layout == Layout{} ? in_buffer() : in_any_layout();
    view.alias = std::make_shared<const Alias>(std::move(alias_));
    if (quantization_) {
      view.quantized = *quantization_ == tensor_.quantized->parameters
                           ? tensor_.quantized
                           : std::make_shared<api::Quantized>(gpu_of(view.device), *quantization_);
    }
    return api::make_tensor(std::move(view));
  }

 private:
  int* quantized_axis() {
    return quantization_ && quantization_->axis ? &*quantization_->axis : nullptr;
  }

  /// It reaches only its own part of the buffer, and its offset does not get into a shader.
  Tensor::Impl in_buffer() const {
    const DType dtype = alias_.type.dtype;
    // What an application lends may end within the last 16 bytes.
    gpu::Slice padded = alias_.memory;
    padded.bytes = round_up(padded.bytes, 16);
    const int64_t offset = alias_.offset * static_cast<int64_t>(item_size(dtype));
    Tensor::Impl view =
        Access::impl(api::strided(api::make_tensor({tensor_.device, alias_.type, padded}), offset,
                                  dtype, sizes_, alias_.strides));
    view.memory.bytes = std::min(view.memory.bytes,
                                 alias_.memory.offset + alias_.memory.bytes - view.memory.offset);
    return view;
  }

  Tensor::Impl in_any_layout() const {
    if (count(sizes_) > ir::kMaxRank)
      unsupported("a tensor has {} dimensions, and the limit is {}", sizes_.size(), ir::kMaxRank);
    return {.device = tensor_.device,
            .type = alias_.type,
            .memory = alias_.memory,
            .view = std::make_shared<Tensor::Impl::View>(sizes_, alias_.strides, alias_.offset)};
  }

  const Tensor::Impl& tensor_;
  Sizes sizes_;
  Alias alias_;
  std::optional<Quantization> quantization_;
};

std::vector<int> all_axes(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

int64_t elements_in(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, checked_mul);
}

}  // namespace

bool Tensor::is_view() const { return impl_->alias != nullptr; }

Tensor Tensor::view(Sizes sizes) const {
  const Sizes given = sizes;
  const int64_t elements = elements_in(this->sizes());
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = 1;
    *open = elements_in(sizes) > 0 ? elements / elements_in(sizes) : -1;
  }
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; }) ||
      elements_in(sizes) != elements) {
    fail("the sizes {} have no view as {}", this->sizes(), given);
  }
  Window window(*this);
  window.reshape(std::move(sizes));
  return std::move(window).finish();
}

Tensor Tensor::slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step) const {
  if (step < 1) fail("the step of a slice is {}, but must be positive", step);
  Window window(*this);
  axis = window.wrapped(axis);
  const auto within = [size = window.size(axis)](int64_t position) {
    return std::clamp<int64_t>(position < 0 ? position + size : position, 0, size);
  };
  const int64_t length = ceil_div(std::max<int64_t>(within(end) - within(begin), 0), step);
  window.narrow(axis, within(begin), length, step);
  return std::move(window).finish();
}

Tensor Tensor::select(int axis, std::int64_t index) const {
  Window window(*this);
  axis = window.wrapped(axis);
  const int64_t size = window.size(axis);
  if (index < -size || index >= size)
    fail("the index {} is out of range for the axis {}, of size {}", index, axis, size);
  window.narrow(axis, floor_mod(index, size), 1, 1);
  std::vector<int> others = all_axes(count(sizes()));
  std::erase(others, axis);
  window.keep_axes(others);
  return std::move(window).finish();
}

Tensor Tensor::region(const Sizes& offsets, const Sizes& sizes) const {
  const Sizes& whole = this->sizes();
  bool fits = offsets.size() == whole.size() && sizes.size() == whole.size();
  for (int axis = 0; fits && axis < count(whole); ++axis)
    fits = offsets[axis] >= 0 && sizes[axis] >= 0 && sizes[axis] <= whole[axis] - offsets[axis];
  if (!fits) fail("a region of {} at {} does not lie within the sizes {}", sizes, offsets, whole);
  Window window(*this);
  for (int axis = 0; axis < count(whole); ++axis)
    window.narrow(axis, offsets[axis], sizes[axis], 1);
  return std::move(window).finish();
}

Tensor Tensor::permuted(const std::vector<int>& order) const {
  Window window(*this);
  std::vector<int> axes;
  for (const int axis : order) axes.push_back(window.wrapped(axis));
  if (!std::ranges::is_permutation(axes, all_axes(count(sizes()))))
    fail("{} is no order of {} axes", order, sizes().size());
  window.keep_axes(axes);
  return std::move(window).finish();
}

Tensor Tensor::transposed(int first, int second) const {
  const Window window(*this);
  std::vector<int> order = all_axes(count(sizes()));
  std::swap(order[window.wrapped(first)], order[window.wrapped(second)]);
  return permuted(order);
}

void Tensor::copy_from(const Tensor& source) const { call("copy_", {*this, source}); }

}  // namespace pumice
