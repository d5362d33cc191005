// The application's own buffers and images as resources, and the reverse.
#pragma once

#include <pumice/vulkan.h>

#include "vk/gpu.h"

namespace pumice::gpu {

Slice borrow(Gpu& gpu, const vulkan::Buffer& buffer);
Slice borrow(Gpu& gpu, const vulkan::Image& image);

/// The reverse. From now on the resource is taken and handed back as a borrowed one is.
vulkan::Buffer expose_buffer(Gpu& gpu, const Slice& slice);
vulkan::Image expose_image(Gpu& gpu, const ResourcePtr& resource);

}  // namespace pumice::gpu
