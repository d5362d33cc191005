#include "vk/interop.h"

#include <algorithm>

#include "base/math.h"
#include "vk/objects.h"

namespace pumice::gpu {
namespace {

Texel texel_of(vk::Format format) {
  // Sampling puts the channels of these in the order RGBA, and makes sRGB linear.
  for (const vk::Format colour :
       {vk::Format::eB8G8R8A8Unorm, vk::Format::eR8G8B8A8Srgb, vk::Format::eB8G8R8A8Srgb}) {
    if (format == colour) return Texel::UNorm8;
  }
  using enum Texel;
  for (const Texel texel : {Float32, Float16, Int32, Int16, Int8, UInt8, UNorm8})
    if (format_of(texel) == format) return texel;
  unsupported(
      "an image of the format {} cannot be wrapped; it needs four channels of float, signed "
      "integers, 8-bit unsigned integers or 8-bit colour",
      vk::to_string(format));
}

/// Of the layouts of Vulkan 1.0, two are for depth images. Later ones are numbered as extensions.
void check_layout(VkImageLayout layout) {
  constexpr int kFirstOfExtensions = 1'000'000'000;
  const int number = static_cast<int>(layout);
  if (number < 0 || (number > VK_IMAGE_LAYOUT_PREINITIALIZED && number < kFirstOfExtensions) ||
      layout == VK_IMAGE_LAYOUT_DEPTH_STENCIL_ATTACHMENT_OPTIMAL ||
      layout == VK_IMAGE_LAYOUT_DEPTH_STENCIL_READ_ONLY_OPTIMAL ||
      layout == VK_IMAGE_LAYOUT_MAX_ENUM) {
    fail("{} is not a VkImageLayout of a colour image", number);
  }
}

void expose(Gpu& gpu, const ResourcePtr& resource) {
  if (resource->loan) fail("the tensor is in your own memory, whose handle you have");
  resource->exposed = true;
  gpu.stream().prepare(resource);
}

}  // namespace

vulkan::Buffer expose_buffer(Gpu& gpu, const Slice& slice) {
  expose(gpu, slice.resource);
  return {slice.resource->buffer, buffer_usage(gpu.core()), static_cast<VkDeviceSize>(slice.offset),
          static_cast<VkDeviceSize>(slice.bytes)};
}

vulkan::Image expose_image(Gpu& gpu, const ResourcePtr& resource) {
  expose(gpu, resource);
  const Region& region = resource->region;
  const auto side = [&](int i) { return static_cast<std::uint32_t>(region.extents.at(i)); };
  return {resource->image,
          region.kind == Backing::Texture3D ? VK_IMAGE_TYPE_3D : VK_IMAGE_TYPE_2D,
          static_cast<VkFormat>(format_of(region.texel)),
          {side(0), side(1), side(2)},
          image_usage(gpu.core())};
}

Slice borrow(Gpu& gpu, const vulkan::Buffer& buffer) {
  Core& core = gpu.core();
  const Capabilities& caps = gpu.caps();
  if (buffer.buffer == VK_NULL_HANDLE) fail("the buffer is null");
  if ((buffer.usage & VK_BUFFER_USAGE_STORAGE_BUFFER_BIT) == 0)
    fail("a wrapped buffer needs VK_BUFFER_USAGE_STORAGE_BUFFER_BIT");
  const vk::DeviceSize alignment =
      std::max<vk::DeviceSize>(core.survey.properties.limits.minStorageBufferOffsetAlignment, 16);
  if (buffer.offset % alignment != 0)
    fail("the offset {} is no multiple of {}, as this device needs", buffer.offset, alignment);

  auto resource = std::make_shared<Resource>(core, Region{});
  resource->loan = Loan{};
  resource->buffer = buffer.buffer;
  const auto most = static_cast<vk::DeviceSize>(requirements_of(*resource).bytes);
  if (buffer.offset > most || buffer.bytes > most - buffer.offset) {
    fail("{} bytes from the offset {} do not lie within the buffer, which has at most {}",
         buffer.bytes, buffer.offset, most);
  }
  const auto offset = static_cast<int64_t>(buffer.offset);
  auto bytes = static_cast<int64_t>(buffer.bytes / 4 * 4);
  if (bytes == 0) fail("a wrapped buffer needs at least 4 bytes");
  if ((buffer.usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT) == 0)
    bytes = std::min(bytes, caps.binding_bytes / 4 * 4);
  resource->region.bytes = offset + bytes;
  return {resource, offset, bytes};
}

Slice borrow(Gpu& gpu, const vulkan::Image& image) {
  if (image.image == VK_NULL_HANDLE) fail("the image is null");
  if (image.type != VK_IMAGE_TYPE_2D && image.type != VK_IMAGE_TYPE_3D)
    fail("a wrapped image must have two or three dimensions");
  check_layout(image.entry_layout);
  check_layout(image.exit_layout);
  const auto format = static_cast<vk::Format>(image.format);
  const Texel texel = texel_of(format);
  const Loan loan{
      .entry = static_cast<vk::ImageLayout>(image.entry_layout),
      .exit = static_cast<vk::ImageLayout>(image.exit_layout),
      .sampled = (image.usage & VK_IMAGE_USAGE_SAMPLED_BIT) != 0,
      .storage = (image.usage & VK_IMAGE_USAGE_STORAGE_BIT) != 0 && format == format_of(texel)};
  if (!loan.sampled && !loan.storage)
    fail("a wrapped image needs VK_IMAGE_USAGE_SAMPLED_BIT or VK_IMAGE_USAGE_STORAGE_BIT");
  if (loan.exit == vk::ImageLayout::eUndefined || loan.exit == vk::ImageLayout::ePreinitialized)
    fail("an image cannot be handed back in the layout {}", vk::to_string(loan.exit));

  const bool deep = image.type == VK_IMAGE_TYPE_3D;
  auto resource = std::make_shared<Resource>(
      gpu.core(), Region{0,
                         deep ? Backing::Texture3D : Backing::Texture2D,
                         texel,
                         {image.extent.width, image.extent.height, deep ? image.extent.depth : 1}});
  resource->loan = loan;
  resource->image = image.image;
  create_view(*resource, format);
  return {resource};
}

}  // namespace pumice::gpu
