// An application with its own Vulkan device classifies its own VkImage, which stays on the GPU.
#include <pumice/vulkan.h>

#include <algorithm>
#include <iostream>
#include <vulkan/vulkan_raii.hpp>

namespace {

std::uint32_t compute_family(const vk::raii::PhysicalDevice& physical) {
  const auto families = physical.getQueueFamilyProperties();
  std::uint32_t family = 0;
  while (!(families.at(family).queueFlags & vk::QueueFlagBits::eCompute)) ++family;
  return family;
}

/// What a renderer or a camera pipeline has already.
struct Application {
  vk::raii::Context context;
  vk::ApplicationInfo about{"own_image", 1, nullptr, 0, VK_API_VERSION_1_1};
  vk::raii::Instance instance{context, vk::InstanceCreateInfo({}, &about)};
  vk::raii::PhysicalDevice physical = instance.enumeratePhysicalDevices().at(0);
  std::uint32_t family = compute_family(physical);
  float priority = 1;
  vk::DeviceQueueCreateInfo queues{{}, family, 1, &priority};
  vk::DeviceCreateInfo device_info{{}, queues};
  vk::raii::Device device{physical, device_info};
  vk::raii::Queue queue = device.getQueue(family, 0);
  vk::raii::CommandPool pool{device, vk::CommandPoolCreateInfo({}, family)};

  template <typename Resource>
  vk::raii::DeviceMemory memory_for(const Resource& resource, vk::MemoryPropertyFlags flags) const {
    const vk::MemoryRequirements needs = resource.getMemoryRequirements();
    const auto types = physical.getMemoryProperties().memoryTypes;
    std::uint32_t type = 0;
    while ((needs.memoryTypeBits >> type & 1U) == 0 ||
           (types.at(type).propertyFlags & flags) != flags)
      ++type;
    vk::raii::DeviceMemory memory(device, vk::MemoryAllocateInfo(needs.size, type));
    resource.bindMemory(*memory, 0);
    return memory;
  }
};

/// Fills an image, leaves it in the layout of a transfer's target, and signals `drawn`.
class Drawing {
 public:
  Drawing(const Application& app, const pumice::Array& pixels, vk::Image image, vk::Extent3D extent,
          vk::Semaphore drawn)
      : queue_(app.queue),
        staging_(app.device, {{}, pixels.bytes().size(), vk::BufferUsageFlagBits::eTransferSrc}),
        memory_(app.memory_for(staging_, vk::MemoryPropertyFlagBits::eHostVisible |
                                             vk::MemoryPropertyFlagBits::eHostCoherent)),
        commands_(app.device, {*app.pool, vk::CommandBufferLevel::ePrimary, 1}) {
    std::ranges::copy(pixels.bytes(), static_cast<std::byte*>(memory_.mapMemory(0, VK_WHOLE_SIZE)));
    constexpr auto kColor = vk::ImageAspectFlagBits::eColor;
    constexpr auto kTarget = vk::ImageLayout::eTransferDstOptimal;
    const vk::raii::CommandBuffer& commands = commands_[0];
    commands.begin({});
    commands.pipelineBarrier(
        vk::PipelineStageFlagBits::eTopOfPipe, vk::PipelineStageFlagBits::eTransfer, {}, {}, {},
        vk::ImageMemoryBarrier({}, vk::AccessFlagBits::eTransferWrite, {}, kTarget, app.family,
                               app.family, image, {kColor, 0, 1, 0, 1}));
    commands.copyBufferToImage(*staging_, image, kTarget,
                               vk::BufferImageCopy(0, 0, 0, {kColor, 0, 0, 1}, {}, extent));
    commands.end();
    queue_.submit(vk::SubmitInfo({}, {}, *commands, drawn));
  }
  Drawing(const Drawing&) = delete;
  Drawing& operator=(const Drawing&) = delete;
  ~Drawing() { queue_.getDispatcher()->vkQueueWaitIdle(*queue_); }

 private:
  const vk::raii::Queue& queue_;
  vk::raii::Buffer staging_;
  vk::raii::DeviceMemory memory_;
  vk::raii::CommandBuffers commands_;
};

void classify(const char* model, const pumice::Array& pixels) {
  const pumice::Sizes& sizes = pixels.sizes();
  if (pixels.dtype() != pumice::DType::UInt8 || sizes.size() != 3 || sizes[2] != 4 ||
      pixels.bytes().empty()) {
    throw pumice::Error("the pixels must be uint8 with the shape [height, width, 4]");
  }
  const Application app;
  const vk::Extent3D extent(sizes[1], sizes[0], 1);
  const auto usage = vk::ImageUsageFlagBits::eTransferDst | vk::ImageUsageFlagBits::eSampled;
  const vk::raii::Image image(
      app.device,
      vk::ImageCreateInfo({}, vk::ImageType::e2D, vk::Format::eR8G8B8A8Unorm, extent, 1, 1)
          .setUsage(usage));
  const auto memory = app.memory_for(image, vk::MemoryPropertyFlagBits::eDeviceLocal);
  const vk::raii::Semaphore drawn(app.device, vk::SemaphoreCreateInfo());
  const Drawing drawing(app, pixels, *image, extent, *drawn);
  const VkDeviceCreateInfo& device_info = app.device_info;

  // Pumice's objects come last, so they go before the application's.
  const pumice::Device device = pumice::vulkan::adopt({.instance = *app.instance,
                                                       .physical_device = *app.physical,
                                                       .device = *app.device,
                                                       .created_with = &device_info,
                                                       .queue_family = app.family,
                                                       .queue = *app.queue});
  const pumice::Program program = pumice::Program::load(model, device);
  const pumice::Tensor input =
      pumice::vulkan::wrap(device,
                           {.image = *image,
                            .format = VK_FORMAT_R8G8B8A8_UNORM,
                            .extent = extent,
                            .usage = static_cast<VkImageUsageFlags>(usage),
                            .entry_layout = VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL,
                            .exit_layout = VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL},
                           {1, 3, sizes[0], sizes[1]});
  pumice::vulkan::wait(device, *drawn);
  const pumice::Tensor scores = program.run({input}).at(0);
  device.flush();  // The image is the application's again, for what it submits from here on.

  const pumice::Array output = scores.to(pumice::DType::Float32).read();
  if (output.bytes().empty()) throw pumice::Error("the model gives no scores");
  const auto best = std::ranges::max_element(output.as<float>());
  std::cout << "class " << best - output.as<float>().begin() << ", score " << *best << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: own_image MODEL.pt2 RGBA_PIXELS.npy\n";
    return 2;
  }
  try {
    classify(argv[1], pumice::Array::load(argv[2]));
  } catch (const std::exception& error) {
    std::cerr << "own_image: " << error.what() << '\n';
    return 1;
  }
}
