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

template <typename Kind>
[[noreturn]] void throw_as(const std::string& message, bool out_of_memory) {
  Kind error(message);
  error.out_of_memory = out_of_memory;
  throw Kind(error);
}

template <typename Kind = Error, typename... Args>
[[noreturn]] void no_room(fmt::format_string<Args...> format, Args&&... args) {
  throw_as<Kind>(fmt::format(format, std::forward<Args>(args)...), true);
}

/// Runs `body`. If it throws an Error, `context()` goes before the message and all else is kept.
template <typename Context, typename Body>
auto with_context(const Context& context, const Body& body) {
  try {
    return body();
  } catch (const UnsupportedError& error) {
    throw_as<UnsupportedError>(fmt::format("{}: {}", context(), error.what()), error.out_of_memory);
  } catch (const Error& error) {
    throw_as<Error>(fmt::format("{}: {}", context(), error.what()), error.out_of_memory);
  }
}

}  // namespace pumice
