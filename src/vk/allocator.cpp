// The implementation of the Vulkan Memory Allocator.
#define VK_NO_PROTOTYPES
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 1
#define VMA_IMPLEMENTATION
#include "vk/allocator.h"

#include <vk_mem_alloc.h>

namespace pumice::gpu {
namespace {

using Blocks = VmaVector<VmaDeviceMemoryBlock*, VmaStlAllocator<VmaDeviceMemoryBlock*>>;
Blocks& blocks_of(VmaBlockVector& owner);

/// An explicit instantiation may name a private member.
template <Blocks VmaBlockVector::* kMember>
struct Opening {
  friend Blocks& blocks_of(VmaBlockVector& owner) { return owner.*kMember; }
};
template struct Opening<&VmaBlockVector::m_Blocks>;

}  // namespace

void free_empty_blocks(VmaAllocator_T* allocator) {
  for (VmaBlockVector* owner : allocator->m_pBlockVectors) {
    if (owner == nullptr) continue;
    const VmaMutexLockWrite lock(owner->GetMutex(), allocator->m_UseMutex);
    Blocks& blocks = blocks_of(*owner);
    for (std::size_t i = blocks.size(); i-- > 0;) {
      if (!blocks[i]->m_pMetadata->IsEmpty()) continue;
      blocks[i]->Destroy(allocator);
      vma_delete(allocator, blocks[i]);
      VmaVectorRemove(blocks, i);
    }
  }
}

}  // namespace pumice::gpu
