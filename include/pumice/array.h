#pragma once

#include <pumice/dtype.h>
#include <pumice/export.h>
#include <pumice/handle.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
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

  /// Refers to the caller's memory, which must outlive the Array and all its copies. `data` may be
  /// null only if there are no elements.
  static Array borrow(DType dtype, Sizes sizes, void* data);

  /// Reads or writes NumPy's .npy format.
  static Array load(const std::filesystem::path& path);
  void save(const std::filesystem::path& path) const;

  DType dtype() const {
    guard_.check();
    return dtype_;
  }
  const Sizes& sizes() const {
    guard_.check();
    return sizes_;
  }
  std::span<std::byte> bytes() const {
    guard_.check();
    return {data_.get(), size_bytes_};
  }

  /// The elements, as the C++ type that matches dtype(). An integer of an element's size gives its
  /// bits, and so does a class of that size, such as your own for float16. Any other type throws.
  template <typename T>
  std::span<T> as() const {
    using Plain = std::remove_cv_t<T>;
    if constexpr (!std::is_same_v<Plain, std::byte>)
      check_view(sizeof(T), alignof(T), only_dtype<Plain>());
    return {reinterpret_cast<T*>(bytes().data()), size_bytes_ / sizeof(T)};
  }

 private:
  friend struct Access;

  /// Nothing for a type that may stand for the bits of any dtype.
  template <typename T>
  static constexpr std::optional<DType> only_dtype() {
    if (std::is_same_v<T, bool>) return DType::Bool;
    if (std::is_same_v<T, float>) return DType::Float32;
    if (std::is_same_v<T, double>) return DType::Float64;
// On Arm, GCC 12 has the macro, but the type only in C.
#if defined(__FLT16_MAX__) && (defined(__clang__) || defined(__SSE2__) || __GNUC__ >= 13)
    if (std::is_same_v<T, _Float16>) return DType::Float16;
#endif
    return {};
  }
  void check_view(std::size_t size, std::size_t alignment, std::optional<DType> only) const;

  Array(DType dtype, Sizes sizes, std::shared_ptr<std::byte> data);
  detail::MoveGuard<"Array"> guard_;
  DType dtype_;
  Sizes sizes_;
  std::size_t size_bytes_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace pumice
