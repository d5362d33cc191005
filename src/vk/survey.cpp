// From Vulkan's features and limits to Capabilities, and back to what a device is created with.
#include <algorithm>
#include <optional>
#include <set>

#include "base/platform.h"
#include "vk/core.h"

namespace pumice::gpu {
namespace {

using Type = vk::ComponentTypeKHR;
using Features11 = vk::PhysicalDeviceVulkan11Features;
using Features12 = vk::PhysicalDeviceVulkan12Features;
using Features13 = vk::PhysicalDeviceVulkan13Features;
using MatrixFeatures = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR;
using Matrix2Features = vk::PhysicalDeviceCooperativeMatrix2FeaturesNV;
using AtomicFloatFeatures = vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT;
using Bfloat16Features = vk::PhysicalDeviceShaderBfloat16FeaturesKHR;

constexpr const char* kPortabilitySubset = "VK_KHR_portability_subset";

int limited(std::uint32_t value) {
  return static_cast<int>(std::min<std::uint32_t>(value, 1U << 30U));
}

int64_t limited_bytes(vk::DeviceSize bytes) {
  return static_cast<int64_t>(std::min<vk::DeviceSize>(bytes, 1ULL << 40U));
}

class Surveyor {
 public:
  Surveyor(const vk::raii::PhysicalDevice& physical, const Features& features)
      : physical_(physical), features_(features) {
    for (const auto& extension : physical.enumerateDeviceExtensionProperties())
      extensions_.insert(extension.extensionName);
  }

  std::optional<Survey> run() {
    Survey survey{.physical = physical_,
                  .properties = physical_.getProperties(),
                  .portability_subset = has(kPortabilitySubset)};
    const auto families = physical_.getQueueFamilyProperties();
    const auto compute = std::ranges::find_if(families, [](const auto& family) {
      return static_cast<bool>(family.queueFlags & vk::QueueFlagBits::eCompute);
    });
    if (features_.api_version < vk::ApiVersion11 || compute == families.end()) return {};
    survey.queue_family = compute - families.begin();
    survey.timestamp_bits = compute->timestampValidBits;
    const auto memory = physical_.getMemoryProperties();
    for (const vk::MemoryHeap& heap : std::span(memory.memoryHeaps.data(), memory.memoryHeapCount))
      if (heap.flags & vk::MemoryHeapFlagBits::eDeviceLocal)
        survey.memory_bytes = std::max(survey.memory_bytes, heap.size);

    read_limits(survey.properties.limits);
    if (features_.api_version >= vk::ApiVersion13) read_modern_features();
    vk::PhysicalDeviceDriverProperties driver;
    if (features_.api_version >= vk::ApiVersion12 || has(vk::KHRDriverPropertiesExtensionName))
      driver = properties<vk::PhysicalDeviceDriverProperties>();
    survey.driver = fmt::format("{} {}", driver.driverName.data(), driver.driverInfo.data());
    count_multiprocessors();
    apply_quirks(survey.properties, driver.driverID, caps_);
    survey.caps = masked(caps_, environment("PUMICE_CAPS"));
    return survey;
  }

 private:
  bool has(const char* extension) const { return extensions_.contains(extension); }

  template <typename Properties>
  Properties properties() const {
    return physical_.getProperties2<vk::PhysicalDeviceProperties2, Properties>()
        .template get<Properties>();
  }

