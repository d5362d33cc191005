// What makes any use of an object that was moved from an Error. Nothing here is public.
#pragma once

#include <pumice/export.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <utility>

namespace pumice::detail {

[[noreturn]] PUMICE_API void throw_moved_from(const char* class_name);

template <std::size_t Length>
struct ClassName {
  // NOLINTNEXTLINE(*-explicit-*)
  constexpr ClassName(const char (&name)[Length]) { std::copy_n(name, Length, text.begin()); }
  std::array<char, Length> text{};
};

/// A shared pointer that throws where it would follow null.
template <typename Impl, ClassName Name>
class Handle {
 public:
  Handle() = default;
  Handle(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}  // NOLINT(*-explicit-*)

  Impl* operator->() const {
    if (!impl_) throw_moved_from(Name.text.data());
    return impl_.get();
  }
  Impl& operator*() const { return *operator->(); }
  const std::shared_ptr<Impl>& shared() const { return impl_; }
  bool operator==(const Handle&) const = default;

 private:
  std::shared_ptr<Impl> impl_;
};

/// A member that knows whether its object was moved from.
template <ClassName Name>
class MoveGuard {
 public:
  MoveGuard() = default;
  MoveGuard(const MoveGuard&) = default;
  MoveGuard& operator=(const MoveGuard&) = default;
  MoveGuard(MoveGuard&& other) noexcept : moved_(std::exchange(other.moved_, true)) {}
  /// A move onto itself counts, since it may empty the other members.
  MoveGuard& operator=(MoveGuard&& other) noexcept {
    moved_ = other.moved_;
    other.moved_ = true;
    return *this;
  }

  void check() const {
    if (moved_) throw_moved_from(Name.text.data());
  }

 private:
  bool moved_ = false;
};

}  // namespace pumice::detail
