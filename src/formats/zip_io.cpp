#include "formats/zip_io.h"

#include <algorithm>
#include <utility>

namespace pumice::formats {

/// Gives 0 if `work` throws.
template <typename Work>
auto ZipIo::guarded(void* self, const Work& work) noexcept {
  ZipIo& io = *static_cast<ZipIo*>(self);
  try {
    return work(io);
  } catch (...) {
    if (!io.error_) io.error_ = std::current_exception();
    return decltype(work(io)){};
  }
}

std::size_t ZipIo::read(std::span<std::byte> to) {
  constexpr std::uint64_t kWindowBytes = 1024;
  if (position_ >= end_) return 0;
  const std::size_t size = std::min<std::uint64_t>(to.size(), end_ - position_);
  if (size >= kWindowBytes) {
    input_.part(position_, size).copy_to(to.data());
  } else {
    if (position_ < window_start_ || position_ + size > window_start_ + window_.size()) {
      std::vector<std::byte> next(std::min(kWindowBytes, end_ - position_));
      input_.part(position_, next.size()).copy_to(next.data());
      window_ = std::move(next);
      window_start_ = position_;
    }
    std::ranges::copy(std::span(window_).subspan(position_ - window_start_, size), to.begin());
  }
  position_ += size;
  return size;
}

zlib_filefunc64_def ZipIo::functions() {
  const auto open = [](void* self, const void*, int) { return self; };
  const auto take = [](void* self, void*, void* to, uLong size) {
    return guarded(self, [&](ZipIo& io) {
      return static_cast<uLong>(io.read({static_cast<std::byte*>(to), size}));
    });
  };
  const auto put = [](void* self, void*, const void* from, uLong size) {
    return guarded(self, [&](ZipIo& io) {
      io.output_->write({static_cast<const std::byte*>(from), size});
      io.end_ = std::max(io.end_, io.position_ += size);
      return size;
    });
  };
  const auto tell = [](void* self, void*) -> ZPOS64_T {
    return static_cast<ZipIo*>(self)->position_;
  };
  const auto seek = [](void* self, void*, ZPOS64_T offset, int origin) -> long {
    const bool moved = guarded(self, [&](ZipIo& io) {
      if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += io.position_;
      if (origin == ZLIB_FILEFUNC_SEEK_END) offset += io.end_;
      if (io.output_ != nullptr) io.output_->seek(offset);
      io.position_ = offset;
      return true;
    });
    return moved ? 0 : -1;
  };
  const auto close = [](void*, void*) { return 0; };
  const auto has_failed = [](void* self, void*) {
    return static_cast<ZipIo*>(self)->error_ ? 1 : 0;
  };
  return {open, take, put, tell, seek, close, has_failed, this};
}

void ZipIo::throw_if_failed() {
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

}  // namespace pumice::formats