  void read_limits(const vk::PhysicalDeviceLimits& limits) {
    caps_.storage_buffers = limited(limits.maxPerStageDescriptorStorageBuffers);
    caps_.sampled_images = limited(limits.maxPerStageDescriptorSampledImages);
    caps_.invocations =
        limited(std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]));
    caps_.storage_images = limited(limits.maxPerStageDescriptorStorageImages);
    caps_.workgroup_height = limited(limits.maxComputeWorkGroupSize[1]);
    caps_.workgroup_depth = limited(limits.maxComputeWorkGroupSize[2]);
    caps_.shared_bytes = limited(limits.maxComputeSharedMemorySize);
    caps_.workgroups_per_axis = limited(limits.maxComputeWorkGroupCount[0]);
    caps_.binding_bytes = limits.maxStorageBufferRange;
    caps_.allocation_bytes = limited_bytes(
        properties<vk::PhysicalDeviceMaintenance3Properties>().maxMemoryAllocationSize);
    caps_.binding_alignment = static_cast<int64_t>(
        std::max(limits.minStorageBufferOffsetAlignment, limits.minUniformBufferOffsetAlignment));
    caps_.texture_extent_2d = limited(limits.maxImageDimension2D);
    caps_.texture_extent_3d = limited(limits.maxImageDimension3D);
    caps_.int64 = features_.v10.shaderInt64 != 0;
    caps_.float64 = features_.v10.shaderFloat64 != 0;
  }

  // Older drivers get the kernels for Vulkan 1.1, which lose little but the cooperative matrices.
  void read_modern_features() {
    const auto& v11 = features_.v11;
    const auto& v12 = features_.v12;
    const auto& v13 = features_.v13;
    const auto limits = properties<vk::PhysicalDeviceVulkan13Properties>();
    if (v13.maintenance4 == 0) return;
    caps_.spirv_1_6 = true;
    caps_.buffer_bytes = limited_bytes(limits.maxBufferSize);
    caps_.allocation_bytes = std::min(caps_.allocation_bytes, caps_.buffer_bytes);
    caps_.float16 = v12.shaderFloat16 != 0 && v11.storageBuffer16BitAccess != 0;
    caps_.narrow_stores = v11.storageBuffer16BitAccess != 0 && v12.storageBuffer8BitAccess != 0;
    // A software driver accelerates nothing, and still gains.
    caps_.integer_dot = v13.shaderIntegerDotProduct != 0 &&
                        (limits.integerDotProduct4x8BitPackedSignedAccelerated != 0 ||
                         physical_.getProperties().deviceType == vk::PhysicalDeviceType::eCpu);
    caps_.float_atomics = features_.atomic_float.shaderBufferFloat32AtomicAdd != 0;
    caps_.buffer_address = v12.bufferDeviceAddress != 0;
    caps_.preserves_nan = properties<vk::PhysicalDeviceFloatControlsProperties>()
                              .shaderSignedZeroInfNanPreserveFloat32 != 0;

    const auto subgroup = properties<vk::PhysicalDeviceSubgroupProperties>();
    const bool fixed = v13.subgroupSizeControl != 0 && v13.computeFullSubgroups != 0 &&
                       (limits.requiredSubgroupSizeStages & vk::ShaderStageFlagBits::eCompute) &&
                       limits.maxComputeWorkgroupSubgroups * subgroup.subgroupSize >=
                           std::min<std::uint32_t>(caps_.invocations, 256);
    if (!fixed || !(subgroup.supportedOperations & vk::SubgroupFeatureFlagBits::eShuffle)) return;
    caps_.subgroup = limited(subgroup.subgroupSize);
    caps_.invocations = std::min(
        caps_.invocations, limited(limits.maxComputeWorkgroupSubgroups * subgroup.subgroupSize));
    if (caps_.float16 && v12.vulkanMemoryModel != 0 &&
        (subgroup.supportedOperations & vk::SubgroupFeatureFlagBits::eVote))
      read_matrices();
  }

  static bool has_types(const vk::CooperativeMatrixPropertiesKHR& shape, Type operand, Type acc) {
    return shape.scope == vk::ScopeKHR::eSubgroup && shape.AType == operand &&
           shape.BType == operand && shape.CType == acc && shape.ResultType == acc &&
           shape.saturatingAccumulation == 0;
  }

