#pragma once

#include <fmt/format.h>
#include <pumice/error.h>

#include <utility>

namespace pumice {

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> format, Args&&... args) {
  throw UnsupportedError(fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `body`. If it throws an Error, `context()` goes before the message and the type is kept.
template <typename Context, typename Body>
auto with_context(const Context& context, const Body& body) {
  try {
    return body();
  } catch (const UnsupportedError& error) {
    unsupported("{}: {}", context(), error.what());
  } catch (const Error& error) {
    fail("{}: {}", context(), error.what());
  }
}

}  // namespace pumice
