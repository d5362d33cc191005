// What a loop with several frames in flight needs: fences, and copies that nobody waits for.
#pragma once

#include <pumice/array.h>
#include <pumice/device.h>
#include <pumice/export.h>
#include <pumice/handle.h>

#include <chrono>
#include <memory>

namespace pumice {

/// A point in a device's queue. Copies refer to the same point, and threads may share them.
class PUMICE_API Fence {
 public:
  /// The point after all work so far, which it submits.
  explicit Fence(const Device& device);

  /// Whether wait() would return or throw at once.
  bool ready() const;
  /// Throws Error if the work has failed. It does not wait for what was queued later.
  void wait() const;
  /// The same, but gives false once `limit` has passed.
  bool wait_for(std::chrono::nanoseconds limit) const;

  struct Impl;

 private:
  friend struct Access;
  explicit Fence(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "Fence"> impl_;
};

/// The elements of a tensor on their way to the host, from Tensor::read_async().
class PUMICE_API Readback {
 public:
  /// Whether get() would wait for no more than a copy.
  bool ready() const;
  /// The elements that the tensor had when the read began. Throws Error if its work has failed.
  Array get() const;

  struct Impl;

 private:
  friend struct Access;
  explicit Readback(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "Readback"> impl_;
};

/// Host memory that stays mapped, and that the GPU copies from and to by itself. Leave its elements
/// alone between Tensor::upload() or download() and the end of that call's Fence.
class PUMICE_API Staging {
 public:
  /// The elements are not set.
  Staging(DType dtype, Sizes sizes, const Device& device = Device::open());

  /// The memory itself, which lasts as long as this object or any copy of the array.
  const Array& array() const;

  struct Impl;

 private:
  friend struct Access;
  detail::Handle<Impl, "Staging"> impl_;
};

}  // namespace pumice
