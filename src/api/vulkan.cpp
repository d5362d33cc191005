#include <pumice/vulkan.h>

#include <bit>

#include "api/impl.h"
#include "vk/interop.h"

namespace pumice::vulkan {
namespace {

DType dtype_of(Texel texel) {
  for (const DType dtype : {DType::Float16, DType::Int32, DType::Int16, DType::Int8, DType::UInt8})
    if (texel_for(dtype) == texel) return dtype;
  return DType::Float32;
}

gpu::Semaphore semaphore_at(VkSemaphore semaphore, std::uint64_t value) {
  if (semaphore == VK_NULL_HANDLE) fail("the semaphore is null");
  return {std::bit_cast<std::uint64_t>(semaphore), value};
}

/// Other devices have no handles that an application could have used.
gpu::Gpu& adopted(const Device& device) {
  if (device.info().index >= 0) fail("the device is not one from vulkan::adopt");
  return gpu_of(device);
}

}  // namespace

Device adopt(const DeviceHandles& handles) {
  return Access::wrap<Device>(std::make_shared<Device::Impl>(handles));
}

Tensor wrap(const Device& device, const Buffer& buffer, DType dtype, Sizes sizes, Packing packing) {
  gpu::Gpu& gpu = adopted(device);
  api::TensorType type(dtype, std::move(sizes), {Backing::Buffer, packing}, gpu.caps());
  gpu::Slice memory = gpu::borrow(gpu, buffer);
  api::check_room(type, memory);
  return api::make_tensor({device, std::move(type), std::move(memory)});
}

Tensor wrap(const Device& device, const Image& image, Sizes sizes, Packing packing) {
  gpu::Gpu& gpu = adopted(device);
  gpu::Slice memory = gpu::borrow(gpu, image);
  const Region& region = gpu::region_of(*memory.resource);
  api::TensorType type(dtype_of(region.texel), std::move(sizes), {region.kind, packing},
                       gpu.caps());
  type.region.texel = region.texel;
  api::check_room(type, memory);
  return api::make_tensor({device, std::move(type), std::move(memory)});
}

Buffer buffer_of(const Tensor& tensor) {
  const Tensor::Impl& impl = Access::impl(tensor);
  gpu::Gpu& gpu = adopted(impl.device);
  if (impl.type.region.is_image()) fail("the tensor is a texture; image_of() gives its handle");
  const std::optional<gpu::Slice> bytes = impl.bytes_in_order();
  if (!bytes) fail("the elements of the view have gaps or another order; ask its base");
  return gpu::expose_buffer(gpu, *bytes);
}

Image image_of(const Tensor& tensor) {
  const Tensor::Impl& impl = Access::impl(tensor);
  gpu::Gpu& gpu = adopted(impl.device);
  if (!impl.type.region.is_image()) fail("the tensor is a buffer; buffer_of() gives its handle");
  if (impl.view) fail("a view has no image of its own; ask its base");
  return gpu::expose_image(gpu, impl.bound_memory().resource);
}

void wait(const Device& device, VkSemaphore semaphore, std::uint64_t value) {
  adopted(device).stream().wait(semaphore_at(semaphore, value));
}

void signal(const Device& device, VkSemaphore semaphore, std::uint64_t value) {
  adopted(device).stream().signal(semaphore_at(semaphore, value));
}

}  // namespace pumice::vulkan
