// From Vulkan's features and limits to Capabilities, and back to what a device is created with.
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <set>

#include "base/byte_size.h"
#include "base/platform.h"
#include "vk/core.h"

namespace pumice::gpu {
namespace {

using Type = vk::ComponentTypeKHR;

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
    Survey& survey = survey_ = {.physical = physical_, .properties = physical_.getProperties()};
    const auto families = physical_.getQueueFamilyProperties();
    const auto compute = std::ranges::find_if(families, [](const auto& family) {
      return static_cast<bool>(family.queueFlags & vk::QueueFlagBits::eCompute);
    });
    if (features_.api_version < vk::ApiVersion11 || compute == families.end()) return {};
    survey.queue_family = compute - families.begin();
    survey.timestamp_bits = compute->timestampValidBits;
    read_heaps();
    read_limits(survey.properties.limits);
    read_arithmetic();
    read_subgroups();
    if (features_.api_version >= vk::ApiVersion13) read_modern_features();
    survey.tells_statistics = features_.statistics.pipelineExecutableInfo != 0;
    if (features_.api_version >= vk::ApiVersion12 || has(vk::KHRDriverPropertiesExtensionName)) {
      const auto driver = properties<vk::PhysicalDeviceDriverProperties>();
      survey.driver_id = driver.driverID;
      survey.driver = fmt::format("{} {}", driver.driverName.data(), driver.driverInfo.data());
    }
    count_multiprocessors();
    apply_quirks(survey);
    caps_ = masked(caps_, environment("PUMICE_CAPS"));
    return survey;
  }

 private:
  bool has(const char* extension) const { return extensions_.contains(extension); }

  template <typename Properties>
  Properties properties() const {
    return physical_.getProperties2<vk::PhysicalDeviceProperties2, Properties>()
        .template get<Properties>();
  }

