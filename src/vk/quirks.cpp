// Of these, only the rules for NVIDIA, lavapipe and SwiftShader were seen on real drivers. The
// others follow the trackers of other Vulkan engines.
#include "vk/core.h"

namespace pumice::gpu {
namespace {

constexpr std::uint32_t kAmd = 0x1002;
constexpr std::uint32_t kNvidia = 0x10de;
constexpr std::uint32_t kQualcomm = 0x5143;
constexpr std::uint32_t kIntel = 0x8086;

}  // namespace

void apply_quirks(const vk::PhysicalDeviceProperties& properties, vk::DriverId driver,
                  Capabilities& caps) {
  // A guess, for drivers that do not tell. It only steers the choice of tiles.
  const bool discrete = properties.deviceType == vk::PhysicalDeviceType::eDiscreteGpu;
  if (caps.multiprocessors == 0) caps.multiprocessors = discrete ? 32 : 8;

  // Windows ends a submission after two seconds, and amdgpu after a few. This is a tenth of that
  // at the speed of a slow GPU of each kind.
  caps.flops_per_submission = discrete ? 2e11 : 1e10;

  caps.packs_to_nearest = properties.vendorID == kNvidia || driver == vk::DriverId::eMesaLlvmpipe;

  // Beyond maxMemoryAllocationSize an allocation may fail, but NVIDIA's driver makes it.
  if (properties.vendorID == kNvidia)
    caps.allocation_bytes = std::max(caps.allocation_bytes, caps.buffer_bytes);

  caps.compiles_slowly = caps.lockstep = properties.deviceType == vk::PhysicalDeviceType::eCpu;

  // Mesa 22.3's lavapipe compares some 64-bit integers wrongly, and Mesa 26's does not. Pairs of
  // words are right everywhere.
  if (driver == vk::DriverId::eMesaLlvmpipe && vk::apiVersionMajor(properties.driverVersion) < 26)
    caps.int64 = false;

  // SwiftShader gives zeros for attention with what Vulkan 1.3 adds, and is right without.
  if (driver == vk::DriverId::eGoogleSwiftshader) {
    caps.spirv_1_6 = caps.float16 = caps.narrow_stores = false;
    caps.preserves_nan = caps.buffer_address = caps.float_atomics = false;
    caps.subgroup = 0;
    caps.unrolls = caps.packs_infinities = false;
  }

  // Adreno reads textures through a cache that its buffer loads do not have.
  caps.prefers_textures = properties.vendorID == kQualcomm;

  // Cooperative matrices are offered, but slow or wrong: on Adreno; on Intel before Xe2, whose
  // matrices are 8 wide; and in AMD's own drivers, which offer them before RDNA3 too.
  const bool old_intel = properties.vendorID == kIntel && caps.matrix.n < 16;
  const bool amd_driver = properties.vendorID == kAmd && driver != vk::DriverId::eMesaRadv;
  if (properties.vendorID == kQualcomm || old_intel || amd_driver) caps.drop_matrices();

  if (properties.vendorID == kNvidia) {
    caps.registers = 255;
    caps.fragments = caps.subgroup == 32 && caps.matrix == MatrixShape{16, 16, 16};
  }
}

}  // namespace pumice::gpu
