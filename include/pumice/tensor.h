#pragma once

#include <pumice/allocation.h>
#include <pumice/array.h>
#include <pumice/device.h>
#include <pumice/dtype.h>
#include <pumice/export.h>
#include <pumice/frames.h>
#include <pumice/handle.h>
#include <pumice/layout.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace pumice {

/// An integer q stands for the real number (q - zero point) * scale.
struct Quantization {
  DType dtype = DType::Int8;  ///< Int8, UInt8 or Int32
  std::vector<float> scales;
  std::vector<std::int32_t> zero_points;  ///< one for each scale
  /// The axis that has a scale for each position. Without it there is one scale in all.
  std::optional<int> axis;

  bool operator==(const Quantization&) const = default;
};

/// Elements on a GPU. A Tensor is a handle: copies refer to the same tensor, and see its changes.
/// Only read() waits for the GPU. A method that throws changes nothing.
class PUMICE_API Tensor {
 public:
  /// Queues an upload. `array` may be changed or freed as soon as this returns.
  explicit Tensor(const Array& array, const Device& device = Device::open(), Layout layout = {});

  /// A tensor whose elements are not set.
  static Tensor empty(DType dtype, Sizes sizes, Layout layout = {},
                      const Device& device = Device::open());
  /// A tensor that has no memory until bind().
  static Tensor unbound(DType dtype, Sizes sizes, Layout layout = {},
                        const Device& device = Device::open());

  DType dtype() const;
  const Sizes& sizes() const;
  const Device& device() const;
  Layout layout() const;

  /// The sizes with the packed axis rounded up to whole texels. A buffer has no padding.
  Sizes padded_sizes() const;
  /// In elements, over padded_sizes(). A view's are over the row-major elements of its base.
  Sizes strides() const;
  /// The texels in use along x, y and z; zeros for a buffer.
  std::array<std::int64_t, 3> extents() const;

  /// Waits for the work that makes this tensor and copies it to the host, in row-major order.
  /// Throws Error if that work failed. A quantized tensor gives its integers.
  Array read() const;
  /// The same into an array with this tensor's dtype and sizes.
  void read(const Array& array) const;
  /// Whether the work that makes this tensor has ended. It submits that work, but does not wait.
  bool ready() const;
  /// Queues and submits a copy to the host, and does not wait.
  Readback read_async() const;
  /// Queues an upload of an array with this tensor's dtype and sizes.
  void write(const Array& array) const;

  /// Each queues and submits a copy from or to staging memory with this tensor's dtype and sizes.
  Fence upload(const Staging& staging) const;
  Fence download(const Staging& staging) const;

  // Views share this tensor's elements, and keep its memory alive. Negative axes and positions
  // count from the end, as in PyTorch.
  /// One size may be -1. Throws if the strides allow no such view.
  Tensor view(Sizes sizes) const;
  /// As [begin:end:step] along an axis.
  Tensor slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1) const;
  Tensor select(int axis, std::int64_t index) const;
  /// A box, which must lie within the tensor.
  Tensor region(const Sizes& offsets, const Sizes& sizes) const;
  Tensor permuted(const std::vector<int>& order) const;
  Tensor transposed(int first, int second) const;
  bool is_view() const;

  /// Queues a copy into this tensor. `source` is broadcast, and converted to this dtype.
  void copy_from(const Tensor& source) const;

  /// A copy in another layout.
  Tensor to(Layout layout) const;
  /// A copy in another dtype. A quantized tensor gives its real values.
  Tensor to(DType dtype) const;

  /// Changes the sizes within the memory that the tensor has. A buffer keeps its bytes, and a
  /// texture its texels, but for what becomes padding.
  void resize(Sizes sizes) const;
  /// Changes the sizes and takes new memory, whose elements are not set.
  void reallocate(Sizes sizes) const;

  /// What bind() needs for the present sizes.
  Requirements requirements() const;
  /// Gives up the tensor's memory for the start of `allocation`. Work on the tensors that share it
  /// runs in the order of the calls. Buffers see each other's bytes; a texture's elements last
  /// until another of those tensors is used.
  void bind(const Allocation& allocation) const;
  bool has_memory() const;

  /// Null unless the tensor is quantized. Operators see the real values of a quantized tensor.
  const Quantization* quantization() const;
  /// A tensor that shares this one's integers and gives them a meaning, or with nullopt none.
  Tensor with_quantization(std::optional<Quantization> quantization) const;

  struct Impl;

 private:
  friend struct Access;
  explicit Tensor(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "Tensor"> impl_;
};

}  // namespace pumice
