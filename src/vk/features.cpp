#include "vk/features.h"

#include <span>

namespace pumice::gpu {
namespace {

/// Where the chain has no such structure, one with nothing enabled.
template <typename Some>
Some find(const void* chain) {
  for (const auto* link = static_cast<const vk::BaseInStructure*>(chain); link != nullptr;
       link = link->pNext) {
    if (link->sType == Some::structureType) return *reinterpret_cast<const Some*>(link);
  }
  return {};
}

Features read_chain(const void* chain, std::uint32_t api_version,
                    std::set<std::string> extensions) {
  Features on{api_version,
              std::move(extensions),
              find<vk::PhysicalDeviceFeatures2>(chain).features,
              find<vk::PhysicalDeviceVulkan11Features>(chain),
              find<vk::PhysicalDeviceVulkan12Features>(chain),
              find<vk::PhysicalDeviceVulkan13Features>(chain),
              find<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>(chain),
              find<vk::PhysicalDeviceCooperativeMatrix2FeaturesNV>(chain),
              find<vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT>(chain),
              find<BFloat16Features>(chain),
              find<vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR>(chain),
              find<FloatDotFeatures>(chain)};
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

}  // namespace

FeatureChain::FeatureChain(const Features& features, bool all) : head_{.features = features.v10} {
  // `extension` is null for what is part of the version.
  const auto add = [&]<typename Some>(const Some& some, const char* extension, vk::Bool32 is_set) {
    if ((extension != nullptr && !features.extensions.contains(extension)) || !(all || is_set != 0))
      return;
    const auto link = std::make_shared<Some>(some);
    link->pNext = std::exchange(head_.pNext, link.get());
    links_.push_back(link);
    if (extension != nullptr) extensions_.push_back(extension);
  };
  add(features.statistics, vk::KHRPipelineExecutablePropertiesExtensionName,
      features.statistics.pipelineExecutableInfo);
  add(features.float_dot, FloatDotFeatures::kExtension, features.float_dot.float16_into_float32);
  const auto& [v11, v12, v13] = std::tie(features.v11, features.v12, features.v13);
  if (features.api_version >= vk::ApiVersion13) {
    add(v11, nullptr, vk::True);
    add(v12, nullptr, vk::True);
    add(v13, nullptr, vk::True);
    add(features.matrix, vk::KHRCooperativeMatrixExtensionName, features.matrix.cooperativeMatrix);
    add(features.matrix2, vk::NVCooperativeMatrix2ExtensionName,
        features.matrix2.cooperativeMatrixReductions);
    add(features.bfloat16, BFloat16Features::kExtension, features.bfloat16.shaderBFloat16Type);
    add(features.atomic_float, vk::EXTShaderAtomicFloatExtensionName,
        features.atomic_float.shaderBufferFloat32AtomicAdd |
            features.atomic_float.shaderSharedFloat32AtomicAdd);
    return;
  }
  add(vk::PhysicalDevice16BitStorageFeatures{.storageBuffer16BitAccess =
                                                 v11.storageBuffer16BitAccess},
      nullptr, v11.storageBuffer16BitAccess);
  add(vk::PhysicalDevice8BitStorageFeatures{.storageBuffer8BitAccess = v12.storageBuffer8BitAccess},
      vk::KHR8BitStorageExtensionName, v12.storageBuffer8BitAccess);
  add(vk::PhysicalDeviceShaderFloat16Int8Features{.shaderFloat16 = v12.shaderFloat16},
      vk::KHRShaderFloat16Int8ExtensionName, v12.shaderFloat16);
  add(vk::PhysicalDeviceShaderIntegerDotProductFeatures{.shaderIntegerDotProduct =
                                                            v13.shaderIntegerDotProduct},
      vk::KHRShaderIntegerDotProductExtensionName, v13.shaderIntegerDotProduct);
  add(vk::PhysicalDeviceSubgroupSizeControlFeatures{.subgroupSizeControl = v13.subgroupSizeControl,
                                                    .computeFullSubgroups =
                                                        v13.computeFullSubgroups},
      vk::EXTSubgroupSizeControlExtensionName, v13.subgroupSizeControl | v13.computeFullSubgroups);
}

Features offered_features(const vk::raii::PhysicalDevice& physical) {
  Features listed{.api_version = physical.getProperties().apiVersion};
  for (const auto& extension : physical.enumerateDeviceExtensionProperties())
    listed.extensions.insert(extension.extensionName);
  if (listed.api_version < vk::ApiVersion11) return listed;
  FeatureChain chain(listed, true);
  (*physical).getFeatures2(chain.head(), *physical.getDispatcher());
  return read_chain(chain.head(), listed.api_version, listed.extensions);
}

Features enabled_features(const VkDeviceCreateInfo& info, std::uint32_t api_version) {
  const std::span names(info.ppEnabledExtensionNames, info.enabledExtensionCount);
  Features on = read_chain(info.pNext, api_version, {names.begin(), names.end()});
  if (info.pEnabledFeatures != nullptr)
    on.v10 = *reinterpret_cast<const vk::PhysicalDeviceFeatures*>(info.pEnabledFeatures);
  return on;
}

}  // namespace pumice::gpu
