#include "runtime/transfer.h"

#include <algorithm>

namespace pumice::runtime {
namespace {

constexpr std::int64_t kPartBytes = 64 << 20;

}  // namespace

gpu::Slice stage(gpu::Gpu& gpu, std::span<const std::byte> bytes) {
  gpu::Slice staged{gpu.memory().pooled(std::ssize(bytes), gpu::Heap::Upload), 0,
                    std::ssize(bytes)};
  gpu::write(*staged.resource, 0, bytes.data(), staged.bytes);
  return staged;
}

void upload(gpu::Gpu& gpu, std::span<const std::byte> from, const gpu::Slice& to) {
  gpu::Ticket previous = 0;
  for (std::int64_t done = 0; done < std::ssize(from); done += kPartBytes) {
    const std::int64_t bytes = std::min(std::ssize(from) - done, kPartBytes);
    const gpu::Ticket ticket = gpu.stream().copy(stage(gpu, from.subspan(done, bytes)),
                                                 {to.resource, to.offset + done, bytes});
    if (previous != 0) gpu.stream().wait(previous);
    previous = ticket;
  }
}

void download(gpu::Gpu& gpu, const gpu::Slice& from, std::span<std::byte> to) {
  const gpu::ResourcePtr staged =
      gpu.memory().pooled(std::min(std::ssize(to), kPartBytes), gpu::Heap::Download);
  std::int64_t done = 0;
  do {
    const std::int64_t bytes = std::min(std::ssize(to) - done, kPartBytes);
    gpu.stream().wait(
        gpu.stream().copy({from.resource, from.offset + done, bytes}, {staged, 0, bytes}));
    gpu::read(*staged, 0, to.data() + done, bytes);
    done += bytes;
  } while (done < std::ssize(to));
}

}  // namespace pumice::runtime
