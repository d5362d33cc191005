#pragma once

#include <set>
#include <string>

#include "vk/vulkan.h"

namespace pumice::gpu {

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
  vk::PhysicalDeviceShaderBfloat16FeaturesKHR bfloat16;
};

/// All that the device has.
Features offered_features(const vk::raii::PhysicalDevice& physical);

/// Those that an application enabled, in the structures of any version.
Features enabled_features(const VkDeviceCreateInfo& info, std::uint32_t api_version);

}  // namespace pumice::gpu
