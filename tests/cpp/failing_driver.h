// A device whose driver fails when it is told to.
#pragma once

#include <atomic>
#include <string_view>

#include "api/impl.h"
#include "vk/core.h"

namespace pumice::testing {

class FailingDriver {
 public:
  /// Lets `calls` of those that may allocate succeed. The next `failures` lack memory.
  static void fail_after(int calls, int failures) {
    failures_ = failures;
    countdown_ = calls;
  }
  static void lose_device() { lost_ = true; }
  static void heal() {
    failures_ = 0;
    lost_ = false;
  }
  /// Has `change` called on the words of each shader, before the driver sees them.
  static void change_shaders(std::function<void(std::span<std::uint32_t>)> change) {
    change_ = std::move(change);
  }
  static bool has_failed() { return countdown_ < 0; }

  /// A new device, which closes with its last use.
  static Device open() {
    const int index = Device::open().info().index;
    // Both Vulkan-Hpp and the allocator ask this one for a new device's functions.
    auto& lookup = const_cast<PFN_vkGetDeviceProcAddr&>(
        gpu::Instance::get().handle.getDispatcher()->vkGetDeviceProcAddr);
    real_lookup_ = std::exchange(lookup, find);
    const std::shared_ptr<void> restore(nullptr, [&](void*) { lookup = real_lookup_; });
    return Access::wrap<Device>(std::make_shared<Device::Impl>(index));
  }

 private:
  template <int kLine, bool kAllocates, bool kNoticesLoss, typename Function>
  struct Hook;
  template <int kLine, bool kAllocates, bool kNoticesLoss, typename... Parameters>
  struct Hook<kLine, kAllocates, kNoticesLoss, VkResult (*)(Parameters...)> {
    static inline VkResult (*real)(Parameters...) = nullptr;

    static VkResult call(Parameters... arguments) {
      if (kNoticesLoss && lost_) {
        if (!kAllocates) real(arguments...);  // Earlier work has ended on a lost device.
        return VK_ERROR_DEVICE_LOST;
      }
      const int late = kAllocates ? -countdown_-- : -1;
      return late >= 0 && late < failures_ ? VK_ERROR_OUT_OF_DEVICE_MEMORY : real(arguments...);
    }
    static PFN_vkVoidFunction around(PFN_vkVoidFunction function) {
      real = reinterpret_cast<decltype(real)>(function);
      return reinterpret_cast<PFN_vkVoidFunction>(call);
    }
  };

  static VkResult create_module(VkDevice device, const VkShaderModuleCreateInfo* given,
                                const VkAllocationCallbacks* callbacks, VkShaderModule* module) {
    std::vector words(given->pCode, given->pCode + given->codeSize / 4);
    if (change_) change_(words);
    VkShaderModuleCreateInfo info = *given;
    info.pCode = words.data();
    return real_create_module_(device, &info, callbacks, module);
  }

  static PFN_vkVoidFunction find(VkDevice device, const char* text) {
    const std::string_view name = text;
    if (name == "vkGetDeviceProcAddr") return reinterpret_cast<PFN_vkVoidFunction>(find);
    PFN_vkVoidFunction function = real_lookup_(device, text);
    if (name == "vkCreateShaderModule") {
      real_create_module_ = reinterpret_cast<PFN_vkCreateShaderModule>(function);
      function = reinterpret_cast<PFN_vkVoidFunction>(create_module);
    }
#define PUMICE_HOOK_IF(one, allocates, notices_loss) \
  if (name == #one) return Hook<__LINE__, allocates, notices_loss, PFN_##one>::around(function)
#define PUMICE_HOOK(one) PUMICE_HOOK_IF(one, true, false)
    PUMICE_HOOK(vkAllocateCommandBuffers);
    PUMICE_HOOK(vkAllocateDescriptorSets);
    PUMICE_HOOK(vkAllocateMemory);
    PUMICE_HOOK(vkBeginCommandBuffer);
    PUMICE_HOOK(vkCreateBuffer);
    PUMICE_HOOK(vkCreateCommandPool);
    PUMICE_HOOK(vkCreateComputePipelines);
    PUMICE_HOOK(vkCreateDescriptorPool);
    PUMICE_HOOK(vkCreateDescriptorSetLayout);
    PUMICE_HOOK(vkCreateFence);
    PUMICE_HOOK(vkCreateImage);
    PUMICE_HOOK(vkCreateImageView);
    PUMICE_HOOK(vkCreatePipelineCache);
    PUMICE_HOOK(vkCreatePipelineLayout);
    PUMICE_HOOK(vkCreateShaderModule);
    PUMICE_HOOK(vkEndCommandBuffer);
    PUMICE_HOOK(vkGetPipelineCacheData);
    PUMICE_HOOK(vkMapMemory);
    PUMICE_HOOK_IF(vkQueueSubmit, true, true);
    PUMICE_HOOK_IF(vkGetFenceStatus, false, true);
    PUMICE_HOOK_IF(vkWaitForFences, false, true);
#undef PUMICE_HOOK
#undef PUMICE_HOOK_IF
    return function;
  }

  static inline PFN_vkGetDeviceProcAddr real_lookup_ = nullptr;
  static inline PFN_vkCreateShaderModule real_create_module_ = nullptr;
  static inline std::function<void(std::span<std::uint32_t>)> change_;
  static inline std::atomic<int> countdown_ = 0;
  static inline std::atomic<int> failures_ = 0;
  static inline std::atomic<bool> lost_ = false;
};

}  // namespace pumice::testing
