// Gives minizip Pumice's own files to read and write.
#pragma once

#include <minizip/ioapi.h>

#include <exception>
#include <vector>

#include "base/platform.h"

namespace pumice::formats {

/// No exception may pass through minizip, so one waits here for throw_if_failed().
class ZipIo {
 public:
  explicit ZipIo(Bytes input) : input_(std::move(input)), end_(input_.data.size()) {}
  explicit ZipIo(File& output) : output_(&output) {}

  /// They refer to this object.
  zlib_filefunc64_def functions();
  const Bytes& input() const { return input_; }
  void throw_if_failed();

 private:
  template <typename Work>
  static auto guarded(void* self, const Work& work) noexcept;
  std::size_t read(std::span<std::byte> to);

  Bytes input_;
  File* output_ = nullptr;
  std::uint64_t position_ = 0;
  std::uint64_t end_ = 0;
  std::exception_ptr error_;
  /// minizip reads each field by itself, so small reads come from here.
  std::vector<std::byte> window_;
  std::uint64_t window_start_ = 0;
};

}  // namespace pumice::formats