  MatrixShape largest_matrix(Type operand, Type acc, int max_k) const {
    MatrixShape best;
    for (const auto& shape : physical_.getCooperativeMatrixPropertiesKHR()) {
      const MatrixShape found{limited(shape.MSize), limited(shape.NSize), limited(shape.KSize)};
      const bool usable = found.k % 8 == 0 && found.n % 4 == 0 && found.k <= max_k &&
                          std::max(found.m, found.n) <= 16;
      if (has_types(shape, operand, acc) && usable &&
          found.m * found.n * found.k > best.m * best.n * best.k) {
        best = found;
      }
    }
    return best;
  }

  void read_matrices() {
    if (features_.matrix.cooperativeMatrix == 0) return;
    caps_.matrix = largest_matrix(Type::eFloat16, Type::eFloat32, 16);
    if (!caps_.has_matrix()) return;
    if (features_.v12.shaderInt8 != 0)
      caps_.integer_matrix = largest_matrix(Type::eSint8, Type::eSint32, 32);
    caps_.bfloat16_matrix = features_.bfloat16.shaderBFloat16Type != 0 &&
                            features_.bfloat16.shaderBFloat16CooperativeMatrix != 0 &&
                            largest_matrix(Type::eBfloat16, Type::eFloat32, 16) == caps_.matrix;
    const auto& v2 = features_.matrix2;
    caps_.matrix_reductions = v2.cooperativeMatrixPerElementOperations != 0 &&
                              v2.cooperativeMatrixReductions != 0 &&
                              v2.cooperativeMatrixConversions != 0;
  }

  void count_multiprocessors() {
    caps_.multiprocessors = 0;
    if (has(vk::NVShaderSmBuiltinsExtensionName)) {
      caps_.multiprocessors =
          limited(properties<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV>().shaderSMCount);
    } else if (has(vk::AMDShaderCoreProperties2ExtensionName)) {
      caps_.multiprocessors =
          limited(properties<vk::PhysicalDeviceShaderCoreProperties2AMD>().activeComputeUnitCount);
    }
  }

  const vk::raii::PhysicalDevice& physical_;
  const Features& features_;
  std::set<std::string> extensions_;  ///< offered, which is enough for reading their properties
  Capabilities caps_;
};

vk::Bool32 flag(bool value) { return value ? vk::True : vk::False; }

bool enables_float_atomics(const Survey& survey) {
  return survey.caps.spirv_1_6 &&
         (survey.caps.float_atomics ||
          offered_features(survey.physical).atomic_float.shaderSharedFloat32AtomicAdd != 0);
}

/// Pumice's own shaders do without these.
void enable_for_users(const Features& offered, FeatureChain& chain) {
  chain.get<vk::PhysicalDeviceFeatures2>().features.shaderInt16 = offered.v10.shaderInt16;
  auto& v11 = chain.get<Features11>();
  v11.uniformAndStorageBuffer16BitAccess = offered.v11.uniformAndStorageBuffer16BitAccess;
  auto& v12 = chain.get<Features12>();
  v12.uniformAndStorageBuffer8BitAccess = offered.v12.uniformAndStorageBuffer8BitAccess;
  v12.shaderInt8 = offered.v12.shaderInt8;
  v12.shaderSharedInt64Atomics = offered.v12.shaderSharedInt64Atomics;
  v12.shaderSubgroupExtendedTypes = offered.v12.shaderSubgroupExtendedTypes;
  auto& v13 = chain.get<Features13>();
  v13.shaderIntegerDotProduct = offered.v13.shaderIntegerDotProduct;
  v13.shaderZeroInitializeWorkgroupMemory = offered.v13.shaderZeroInitializeWorkgroupMemory;
  auto& v2 = chain.get<Matrix2Features>();
  v2.cooperativeMatrixWorkgroupScope = offered.matrix2.cooperativeMatrixWorkgroupScope;
  v2.cooperativeMatrixFlexibleDimensions = offered.matrix2.cooperativeMatrixFlexibleDimensions;
  v2.cooperativeMatrixTensorAddressing = offered.matrix2.cooperativeMatrixTensorAddressing;
  auto& atomics = chain.get<AtomicFloatFeatures>();
  atomics.shaderSharedFloat32Atomics = offered.atomic_float.shaderSharedFloat32Atomics;
  atomics.shaderSharedFloat32AtomicAdd = offered.atomic_float.shaderSharedFloat32AtomicAdd;
}

}  // namespace

