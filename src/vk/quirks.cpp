// What Vulkan has no query for. The rules for NVIDIA, lavapipe and SwiftShader were seen on real
// drivers, and the register budgets in what Mesa's compilers report. The others follow vendors'
// manuals and the trackers of other Vulkan engines.
#include "vk/core.h"

namespace pumice::gpu {
namespace {

constexpr std::uint32_t kAmd = 0x1002;
constexpr std::uint32_t kArm = 0x13b5;
constexpr std::uint32_t kIntel = 0x8086;
constexpr std::uint32_t kNvidia = 0x10de;
constexpr std::uint32_t kQualcomm = 0x5143;

void for_amd(const Survey& survey, Capabilities& caps) {
  // Fewer waves do not hide the latency of memory. A SIMD has 256 registers for each of 64 lanes
  // before RDNA, which brought subgroups of 32, and at least 1024 for each of 32 since. There
  // the budget leaves room, since Mesa's compiler can crash on a shader that needs over 256.
  caps.least_waves = 4;
  const bool rdna = caps.subgroup == 32;
  caps.registers = rdna ? 192 : 64;
  caps.multiprocessor.simds = rdna ? 2 : 4;
  // AMD's own drivers offer cooperative matrices before RDNA3 too, where they are emulated. RDNA3
  // is also the first with dot products of mixed signs.
  if (!survey.mixed_integer_dot) caps.drop_matrices();
}

void for_intel(const Survey& survey, Capabilities& caps) {
  // Whatever size these drivers report, they choose one for each shader unless they are told.
  if (!survey.pins_subgroups) caps.drop_subgroups();
  // A subgroup has 128 registers, each as wide as the narrowest subgroup.
  caps.multiprocessor = {.simds = 16 * 8 / std::max(caps.subgroup, 8),
                         .lanes = 128,
                         .subgroups = 128 * 8 / std::max(caps.subgroup, 8),
                         .register_words = 131072};
  caps.hoists_reads = true;
  // Before Xe2, cooperative matrices are 8 wide, and slow or wrong.
  if (caps.matrix.n < 16) caps.drop_matrices();
}

void for_qualcomm(const Survey& survey, Capabilities& caps) {
  // A whole workgroup must fit the registers, of which Adreno 740 and later have more.
  constexpr std::uint32_t kFirstOfLarger = 0x43050000;
  caps.registers = survey.properties.deviceID >= kFirstOfLarger ? 192 : 128;
  caps.multiprocessor = {.simds = 2,
                         .lanes = 128,
                         .subgroups = 16,
                         .register_words = 256 * caps.registers,
                         .shared_bytes = 32768};
  // Adreno reads textures through a cache that its buffer loads do not have.
  caps.prefers_textures = true;
  // They are offered, but slow or wrong.
  caps.drop_matrices();
}

void for_nvidia(Capabilities& caps) {
  caps.registers = 255;
  caps.fitted = caps.precise_is_free = true;
  // So RoundingModeRTE is not needed. Under it, this driver can take a float's product with 256 for
  // a shift of its bits.
  caps.packs_to_nearest = true;
  caps.fragments = caps.subgroup == 32 && caps.matrix == MatrixShape{16, 16, 16};
  // Beyond maxMemoryAllocationSize an allocation may fail, but this driver makes it.
  caps.allocation_bytes = std::max(caps.allocation_bytes, caps.buffer_bytes);
}

void for_software(const Survey& survey, Capabilities& caps) {
  caps.fitted = caps.compiles_slowly = caps.lockstep = true;
  if (survey.driver_id == vk::DriverId::eMesaLlvmpipe) {
    // With subgroups of 16, its compiler crashes on matrices and on 64-bit integers.
    if (caps.subgroup > 8) {
      caps.drop_matrices();
      caps.int64 = false;
    }
    caps.packs_to_nearest = !caps.rounds_halves;
    // Mesa 22.3 compares some 64-bit integers wrongly, and Mesa 26 does not. Pairs of words are
    // right everywhere.
    if (vk::apiVersionMajor(survey.properties.driverVersion) < 26) caps.int64 = false;
  }
  // SwiftShader gives zeros for attention with what Vulkan 1.3 adds, and is right without.
  if (survey.driver_id == vk::DriverId::eGoogleSwiftshader) {
    caps.spirv_1_6 = caps.float16 = caps.narrow_stores = caps.rounds_halves = false;
    caps.preserves_nan = caps.buffer_address = caps.float_atomics = false;
    caps.drop_subgroups();
    caps.unrolls = caps.packs_infinities = false;
  }
}

}  // namespace

void apply_quirks(Survey& survey) {
  Capabilities& caps = survey.caps;
  const std::uint32_t vendor = survey.properties.vendorID;
  const bool discrete = survey.properties.deviceType == vk::PhysicalDeviceType::eDiscreteGpu;

  // Windows ends a submission after two seconds, and amdgpu after a few. This takes a tenth of that
  // on multiprocessors of 50 GFLOP/s, or else at the speed of a slow GPU of each kind.
  constexpr double kForEachMultiprocessor = 1e10;
  caps.flops_per_submission = caps.multiprocessors != 0
                                  ? caps.multiprocessors * kForEachMultiprocessor
                                  : (discrete ? 2e11 : 1e10);
  // A guess, for drivers that do not tell. It only steers the choice of tiles.
  if (caps.multiprocessors == 0) caps.multiprocessors = discrete ? 32 : 8;

  caps.fitted = false;
  if (vendor == kAmd) for_amd(survey, caps);
  if (vendor == kArm) caps.registers = 64;
  if (vendor == kIntel) for_intel(survey, caps);
  if (vendor == kQualcomm) for_qualcomm(survey, caps);
  if (vendor == kNvidia) for_nvidia(caps);
  if (survey.properties.deviceType == vk::PhysicalDeviceType::eCpu) for_software(survey, caps);
  if (!discrete) caps.multiprocessor.memory_bytes /= 2;
}

}  // namespace pumice::gpu
