#pragma once

#include <pumice/dtype.h>

#include <cstdint>
#include <string_view>

namespace pumice {

/// M, N and K of one matrix multiply-add.
struct MatrixShape {
  int m = 0;
  int n = 0;
  int k = 0;

  bool operator==(const MatrixShape&) const = default;
};

/// All that the compiler knows about a GPU. The defaults are what Vulkan 1.1 guarantees.
struct Capabilities {
  int storage_buffers = 4;
  int sampled_images = 16;
  int storage_images = 4;
  int invocations = 128;
  int workgroup_height = 128;  ///< the largest size of a workgroup along y
  int workgroup_depth = 64;    ///< and along z
  int shared_bytes = 16384;
  std::int64_t workgroups_per_axis = 65535;
  std::int64_t binding_bytes = 1LL << 27;     ///< maxStorageBufferRange
  std::int64_t allocation_bytes = 1LL << 30;  ///< the largest buffer
  std::int64_t buffer_bytes = 0;              ///< maxBufferSize, where the driver tells it
  std::int64_t binding_alignment = 256;
  int texture_extent_2d = 4096;
  int texture_extent_3d = 256;

  bool spirv_1_6 = false;
  bool int64 = false;
  bool float64 = false;
  bool float16 = false;            ///< the float16_t type, in arithmetic and in buffers
  bool narrow_stores = false;      ///< 8- and 16-bit stores to buffers
  bool float_atomics = false;      ///< atomicAdd on float32 in buffers
  bool preserves_nan = false;      ///< SignedZeroInfNanPreserve for 32-bit floats
  bool buffer_address = false;     ///< buffers reached through 64-bit addresses
  int subgroup = 0;                ///< the size of full subgroups that can shuffle, or 0
  MatrixShape matrix;              ///< fp16 subgroup matrices with fp32 accumulators, or zeros
  MatrixShape integer_matrix;      ///< the same for int8 with int32 accumulators
  bool integer_dot = false;        ///< quick dot products of four int8
  bool matrix_reductions = false;  ///< VK_NV_cooperative_matrix2, which users' kernels may use
  bool bfloat16_matrix = false;    ///< `matrix` takes bfloat16 operands too
  /// Lanes hold the elements of matrices as kernels/fragments.glsl says. Opening a device checks
  /// it.
  bool fragments = false;
  bool emulates_fragments = false;  ///< slowly, so that their kernel can be tested anywhere

  // From the quirks table.
  int multiprocessors = 8;
  int registers = 128;            ///< the 32-bit words that a thread can have without spilling
  bool packs_to_nearest = false;  ///< conversions to 16 bits are known to round to nearest even
  bool packs_infinities = true;   ///< packHalf2x16 is right for what is not finite
  bool prefers_textures = false;
  bool compiles_slowly = false;  ///< unrolled code costs more time than it saves
  bool lockstep = false;         ///< the lanes of a subgroup are one thread of a CPU
  bool unrolls = true;           ///< if not, even short loops take minutes to compile unrolled
  double flops_per_submission = 2e10;  ///< work that safely ends before a watchdog fires

  bool has_matrix() const { return matrix.m != 0; }
  bool has_matrix_for(DType operands) const {
    return has_matrix() &&
           (operands == DType::Float16 || (operands == DType::BFloat16 && bfloat16_matrix));
  }
  void drop_matrices() {
    matrix = integer_matrix = {};
    matrix_reductions = bfloat16_matrix = fragments = false;
  }

  std::string_view kernel_path() const {
    if (fragments) return "nv-matrix2";
    return has_matrix() ? "khr-matrix" : "portable";
  }
};

/// Hides what a value of PUMICE_CAPS says to hide.
Capabilities masked(Capabilities caps, std::string_view mask);

/// The push constants that every device offers, in 32-bit words.
inline constexpr int kPushWords = 32;
/// The workgroups that every device can dispatch along y and z.
inline constexpr int kMostGroupRows = 65535;

}  // namespace pumice
