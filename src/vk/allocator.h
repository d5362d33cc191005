#pragma once

struct VmaAllocator_T;

namespace pumice::gpu {

/// The allocator keeps an empty block of each memory type, and has no call that frees it.
void free_empty_blocks(VmaAllocator_T* allocator);

}  // namespace pumice::gpu
