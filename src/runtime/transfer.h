// Bytes between the host and buffers of Pumice's own.
#pragma once

#include <span>

#include "vk/gpu.h"

namespace pumice::runtime {

/// A new buffer with these bytes in it, or on their way to it.
gpu::Slice stage(gpu::Gpu& gpu, std::span<const std::byte> bytes);
/// From a mapped buffer that has been waited for.
void unstage(gpu::Gpu& gpu, const gpu::Slice& from, std::span<std::byte> to);
/// Queues the copy, or on unified memory that no work uses makes it at once. Staging memory stays
/// small, so a large one waits for its own first parts.
void upload(gpu::Gpu& gpu, std::span<const std::byte> from, const gpu::Slice& to);

/// Whether download() can get at a buffer without waiting behind later work.
bool can_overtake(gpu::Gpu& gpu, const gpu::Resource& buffer);
/// Waits for the work that writes `from`, and for the copy.
void download(gpu::Gpu& gpu, const gpu::Slice& from, std::span<std::byte> to);

void zero(gpu::Gpu& gpu, const gpu::Slice& slice);

}  // namespace pumice::runtime
