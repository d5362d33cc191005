#include "c/boundary.h"

#include <array>

namespace pumice::c {
namespace {

// It takes no memory of the heap, which may be what has run out.
thread_local std::array<char, 4096> message;  // NOLINT(*-non-const-global-variables)

pumice_status report(pumice_status status, std::string_view text) {
  copy_text(text, message);
  return status;
}

}  // namespace

void copy_text(std::string_view text, std::span<char> to) noexcept {
  std::size_t size = std::min(text.size(), to.size() - 1);
  while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
  *std::copy_n(text.begin(), size, to.begin()) = '\0';
}

pumice_status report_exception() noexcept {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return report(refusal.status, refusal.what());
  } catch (const UnsupportedError& error) {
    return report(error.out_of_memory ? PUMICE_OUT_OF_MEMORY : PUMICE_UNSUPPORTED, error.what());
  } catch (const Error& error) {
    return report(error.out_of_memory ? PUMICE_OUT_OF_MEMORY : PUMICE_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return report(PUMICE_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(PUMICE_ERROR, error.what());
  } catch (...) {
    return report(PUMICE_ERROR, "a callback has thrown an exception");
  }
}

}  // namespace pumice::c

const char* pumice_last_error() { return pumice::c::message.data(); }

const char* pumice_status_name(pumice_status status) {
  constexpr std::array kNames{"PUMICE_OK",
                              "PUMICE_ERROR",
                              "PUMICE_UNSUPPORTED",
                              "PUMICE_OUT_OF_MEMORY",
                              "PUMICE_INVALID_HANDLE",
                              "PUMICE_INVALID_ARGUMENT",
                              "PUMICE_SHORT_BUFFER",
                              "PUMICE_WRONG_DTYPE"};
  return status >= 0 && status < std::ssize(kNames) ? kNames.at(status) : "no status";
}

const char* pumice_version() { return PUMICE_VERSION; }
