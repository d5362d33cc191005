#pragma once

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

  /// Copies `elements`, which must take as many bytes as the sizes call for.
  static Array copy_of(DType dtype, Sizes sizes, std::span<const std::byte> elements);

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

}  // namespace pumice