std::optional<Survey> survey_device(const vk::raii::PhysicalDevice& physical,
                                    const Features& features) {
  return Surveyor(physical, features).run();
}

std::vector<Survey> survey_devices() {
  const Instance& instance = Instance::get();
  return vulkan_call("list the Vulkan devices (is a GPU driver installed?)", [&] {
    std::vector<Survey> surveys;
    for (const auto& physical : instance.handle.enumeratePhysicalDevices())
      if (auto survey = survey_device(physical, offered_features(physical)))
        surveys.push_back(*std::move(survey));
    return surveys;
  });
}

FeatureChain Survey::features() const {
  FeatureChain chain;
  auto& v10 = chain.get<vk::PhysicalDeviceFeatures2>().features;
  v10.shaderInt64 = flag(caps.int64);
  v10.shaderFloat64 = flag(caps.float64);
  chain.get<Features11>().storageBuffer16BitAccess = flag(caps.float16 || caps.narrow_stores);
  auto& v12 = chain.get<Features12>();
  v12.storageBuffer8BitAccess = flag(caps.narrow_stores);
  v12.shaderFloat16 = flag(caps.float16);
  v12.shaderInt8 = flag(caps.integer_matrix.m != 0);
  v12.bufferDeviceAddress = flag(caps.buffer_address);
  v12.vulkanMemoryModel = flag(caps.has_matrix());
  v12.vulkanMemoryModelDeviceScope =
      flag(caps.has_matrix() && physical.getFeatures2<vk::PhysicalDeviceFeatures2, Features12>()
                                        .get<Features12>()
                                        .vulkanMemoryModelDeviceScope != 0);
  auto& v13 = chain.get<Features13>();
  v13.subgroupSizeControl = v13.computeFullSubgroups = flag(caps.subgroup != 0);
  v13.maintenance4 = vk::True;
  v13.shaderIntegerDotProduct = flag(caps.integer_dot);
  chain.get<MatrixFeatures>().cooperativeMatrix = vk::True;
  auto& v2 = chain.get<Matrix2Features>();
  v2.cooperativeMatrixPerElementOperations = vk::True;
  v2.cooperativeMatrixReductions = v2.cooperativeMatrixConversions = vk::True;
  auto& bfloat16 = chain.get<Bfloat16Features>();
  bfloat16.shaderBFloat16Type = bfloat16.shaderBFloat16CooperativeMatrix = vk::True;
  chain.get<AtomicFloatFeatures>().shaderBufferFloat32AtomicAdd = flag(caps.float_atomics);
  if (!caps.bfloat16_matrix) chain.unlink<Bfloat16Features>();
  if (caps.spirv_1_6) enable_for_users(offered_features(physical), chain);
  if (!enables_float_atomics(*this)) chain.unlink<AtomicFloatFeatures>();
  if (!caps.matrix_reductions) chain.unlink<Matrix2Features>();
  if (!caps.has_matrix()) chain.unlink<MatrixFeatures>();
  if (!caps.spirv_1_6) {
    chain.unlink<Features11>();
    chain.unlink<Features12>();
    chain.unlink<Features13>();
  }
  return chain;
}

std::vector<const char*> Survey::extensions() const {
  std::vector<const char*> names;
  if (portability_subset) names.push_back(kPortabilitySubset);
  if (caps.has_matrix()) names.push_back(vk::KHRCooperativeMatrixExtensionName);
  if (caps.matrix_reductions) names.push_back(vk::NVCooperativeMatrix2ExtensionName);
  if (caps.bfloat16_matrix) names.push_back(vk::KHRShaderBfloat16ExtensionName);
  if (enables_float_atomics(*this)) names.push_back(vk::EXTShaderAtomicFloatExtensionName);
  return names;
}

}  // namespace pumice::gpu
