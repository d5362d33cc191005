#pragma once

#include <pumice/device.h>
#include <pumice/dtype.h>
#include <pumice/export.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

namespace pumice {

using Sizes = std::vector<std::int64_t>;

/// Row-major elements in host memory. Copies share the elements.
class PUMICE_API Array {
 public:
  /// Allocates elements and leaves them unset.
  Array(DType dtype, Sizes sizes);

  /// Refers to the caller's memory, which must outlive the Array and all its copies.
  static Array borrow(DType dtype, Sizes sizes, void* data);

  /// Reads or writes NumPy's .npy format.
  static Array load(const std::filesystem::path& path);
  void save(const std::filesystem::path& path) const;

  DType dtype() const { return dtype_; }
  const Sizes& sizes() const { return sizes_; }
  std::span<std::byte> bytes() const { return {data_.get(), size_bytes_}; }

  /// The elements, seen as the C++ type that matches dtype().
  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data_.get()), size_bytes_ / sizeof(T)};
  }

 private:
  Array(DType dtype, Sizes sizes, std::shared_ptr<std::byte> data);
  DType dtype_;
  Sizes sizes_;
  std::size_t size_bytes_;
  std::shared_ptr<std::byte> data_;
};

/// Elements on a GPU. Copies share the elements.
class PUMICE_API Tensor {
 public:
  /// Queues an upload. `array` may be changed or freed as soon as this returns.
  explicit Tensor(const Array& array, const Device& device = Device::open());

  DType dtype() const;
  const Sizes& sizes() const;
  const Device& device() const;

  /// Waits for the work that makes this tensor and copies it to the host.
  /// Throws Error if that work failed.
  Array read() const;

  struct Impl;

 private:
  friend struct Access;
  explicit Tensor(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

}  // namespace pumice
