// What enables each capability and extension is from the Vulkan specification's appendix "Vulkan
// Environment for SPIR-V". Those that are not named here are refused.
#include "vk/user_shader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <regex>

#include "vk/core.h"
#include "vk/reflection.h"

namespace pumice::gpu {
namespace {

template <typename Properties>
Properties properties_of(const Core& core) {
  return core.survey.physical.getProperties2<vk::PhysicalDeviceProperties2, Properties>()
      .template get<Properties>();
}

bool has_extension(const Features& on, const std::string& name) {
  struct Row {
    std::string_view spirv;
    std::uint32_t core_since;  ///< 0 for never
    const char* vulkan;
  };
  constexpr auto k11 = vk::ApiVersion11;
  constexpr auto k12 = vk::ApiVersion12;
  constexpr auto k13 = vk::ApiVersion13;
  constexpr auto kRows = std::to_array<Row>({
      {"SPV_KHR_16bit_storage", k11, ""},
      {"SPV_KHR_device_group", k11, ""},
      {"SPV_KHR_storage_buffer_storage_class", k11, ""},
      {"SPV_EXT_descriptor_indexing", k12, "VK_EXT_descriptor_indexing"},
      {"SPV_KHR_8bit_storage", k12, "VK_KHR_8bit_storage"},
      {"SPV_KHR_float_controls", k12, "VK_KHR_shader_float_controls"},
      {"SPV_KHR_physical_storage_buffer", k12, "VK_KHR_buffer_device_address"},
      {"SPV_KHR_vulkan_memory_model", k12, "VK_KHR_vulkan_memory_model"},
      {"SPV_KHR_integer_dot_product", k13, "VK_KHR_shader_integer_dot_product"},
      {"SPV_KHR_non_semantic_info", k13, "VK_KHR_shader_non_semantic_info"},
      {"SPV_AMD_gcn_shader", 0, "VK_AMD_gcn_shader"},
      {"SPV_AMD_shader_trinary_minmax", 0, "VK_AMD_shader_trinary_minmax"},
      {"SPV_EXT_shader_atomic_float_add", 0, "VK_EXT_shader_atomic_float"},
      {"SPV_KHR_cooperative_matrix", 0, "VK_KHR_cooperative_matrix"},
      {"SPV_KHR_shader_ballot", 0, "VK_EXT_shader_subgroup_ballot"},
      {"SPV_KHR_shader_clock", 0, "VK_KHR_shader_clock"},
      {"SPV_KHR_subgroup_vote", 0, "VK_EXT_shader_subgroup_vote"},
      {"SPV_NV_cooperative_matrix2", 0, "VK_NV_cooperative_matrix2"},
      {"SPV_NV_tensor_addressing", 0, "VK_NV_cooperative_matrix2"},
  });
  const auto row = std::ranges::find(kRows, name, &Row::spirv);
  return row != kRows.end() && ((row->core_since != 0 && on.api_version >= row->core_since) ||
                                on.extensions.contains(row->vulkan));
}

std::set<spv::Capability> capabilities_of(const Core& core) {
  using enum spv::Capability;
  const Features& on = core.enabled;
  std::set all{Matrix, Shader, ImageQuery, StorageImageExtendedFormats, DeviceGroup};
  // These come with an extension, which is checked too.
  all.insert({ShaderClockKHR, SubgroupBallotKHR, SubgroupVoteKHR});
  const auto add = [&](auto enabled, std::initializer_list<spv::Capability> capabilities) {
    if (enabled) all.insert(capabilities);
  };
  add(on.v10.shaderFloat64, {Float64});
  add(on.v10.shaderInt64, {Int64});
  add(on.v10.shaderInt16, {Int16});
  add(on.v11.storageBuffer16BitAccess, {StorageBuffer16BitAccess});
  add(on.v11.uniformAndStorageBuffer16BitAccess, {UniformAndStorageBuffer16BitAccess});
  add(on.v12.shaderFloat16, {Float16});
  add(on.v12.shaderInt8, {Int8});
  add(on.v12.storageBuffer8BitAccess, {StorageBuffer8BitAccess});
  add(on.v12.uniformAndStorageBuffer8BitAccess, {UniformAndStorageBuffer8BitAccess});
  // Shared memory is all that a kernel can apply atomics to.
  add(on.v12.shaderSharedInt64Atomics, {Int64Atomics});
  add(on.atomic_float.shaderSharedFloat32AtomicAdd, {AtomicFloat32AddEXT});
  add(on.atomic_float.shaderSharedFloat64AtomicAdd, {AtomicFloat64AddEXT});
  add(on.v12.bufferDeviceAddress, {PhysicalStorageBufferAddresses});
  add(on.v12.vulkanMemoryModel, {VulkanMemoryModel});
  add(on.v12.vulkanMemoryModelDeviceScope, {VulkanMemoryModelDeviceScope});
  add(on.api_version >= vk::ApiVersion12, {ShaderNonUniform});
  add(on.v13.shaderIntegerDotProduct,
      {DotProduct, DotProductInputAll, DotProductInput4x8Bit, DotProductInput4x8BitPacked});
  add(on.matrix.cooperativeMatrix, {CooperativeMatrixKHR});
  add(on.matrix2.cooperativeMatrixReductions, {CooperativeMatrixReductionsNV});
  add(on.matrix2.cooperativeMatrixConversions, {CooperativeMatrixConversionsNV});
  add(on.matrix2.cooperativeMatrixPerElementOperations, {CooperativeMatrixPerElementOperationsNV});
  add(on.matrix2.cooperativeMatrixTensorAddressing,
      {TensorAddressingNV, CooperativeMatrixTensorAddressingNV});
  add(on.matrix2.cooperativeMatrixBlockLoads, {CooperativeMatrixBlockLoadsNV});

  using Operations = vk::SubgroupFeatureFlagBits;
  const auto offered =
      properties_of<vk::PhysicalDeviceSubgroupProperties>(core).supportedOperations;
  add(offered & Operations::eBasic, {GroupNonUniform});
  add(offered & Operations::eVote, {GroupNonUniformVote});
  add(offered & Operations::eArithmetic, {GroupNonUniformArithmetic});
  add(offered & Operations::eBallot, {GroupNonUniformBallot});
  add(offered & Operations::eShuffle, {GroupNonUniformShuffle});
  add(offered & Operations::eShuffleRelative, {GroupNonUniformShuffleRelative});
  add(offered & Operations::eClustered, {GroupNonUniformClustered});
  add(offered & Operations::eQuad, {GroupNonUniformQuad});

  if (!has_extension(on, "SPV_KHR_float_controls")) return all;
  const auto floats = properties_of<vk::PhysicalDeviceFloatControlsProperties>(core);
  add(floats.shaderSignedZeroInfNanPreserveFloat32, {SignedZeroInfNanPreserve});
  add(floats.shaderDenormPreserveFloat32, {DenormPreserve});
  add(floats.shaderDenormFlushToZeroFloat32, {DenormFlushToZero});
  add(floats.shaderRoundingModeRTEFloat32, {RoundingModeRTE});
  add(floats.shaderRoundingModeRTZFloat32, {RoundingModeRTZ});
  return all;
}

void check_features(const Core& core, const Reflection& shader) {
  std::vector<std::string> missing;
  const std::set<spv::Capability> capabilities = capabilities_of(core);
  for (const spv::Capability capability : shader.capabilities)
    if (!capabilities.contains(capability))
      missing.push_back(fmt::format("the capability {}", spv::CapabilityToString(capability)));
  for (const std::string& extension : shader.extensions)
    if (!has_extension(core.enabled, extension)) missing.push_back("the extension " + extension);
  if (shader.subgroup_extended_types && core.enabled.v12.shaderSubgroupExtendedTypes == 0)
    missing.emplace_back("the feature shaderSubgroupExtendedTypes");
  if (shader.initializes_shared && core.enabled.v13.shaderZeroInitializeWorkgroupMemory == 0)
    missing.emplace_back("the feature shaderZeroInitializeWorkgroupMemory");
  if (!missing.empty())
    unsupported("it needs what is not enabled on this device: {}", fmt::join(missing, ", "));
}

/// Pumice's own declarations have the names that codegen gives them.
void check_resources(const ShaderSource& source, const Reflection& shader) {
  static const std::regex generated(R"(pumice_(x\d+|Block\d+|Parameters)|X\d+_[uf]?\d+)");
  for (const auto& [name, storage, set, binding, kind, bytes, written] : shader.resources) {
    const bool own = std::regex_match(name, generated);
    if (storage == spv::StorageClass::PushConstant) {
      if (!own) fail("it declares the push constants {}; pass them in Launch::push", name);
    } else if (!own || set != 0 || binding >= source.descriptors.size()) {
      fail(
          "it declares {} at set {}, binding {}, but may have no bindings of its own; pass a "
          "tensor, or a block in Launch::uniforms",
          name, set, binding);
    }
  }
}

bool has_type(const Reflection::CooperativeMatrix& matrix, vk::ComponentTypeKHR type) {
  using enum vk::ComponentTypeKHR;
  const auto of_width = [&](auto... types) {
    const std::array by_bytes{types...};
    return by_bytes.at(std::countr_zero(static_cast<unsigned>(matrix.bits / 8)));
  };
  if (matrix.is_float)
    return matrix.bits > 8 && type == of_width(eFloat16, eFloat16, eFloat32, eFloat64);
  return type == (matrix.is_signed ? of_width(eSint8, eSint16, eSint32, eSint64)
                                   : of_width(eUint8, eUint16, eUint32, eUint64));
}

void check_matrix(const Core& core, const Reflection::CooperativeMatrix& matrix) {
  // `fits` compares a size with what is listed for it.
  const auto offers = [&](const auto& listed, std::array<std::int64_t, 3> mnk, const auto& fits) {
    const auto is = [&](std::int64_t rows, std::int64_t columns, vk::ComponentTypeKHR type) {
      return fits(matrix.rows, rows) && fits(matrix.columns, columns) && has_type(matrix, type);
    };
    const auto [m, n, k] = mnk;
    if (static_cast<std::int64_t>(listed.scope) != matrix.scope) return false;
    if (matrix.use == spv::CooperativeMatrixUse::MatrixAKHR) return is(m, k, listed.AType);
    if (matrix.use == spv::CooperativeMatrixUse::MatrixBKHR) return is(k, n, listed.BType);
    return is(m, n, listed.CType) || is(m, n, listed.ResultType);
  };
  const vk::raii::PhysicalDevice& physical = core.survey.physical;
  for (const auto& listed : physical.getCooperativeMatrixPropertiesKHR())
    if (offers(listed, {listed.MSize, listed.NSize, listed.KSize}, std::equal_to{})) return;
  if (core.enabled.matrix2.cooperativeMatrixFlexibleDimensions != 0) {
    const auto is_multiple = [](std::int64_t size, std::int64_t step) { return size % step == 0; };
    for (const auto& listed : physical.getCooperativeMatrixFlexibleDimensionsPropertiesNV())
      if (offers(listed, {listed.MGranularity, listed.NGranularity, listed.KGranularity},
                 is_multiple))
        return;
  }
  unsupported("this device has no cooperative matrix of {} x {} with that type, scope and use",
              matrix.rows, matrix.columns);
}

}  // namespace

void check_user_shader(const Core& core, const ShaderSource& source,
                       std::span<const std::uint32_t> words) {
  const Capabilities& caps = core.survey.caps;
  spirv::validate(words,
                  caps.spirv_1_6 ? 3 : (core.enabled.api_version >= vk::ApiVersion12 ? 2 : 1));
  std::map<spirv::Id, std::uint32_t> values;
  for (const std::uint32_t value : source.specialization) values.emplace(values.size(), value);
  const Reflection shader = reflect(spirv::specialized(words, values));
  if (source.spirv.empty()) check_resources(source, shader);
  if (!std::ranges::equal(shader.workgroup, *source.user_workgroup)) {
    fail("it makes its workgroup {}, but the Kernel was given {}",
         fmt::join(shader.workgroup, " x "), fmt::join(*source.user_workgroup, " x "));
  }
  if (shader.shared_bytes > caps.shared_bytes) {
    unsupported("it takes {} bytes of shared memory, and this device has {}", shader.shared_bytes,
                caps.shared_bytes);
  }
  // Vulkan sets no limit, but a software driver has these on its stack, and overflows that.
  constexpr std::int64_t kMostPrivateBytes = 256 << 10;
  if (shader.largest_private_bytes > kMostPrivateBytes) {
    unsupported("a variable takes {} bytes in each invocation, and the limit is {}",
                shader.largest_private_bytes, kMostPrivateBytes);
  }
  check_features(core, shader);
  for (const Reflection::CooperativeMatrix& matrix : shader.matrices) check_matrix(core, matrix);
}

}  // namespace pumice::gpu
