// Pumice inside an application that uses Vulkan itself.
#pragma once

#include <pumice/pumice.h>
#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <mutex>

namespace pumice::vulkan {

/// The application's own device. Its handles must outlive the Device and all that is made on it.
struct DeviceHandles {
  VkInstance instance = VK_NULL_HANDLE;
  std::uint32_t api_version = VK_API_VERSION_1_1;  ///< as in the instance's VkApplicationInfo
  VkPhysicalDevice physical_device = VK_NULL_HANDLE;
  VkDevice device = VK_NULL_HANDLE;
  /// What `device` was created with. Pumice uses no feature or extension that it does not enable.
  const VkDeviceCreateInfo* created_with = nullptr;
  std::uint32_t queue_family = 0;  ///< it must offer compute
  VkQueue queue = VK_NULL_HANDLE;
  /// Locked around each use of a queue, for applications that submit from other threads.
  std::mutex* queue_mutex = nullptr;
  /// A second queue, if there is one to spare. With it, Tensor::read() need not wait behind later
  /// work on a GPU that has memory of its own.
  VkQueue transfer_queue = VK_NULL_HANDLE;
  std::uint32_t transfer_queue_family = 0;
};

/// When the last use of the Device ends, Pumice waits for its own work and frees its own objects.
PUMICE_API Device adopt(const DeviceHandles& handles);

struct Buffer {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkBufferUsageFlags usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;  ///< as it was created with
  VkDeviceSize offset = 0;
  VkDeviceSize bytes = 0;  ///< that the tensor may take, from `offset`
};

/// Only the first mip level and the first layer are used.
struct Image {
  VkImage image = VK_NULL_HANDLE;
  VkImageType type = VK_IMAGE_TYPE_2D;
  VkFormat format = VK_FORMAT_UNDEFINED;
  VkExtent3D extent = {};
  /// As it was created with. Reading needs SAMPLED, and writing needs STORAGE.
  VkImageUsageFlags usage = 0;
  VkImageLayout entry_layout = VK_IMAGE_LAYOUT_GENERAL;  ///< whenever Pumice takes it
  VkImageLayout exit_layout = VK_IMAGE_LAYOUT_GENERAL;   ///< whenever Pumice hands it back
};

/// A tensor in the application's memory, with no copy. Pumice takes the memory when an operator
/// first uses it, after all earlier work on the queue. It hands it back at the next signal(),
/// Device::flush() or Device::synchronize().
PUMICE_API Tensor wrap(const Device& device, const Buffer& buffer, DType dtype, Sizes sizes,
                       Packing packing = Packing::Width);
/// The dtype follows from the format.
PUMICE_API Tensor wrap(const Device& device, const Image& image, Sizes sizes,
                       Packing packing = Packing::Channels);

/// The buffer or image of a tensor on an adopted device, which stays the tensor's. From now on
/// Pumice takes it and hands it back as if it were wrapped, an image in VK_IMAGE_LAYOUT_GENERAL.
/// Keep the tensor, with that memory, until your own work on it has finished.
PUMICE_API Buffer buffer_of(const Tensor& tensor);
PUMICE_API Image image_of(const Tensor& tensor);

/// Makes all work that is queued from now on wait for a semaphore. `value` is that of a timeline
/// semaphore. The signal of a binary semaphore must have been submitted.
PUMICE_API void wait(const Device& device, VkSemaphore semaphore, std::uint64_t value = 0);

/// Submits all queued work, hands back wrapped memory, and then signals a semaphore.
PUMICE_API void signal(const Device& device, VkSemaphore semaphore, std::uint64_t value = 0);

}  // namespace pumice::vulkan
