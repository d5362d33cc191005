#include "vk/features.h"

#include <span>

namespace pumice::gpu {
namespace {

template <typename Some>
void query(const vk::raii::PhysicalDevice& physical, Some& some) {
  some = physical.getFeatures2<vk::PhysicalDeviceFeatures2, Some>().template get<Some>();
}

/// Where the chain has no such structure, one with nothing enabled.
template <typename Some>
Some find(const void* chain) {
  for (const auto* link = static_cast<const vk::BaseInStructure*>(chain); link != nullptr;
       link = link->pNext) {
    if (link->sType == Some::structureType) return *reinterpret_cast<const Some*>(link);
  }
  return {};
}

}  // namespace

Features offered_features(const vk::raii::PhysicalDevice& physical) {
  Features all{.api_version = physical.getProperties().apiVersion, .v10 = physical.getFeatures()};
  for (const auto& extension : physical.enumerateDeviceExtensionProperties())
    all.extensions.insert(extension.extensionName);
  if (all.api_version < vk::ApiVersion13) return all;
  query(physical, all.v11);
  query(physical, all.v12);
  query(physical, all.v13);
  if (all.extensions.contains(vk::KHRCooperativeMatrixExtensionName)) query(physical, all.matrix);
  if (all.extensions.contains(vk::NVCooperativeMatrix2ExtensionName)) query(physical, all.matrix2);
  if (all.extensions.contains(vk::EXTShaderAtomicFloatExtensionName))
    query(physical, all.atomic_float);
  if (all.extensions.contains(vk::KHRShaderBfloat16ExtensionName)) query(physical, all.bfloat16);
  return all;
}

Features enabled_features(const VkDeviceCreateInfo& info, std::uint32_t api_version) {
  const void* chain = info.pNext;
  const std::span names(info.ppEnabledExtensionNames, info.enabledExtensionCount);
  Features on{api_version,
              {names.begin(), names.end()},
              find<vk::PhysicalDeviceFeatures2>(chain).features,
              find<vk::PhysicalDeviceVulkan11Features>(chain),
              find<vk::PhysicalDeviceVulkan12Features>(chain),
              find<vk::PhysicalDeviceVulkan13Features>(chain),
              find<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>(chain),
              find<vk::PhysicalDeviceCooperativeMatrix2FeaturesNV>(chain),
              find<vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT>(chain),
              find<vk::PhysicalDeviceShaderBfloat16FeaturesKHR>(chain)};
  if (info.pEnabledFeatures != nullptr)
    on.v10 = *reinterpret_cast<const vk::PhysicalDeviceFeatures*>(info.pEnabledFeatures);

  const auto halves = find<vk::PhysicalDevice16BitStorageFeatures>(chain);
  on.v11.storageBuffer16BitAccess |= halves.storageBuffer16BitAccess;
  on.v11.uniformAndStorageBuffer16BitAccess |= halves.uniformAndStorageBuffer16BitAccess;
  const auto bytes = find<vk::PhysicalDevice8BitStorageFeatures>(chain);
  on.v12.storageBuffer8BitAccess |= bytes.storageBuffer8BitAccess;
  on.v12.uniformAndStorageBuffer8BitAccess |= bytes.uniformAndStorageBuffer8BitAccess;
  on.v12.shaderSharedInt64Atomics |=
      find<vk::PhysicalDeviceShaderAtomicInt64Features>(chain).shaderSharedInt64Atomics;
  on.v12.shaderSubgroupExtendedTypes |=
      find<vk::PhysicalDeviceShaderSubgroupExtendedTypesFeatures>(chain)
          .shaderSubgroupExtendedTypes;
  on.v13.shaderZeroInitializeWorkgroupMemory |=
      find<vk::PhysicalDeviceZeroInitializeWorkgroupMemoryFeatures>(chain)
          .shaderZeroInitializeWorkgroupMemory;
  const auto narrow = find<vk::PhysicalDeviceShaderFloat16Int8Features>(chain);
  on.v12.shaderFloat16 |= narrow.shaderFloat16;
  on.v12.shaderInt8 |= narrow.shaderInt8;
  on.v13.shaderIntegerDotProduct |=
      find<vk::PhysicalDeviceShaderIntegerDotProductFeatures>(chain).shaderIntegerDotProduct;
  on.v12.bufferDeviceAddress |=
      find<vk::PhysicalDeviceBufferDeviceAddressFeatures>(chain).bufferDeviceAddress;
  const auto model = find<vk::PhysicalDeviceVulkanMemoryModelFeatures>(chain);
  on.v12.vulkanMemoryModel |= model.vulkanMemoryModel;
  on.v12.vulkanMemoryModelDeviceScope |= model.vulkanMemoryModelDeviceScope;
  const auto subgroups = find<vk::PhysicalDeviceSubgroupSizeControlFeatures>(chain);
  on.v13.subgroupSizeControl |= subgroups.subgroupSizeControl;
  on.v13.computeFullSubgroups |= subgroups.computeFullSubgroups;
  on.v13.maintenance4 |= find<vk::PhysicalDeviceMaintenance4Features>(chain).maintenance4;
  return on;
}

}  // namespace pumice::gpu
