#include "vk/core.h"

#include <pumice/vulkan.h>

#include <algorithm>
#include <bit>

#include "base/log.h"

namespace pumice::gpu {
namespace {

std::unique_ptr<Instance> adopt_instance(const vulkan::DeviceHandles& handles) {
  if (handles.instance == nullptr || handles.physical_device == nullptr ||
      handles.device == nullptr || handles.queue == nullptr || handles.created_with == nullptr) {
    fail("adopting a device takes its instance, physical device, create info and a queue");
  }
  auto instance = Instance::load();
  instance->handle = vk::raii::Instance(instance->loader, handles.instance);
  return instance;
}

Features features_of(const vk::raii::PhysicalDevice& physical,
                     const vulkan::DeviceHandles& handles) {
  const std::uint32_t version = std::min(handles.api_version, physical.getProperties().apiVersion);
  Features features = enabled_features(*handles.created_with, version);
  if (features.v12.vulkanMemoryModel != 0 && features.v12.vulkanMemoryModelDeviceScope == 0)
    fail("with vulkanMemoryModel enabled, Pumice's atomics need vulkanMemoryModelDeviceScope too");
  return features;
}

/// A family with a queue beside the first of `main`. One that only copies is an engine of its own.
std::optional<std::uint32_t> side_family_of(const vk::raii::PhysicalDevice& physical,
                                            std::uint32_t main) {
  using enum vk::QueueFlagBits;
  const auto families = physical.getQueueFamilyProperties();
  std::optional<std::pair<int, std::uint32_t>> best;
  for (std::uint32_t i = 0; i < families.size(); ++i) {
    const vk::QueueFlags kinds = families[i].queueFlags;
    if (!(kinds & (eTransfer | eCompute | eGraphics)) ||
        families[i].queueCount <= (i == main ? 1U : 0U))
      continue;
    const std::pair found(
        i == main
            ? 32
            : std::popcount(static_cast<VkQueueFlags>(kinds & ~vk::QueueFlags(eSparseBinding))),
        i);
    if (!best || found < *best) best = found;
  }
  return best ? std::optional(best->second) : std::nullopt;
}

}  // namespace

Core::Core(Survey chosen) : instance(Instance::get()), survey(std::move(chosen)) {
  const Timed timed("creating the device");
  const std::optional<std::uint32_t> side = side_family_of(survey.physical, survey.queue_family);
  const bool shares_family = side == survey.queue_family;
  constexpr std::array kPriorities{1.0F, 1.0F};
  const auto queues_of = [&](std::uint32_t family, std::uint32_t count) {
    return vk::DeviceQueueCreateInfo{
        .queueFamilyIndex = family, .queueCount = count, .pQueuePriorities = kPriorities.data()};
  };
  const std::array queues{queues_of(survey.queue_family, shares_family ? 2 : 1),
                          queues_of(side.value_or(0), 1)};
  FeatureChain features(survey.features(), false);
  std::vector<const char*> extensions = survey.plain_extensions();
  std::ranges::copy(features.extensions(), std::back_inserter(extensions));
  const vk::DeviceCreateInfo info{
      .pNext = features.head(),
      .queueCreateInfoCount = side && !shares_family ? 2U : 1U,
      .pQueueCreateInfos = queues.data(),
      .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
      .ppEnabledExtensionNames = extensions.data()};
  device = survey.physical.createDevice(info);
  enabled = enabled_features(info, std::min(survey.properties.apiVersion, vk::ApiVersion13));
  queue = device.getQueue(survey.queue_family, 0);
  families = {survey.queue_family, side.value_or(survey.queue_family)};
  if (side) side_queue = device.getQueue(*side, shares_family ? 1 : 0);
  create_allocator();
}

Core::Core(const vulkan::DeviceHandles& handles)
    : adopted(adopt_instance(handles)), instance(*adopted), queue_mutex(handles.queue_mutex) {
  const vk::raii::PhysicalDevice physical(instance.handle, handles.physical_device);
  enabled = features_of(physical, handles);
  auto found = survey_device(physical, enabled);
  if (!found) fail("the instance and the device must have Vulkan 1.1 or later");
  const auto offered = physical.getQueueFamilyProperties();
  if (handles.queue_family >= offered.size() ||
      !(offered[handles.queue_family].queueFlags & vk::QueueFlagBits::eCompute)) {
    fail("the queue family {} does not offer compute", handles.queue_family);
  }
  const std::uint32_t side_family =
      handles.transfer_queue != nullptr ? handles.transfer_queue_family : handles.queue_family;
  using enum vk::QueueFlagBits;
  if (side_family >= offered.size() ||
      !(offered[side_family].queueFlags & (eTransfer | eCompute | eGraphics)))
    fail("the queue family {} does not offer transfers", side_family);
  families = {handles.queue_family, side_family};
  survey = *std::move(found);
  survey.queue_family = handles.queue_family;
  survey.timestamp_bits = offered[handles.queue_family].timestampValidBits;
  has_timelines = enabled.api_version >= vk::ApiVersion12 ||
                  enabled.extensions.contains(vk::KHRTimelineSemaphoreExtensionName);
  device = vk::raii::Device(survey.physical, handles.device);
  try {
    queue = vk::raii::Queue(device, handles.queue);
    if (handles.transfer_queue != nullptr)
      side_queue = vk::raii::Queue(device, handles.transfer_queue);
    create_allocator();
  } catch (...) {
    device.release();
    throw;
  }
}

void Core::create_allocator() {
  const VmaVulkanFunctions functions{
      .vkGetInstanceProcAddr = instance.handle.getDispatcher()->vkGetInstanceProcAddr,
      .vkGetDeviceProcAddr = device.getDispatcher()->vkGetDeviceProcAddr};
  constexpr VkDeviceSize kBlockBytes = 64 << 20;
  constexpr VkDeviceSize kLeastBlockBytes = 1 << 20;
  VmaAllocatorCreateFlags flags = 0;
  if (survey.caps.buffer_address) flags |= VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT;
  if (survey.tells_budget) flags |= VMA_ALLOCATOR_CREATE_EXT_MEMORY_BUDGET_BIT;
  const VmaAllocatorCreateInfo info{
      .flags = flags,
      .physicalDevice = *survey.physical,
      .device = *device,
      .preferredLargeHeapBlockSize = std::clamp<VkDeviceSize>(
          std::bit_floor(survey.memory_bytes / 16), kLeastBlockBytes, kBlockBytes),
      .pVulkanFunctions = &functions,
      .instance = *instance.handle,
      .vulkanApiVersion = survey.caps.spirv_1_6 ? vk::ApiVersion12 : vk::ApiVersion11};
  if (vmaCreateAllocator(&info, &allocator) != VK_SUCCESS)
    fail("cannot create the memory allocator");
}

Core::~Core() {
  vmaDestroyAllocator(allocator);
  if (adopted) device.release();
}

}  // namespace pumice::gpu