  void read_heaps() {
    using enum vk::PhysicalDeviceType;
    const vk::PhysicalDeviceType type = survey_.properties.deviceType;
    caps_.unified_memory = type == eIntegratedGpu || type == eCpu;
    const auto memory = physical_.getMemoryProperties();
    for (std::uint32_t i = 0; i < memory.memoryHeapCount; ++i) {
      const vk::MemoryHeap& heap = memory.memoryHeaps.at(i);
      if (!caps_.unified_memory && !(heap.flags & vk::MemoryHeapFlagBits::eDeviceLocal)) continue;
      survey_.tensor_heaps |= 1U << i;
      survey_.memory_bytes += heap.size;
    }
    const auto limit = bytes_in_environment("PUMICE_MEMORY_LIMIT");
    survey_.is_limited = limit && std::cmp_less(*limit, survey_.memory_bytes);
    if (survey_.is_limited) survey_.memory_bytes = *limit;
    // It belongs to the physical device, so an application need not have enabled it.
    survey_.tells_budget = has(vk::EXTMemoryBudgetExtensionName);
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

  void read_arithmetic() {
    const auto& [v11, v12, v13] = std::tie(features_.v11, features_.v12, features_.v13);
    caps_.float16 = v12.shaderFloat16 != 0 && v11.storageBuffer16BitAccess != 0;
    caps_.narrow_stores = v11.storageBuffer16BitAccess != 0 && v12.storageBuffer8BitAccess != 0;
    caps_.half_dot = caps_.float16 && features_.float_dot.float16_into_float32 != 0;
    if (features_.has(vk::KHRShaderFloatControlsExtensionName, vk::ApiVersion12)) {
      const auto floats = properties<vk::PhysicalDeviceFloatControlsProperties>();
      caps_.preserves_nan = floats.shaderSignedZeroInfNanPreserveFloat32 != 0;
      caps_.rounds_halves = caps_.float16 && floats.shaderRoundingModeRTEFloat16 != 0;
      // Where all widths must have one mode, this one would slow float32 down.
      caps_.keeps_small_halves =
          floats.shaderDenormPreserveFloat16 != 0 &&
          floats.denormBehaviorIndependence != vk::ShaderFloatControlsIndependence::eNone;
    }
    if (features_.api_version < vk::ApiVersion13 &&
        !has(vk::KHRShaderIntegerDotProductExtensionName))
      return;
    const auto dots = properties<vk::PhysicalDeviceShaderIntegerDotProductProperties>();
    survey_.mixed_integer_dot = dots.integerDotProduct4x8BitPackedMixedSignednessAccelerated != 0;
    if (v13.shaderIntegerDotProduct == 0) return;
    if (survey_.mixed_integer_dot) caps_.integer_dot = IntegerDot::Mixed;
    // A software driver accelerates nothing, and still gains.
    if (dots.integerDotProduct4x8BitPackedSignedAccelerated != 0 ||
        survey_.properties.deviceType == vk::PhysicalDeviceType::eCpu)
      caps_.integer_dot = IntegerDot::Signed;
  }

  /// A shader that cannot name a size gets `subgroupSize`, unless it is in SPIR-V 1.6.
  void read_subgroups() {
    constexpr auto kCompute = vk::ShaderStageFlagBits::eCompute;
    const auto usual = properties<vk::PhysicalDeviceSubgroupProperties>();
    if (!(usual.supportedStages & kCompute) || usual.subgroupSize < 4 ||
        !(usual.supportedOperations & vk::SubgroupFeatureFlagBits::eShuffle))
      return;
    caps_.subgroup = caps_.widest_subgroup = limited(usual.subgroupSize);
    if (!features_.has(vk::EXTSubgroupSizeControlExtensionName, vk::ApiVersion13)) return;
    const auto control = properties<vk::PhysicalDeviceSubgroupSizeControlProperties>();
    survey_.fills_subgroups = features_.v13.computeFullSubgroups != 0;
    survey_.subgroups_vary = control.minSubgroupSize != control.maxSubgroupSize;
    survey_.pins_subgroups =
        survey_.subgroups_vary && features_.v13.subgroupSizeControl != 0 &&
        (control.requiredSubgroupSizeStages & kCompute) &&
        limited(control.maxComputeWorkgroupSubgroups) * int64_t{control.maxSubgroupSize} >= 128;
    if (!survey_.pins_subgroups) return;
    caps_.most_subgroups = std::min(limited(control.maxComputeWorkgroupSubgroups), 1024);
    caps_.widest_subgroup = limited(control.maxSubgroupSize);
    // Every kernel has a form for workgroups of 128.
    caps_.subgroup = std::max(limited(control.minSubgroupSize), 4);
    while (caps_.most_subgroups * caps_.subgroup < 128) caps_.subgroup *= 2;
  }

  void read_modern_features() {
    if (features_.v13.maintenance4 == 0) return;
    caps_.spirv_1_6 = true;
    caps_.buffer_bytes =
        limited_bytes(properties<vk::PhysicalDeviceVulkan13Properties>().maxBufferSize);
    caps_.allocation_bytes = std::min(caps_.allocation_bytes, caps_.buffer_bytes);
    caps_.float_atomics = features_.atomic_float.shaderBufferFloat32AtomicAdd != 0;
    caps_.buffer_address = features_.v12.bufferDeviceAddress != 0;
    const auto operations = properties<vk::PhysicalDeviceSubgroupProperties>().supportedOperations;
    if (caps_.subgroup != 0 && survey_.fills_subgroups &&
        (survey_.pins_subgroups || !survey_.subgroups_vary) && caps_.float16 &&
        features_.v12.vulkanMemoryModel != 0 && (operations & vk::SubgroupFeatureFlagBits::eVote))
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
      const bool usable = is_usable(found, caps_.subgroup) && found.k <= max_k;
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
    caps_.bfloat16_matrix =
        features_.bfloat16.shaderBFloat16Type != 0 &&
        features_.bfloat16.shaderBFloat16CooperativeMatrix != 0 &&
        largest_matrix(BFloat16Features::kComponentType, Type::eFloat32, 16) == caps_.matrix;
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
  Survey survey_;
  Capabilities& caps_ = survey_.caps;
};

vk::Bool32 flag(bool value) { return value ? vk::True : vk::False; }

/// Pumice's own shaders do without these.
void enable_for_users(const Features& offered, Features& on) {
  on.v10.shaderInt16 = offered.v10.shaderInt16;
  on.v11.uniformAndStorageBuffer16BitAccess = offered.v11.uniformAndStorageBuffer16BitAccess;
  on.v12.uniformAndStorageBuffer8BitAccess = offered.v12.uniformAndStorageBuffer8BitAccess;
  on.v12.shaderInt8 = offered.v12.shaderInt8;
  on.v12.shaderSharedInt64Atomics = offered.v12.shaderSharedInt64Atomics;
  on.v12.shaderSubgroupExtendedTypes = offered.v12.shaderSubgroupExtendedTypes;
  on.v13.shaderIntegerDotProduct = offered.v13.shaderIntegerDotProduct;
  on.v13.shaderZeroInitializeWorkgroupMemory = offered.v13.shaderZeroInitializeWorkgroupMemory;
  on.matrix2.cooperativeMatrixWorkgroupScope = offered.matrix2.cooperativeMatrixWorkgroupScope;
  on.matrix2.cooperativeMatrixFlexibleDimensions =
      offered.matrix2.cooperativeMatrixFlexibleDimensions;
  on.matrix2.cooperativeMatrixTensorAddressing = offered.matrix2.cooperativeMatrixTensorAddressing;
  on.atomic_float.shaderSharedFloat32Atomics = offered.atomic_float.shaderSharedFloat32Atomics;
  on.atomic_float.shaderSharedFloat32AtomicAdd = offered.atomic_float.shaderSharedFloat32AtomicAdd;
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

Features Survey::features() const {
  const Features offered = offered_features(physical);
  Features on{.api_version = offered.api_version, .extensions = offered.extensions};
  on.v10.shaderInt64 = flag(caps.int64);
  on.v10.shaderFloat64 = flag(caps.float64);
  on.v11.storageBuffer16BitAccess = flag(caps.float16 || caps.narrow_stores);
  on.v12.storageBuffer8BitAccess = flag(caps.narrow_stores);
  on.v12.shaderFloat16 = flag(caps.float16);
  on.v12.bufferDeviceAddress = flag(caps.buffer_address);
  on.v12.vulkanMemoryModel = flag(caps.has_matrix());
  on.v12.vulkanMemoryModelDeviceScope =
      on.v12.vulkanMemoryModel & offered.v12.vulkanMemoryModelDeviceScope;
  on.v13.subgroupSizeControl = flag(caps.subgroup != 0 && pins_subgroups);
  on.v13.computeFullSubgroups = flag(caps.subgroup != 0 && fills_subgroups);
  on.v13.maintenance4 = flag(caps.spirv_1_6);
  on.v13.shaderIntegerDotProduct = flag(caps.integer_dot != IntegerDot::None);
  on.matrix.cooperativeMatrix = flag(caps.has_matrix());
  on.matrix2.cooperativeMatrixPerElementOperations = on.matrix2.cooperativeMatrixReductions =
      on.matrix2.cooperativeMatrixConversions = flag(caps.matrix_reductions);
  on.bfloat16.shaderBFloat16Type = on.bfloat16.shaderBFloat16CooperativeMatrix =
      flag(caps.bfloat16_matrix);
  on.atomic_float.shaderBufferFloat32AtomicAdd = flag(caps.float_atomics);
  on.statistics.pipelineExecutableInfo = flag(tells_statistics);
  on.float_dot.float16_into_float32 = flag(caps.half_dot && !caps.emulates_half_dot);
  if (caps.spirv_1_6) enable_for_users(offered, on);
  return on;
}

std::vector<const char*> Survey::plain_extensions() const {
  const Features offered = offered_features(physical);
  std::vector<const char*> names;
  if (offered.extensions.contains(kPortabilitySubset)) names.push_back(kPortabilitySubset);
  if (tells_budget) names.push_back(vk::EXTMemoryBudgetExtensionName);
  if (offered.api_version < vk::ApiVersion12 && (caps.preserves_nan || caps.rounds_halves))
    names.push_back(vk::KHRShaderFloatControlsExtensionName);
  return names;
}

std::string Survey::identity() const {
  return fmt::format("{} {} {} {} {}", properties.deviceName.data(), properties.vendorID,
                     properties.deviceID, properties.driverVersion,
                     fmt::join(properties.pipelineCacheUUID, " "));
}

}  // namespace pumice::gpu
