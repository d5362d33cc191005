// The sizes and tensors of a Graph, which stand for those of later calls.
#pragma once

#include <pumice/dtype.h>
#include <pumice/export.h>
#include <pumice/handle.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace pumice {

class Graph;

/// An integer that is fixed, or that follows from the dimensions of a Graph.
class PUMICE_API Size {
 public:
  template <std::integral T>
  Size(T value) : fixed_(static_cast<std::int64_t>(value)) {}  // NOLINT(*-explicit-*)

  /// Nothing if it varies from call to call.
  std::optional<std::int64_t> fixed() const {
    guard_.check();
    return fixed_;
  }

  struct Impl;

 private:
  friend struct Access;
  explicit Size(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::MoveGuard<"Size"> guard_;
  std::optional<std::int64_t> fixed_;
  detail::Handle<Impl, "Size"> impl_;
};

PUMICE_API Size operator+(const Size& a, const Size& b);
PUMICE_API Size operator-(const Size& a, const Size& b);
PUMICE_API Size operator*(const Size& a, const Size& b);
/// Rounds down. The divisor must be positive.
PUMICE_API Size operator/(const Size& a, const Size& b);

/// A tensor in a Graph. Views share their elements, as in PyTorch.
class PUMICE_API Value {
 public:
  DType dtype() const;
  std::vector<Size> sizes() const;
  Graph graph() const;

  struct Impl;

 private:
  friend struct Access;
  explicit Value(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "Value"> impl_;
};

}  // namespace pumice
