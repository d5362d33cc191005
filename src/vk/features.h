#pragma once

#include <array>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "vk/vulkan.h"

namespace pumice::gpu {

/// VK_VALVE_shader_mixed_float_dot_product, which is newer than Vulkan's headers of 1.4.341.
struct FloatDotFeatures {
  static constexpr auto structureType = static_cast<vk::StructureType>(1000673000);
  static constexpr const char* kExtension = "VK_VALVE_shader_mixed_float_dot_product";

  vk::StructureType sType = structureType;
  void* pNext = nullptr;
  vk::Bool32 float16_into_float32 = 0;
  std::array<vk::Bool32, 3> others{};
};

/// VK_KHR_shader_bfloat16, which is newer than the oldest headers that Pumice builds with.
struct BFloat16Features {
  static constexpr auto structureType = static_cast<vk::StructureType>(1000141000);
  static constexpr auto kComponentType = static_cast<vk::ComponentTypeKHR>(1000141000);
  static constexpr const char* kExtension = "VK_KHR_shader_bfloat16";

  vk::StructureType sType = structureType;
  void* pNext = nullptr;
  vk::Bool32 shaderBFloat16Type = 0;
  vk::Bool32 shaderBFloat16DotProduct = 0;
  vk::Bool32 shaderBFloat16CooperativeMatrix = 0;
};

/// The features and extensions that Pumice may use on a device.
struct Features {
  std::uint32_t api_version = 0;
  std::set<std::string> extensions;
  vk::PhysicalDeviceFeatures v10;
  vk::PhysicalDeviceVulkan11Features v11;
  vk::PhysicalDeviceVulkan12Features v12;
  vk::PhysicalDeviceVulkan13Features v13;
  vk::PhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
  vk::PhysicalDeviceCooperativeMatrix2FeaturesNV matrix2;
  vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT atomic_float;
  BFloat16Features bfloat16;
  vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics;
  FloatDotFeatures float_dot;

  /// Whether an extension is there, as such or as part of the version that it went into.
  bool has(const char* extension, std::uint32_t version) const {
    return api_version >= version || extensions.contains(extension);
  }
};

/// Features as a chain of structures, with the extensions that those belong to. Before Vulkan 1.3
/// each has a structure of its own.
class FeatureChain {
 public:
  /// It has the structures that `features` has the version or the extension for. With `all`, also
  /// those in which nothing is set.
  FeatureChain(const Features& features, bool all);
  FeatureChain(const FeatureChain&) = delete;
  FeatureChain& operator=(const FeatureChain&) = delete;

  vk::PhysicalDeviceFeatures2* head() { return &head_; }
  const std::vector<const char*>& extensions() const { return extensions_; }

 private:
  vk::PhysicalDeviceFeatures2 head_;
  std::vector<std::shared_ptr<void>> links_;
  std::vector<const char*> extensions_;
};

/// All that the device has.
Features offered_features(const vk::raii::PhysicalDevice& physical);

/// Those that an application enabled, in the structures of any version.
Features enabled_features(const VkDeviceCreateInfo& info, std::uint32_t api_version);

}  // namespace pumice::gpu
