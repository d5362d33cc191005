// The application's own buffers and images as resources.
#pragma once

#include <pumice/vulkan.h>

#include "vk/gpu.h"

namespace pumice::gpu {

Slice borrow(Gpu& gpu, const vulkan::Buffer& buffer);
Slice borrow(Gpu& gpu, const vulkan::Image& image);

}  // namespace pumice::gpu
