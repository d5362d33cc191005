// What every function of <pumice/c.h> does: it checks its pointers, and turns errors into statuses.
#pragma once

#include <pumice/c.h>

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace pumice::c {

/// A fault in the arguments that has a status of its own.
class Refusal : public Error {
 public:
  Refusal(pumice_status code, const std::string& message) : Error(message), status(code) {}
  pumice_status status;
};

template <typename... Args>
[[noreturn]] void refuse(pumice_status status, fmt::format_string<Args...> format, Args&&... args) {
  throw Refusal(status, fmt::format(format, std::forward<Args>(args)...));
}

/// Notes the exception that is being handled as this thread's last error.
pumice_status report_exception() noexcept;

pumice_status guarded(const auto& body) noexcept {
  try {
    body();
    return PUMICE_OK;
  } catch (...) {
    return report_exception();
  }
}

template <typename T>
T& at(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse(PUMICE_INVALID_ARGUMENT, "{} is null", name);
  return *pointer;
}

inline std::string_view text_at(const char* text, std::string_view name) { return &at(text, name); }

/// `most` keeps a wild count, such as a negative one, from being followed.
template <typename T>
std::span<T> list_at(T* first, std::size_t count, std::size_t most, std::string_view name) {
  if (count > most)
    refuse(PUMICE_INVALID_ARGUMENT, "{} has {} items, and the limit is {}", name, count, most);
  return {count > 0 ? &at(first, name) : nullptr, count};
}

template <typename T>
std::vector<T> copy_of(const T* first, std::size_t count, std::size_t most, std::string_view name) {
  const std::span<const T> list = list_at(first, count, most, name);
  return {list.begin(), list.end()};
}

template <typename T>
std::span<T> room_at(T* first, std::size_t capacity, std::size_t needed, std::string_view name) {
  if (capacity < needed)
    refuse(PUMICE_SHORT_BUFFER, "{} has a length of {}, but needs {}", name, capacity, needed);
  return list_at(first, needed, needed, name);
}

/// Gives the count, and unless that is all that is asked for, the items.
template <typename T>
void give_list(const std::vector<T>& items, T* first, std::size_t capacity, std::size_t* count,
               std::string_view name) {
  if (count != nullptr) *count = items.size();
  if (count != nullptr && first == nullptr && capacity == 0) return;
  std::ranges::copy(items, room_at(first, capacity, items.size(), name).begin());
}

/// Cuts the text where a character starts, if it does not fit with a zero after it.
void copy_text(std::string_view text, std::span<char> to) noexcept;

template <typename Enum>
Enum enum_from(std::int64_t value, Enum last, std::string_view name) {
  if (value < 0 || value > static_cast<std::int64_t>(last))
    refuse(PUMICE_INVALID_ARGUMENT, "{} is no {}", value, name);
  return static_cast<Enum>(value);
}

}  // namespace pumice::c
