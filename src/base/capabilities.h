#pragma once

#include <pumice/dtype.h>

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

namespace pumice {

/// M, N and K of one matrix multiply-add.
struct MatrixShape {
  int m = 0;
  int n = 0;
  int k = 0;

  bool operator==(const MatrixShape&) const = default;
};

/// What the workgroups on one multiprocessor (compute unit, Xe core) share.
struct Multiprocessor {
  int simds = 4;
  int lanes = 64;  ///< float32 multiply-adds in a cycle
  int subgroups = 32;
  int register_words = 65536;
  int shared_bytes = 65536;
  int memory_bytes = 8;  ///< its share of what the memory gives in a cycle
};

/// The signs of the operands for which a dot product of four int8 is quick.
enum class IntegerDot : std::uint8_t { None, Signed, Mixed };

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
  bool float16 = false;             ///< the float16_t type, in arithmetic and in buffers
  bool narrow_stores = false;       ///< 8- and 16-bit stores to buffers
  bool float_atomics = false;       ///< atomicAdd on float32 in buffers
  bool preserves_nan = false;       ///< SignedZeroInfNanPreserve for 32-bit floats
  bool rounds_halves = false;       ///< RoundingModeRTE for float16_t
  bool keeps_small_halves = false;  ///< DenormPreserve for float16_t
  bool buffer_address = false;      ///< buffers reached through 64-bit addresses
  /// A kernel may choose full subgroups that can shuffle, of a power of two from the one size to
  /// the other. Both are 0 if there are none.
  int subgroup = 0;
  int widest_subgroup = 0;
  int most_subgroups = 1024;   ///< in a workgroup
  MatrixShape matrix;          ///< fp16 subgroup matrices with fp32 accumulators, or zeros
  MatrixShape integer_matrix;  ///< the same for int8 with int32 accumulators
  IntegerDot integer_dot = IntegerDot::None;
  bool half_dot = false;           ///< adds two products of float16 to a float32 at once
  bool matrix_reductions = false;  ///< VK_NV_cooperative_matrix2, which users' kernels may use
  bool bfloat16_matrix = false;    ///< `matrix` takes bfloat16 operands too
  /// Lanes hold the elements of matrices as kernels/fragments.glsl says. Opening a device checks
  /// it.
  bool fragments = false;
  // Slowly, so that their kernels can be tested anywhere.
  bool emulates_fragments = false;
  bool emulates_half_dot = false;
  bool unified_memory = false;  ///< the host can write where kernels read

  // From the quirks table.
  int multiprocessors = 8;
  Multiprocessor multiprocessor;
  /// The register budget: the 32-bit words that a thread can have in the narrowest subgroup,
  /// without spilling and with `least_waves`. Wider subgroups have as many in all.
  int registers = 128;
  int least_waves = 0;  ///< subgroups on each SIMD that matmuls and attention should get
  /// Whether tiles are chosen by the model that was fitted to timings, and not by counting cycles.
  bool fitted = true;
  bool packs_to_nearest = false;  ///< packHalf2x16 is known to round to nearest even
  bool packs_infinities = true;   ///< packHalf2x16 is right for what is not finite
  bool precise_is_free = false;  ///< `precise` is known to cost nothing, and less than a conversion
  bool prefers_textures = false;
  bool hoists_reads = false;     ///< an unrolled loop does all its reads of shared memory first
  bool compiles_slowly = false;  ///< unrolled code costs more time than it saves
  bool lockstep = false;         ///< the lanes of a subgroup are one thread of a CPU
  bool unrolls = true;           ///< if not, even short loops take minutes to compile unrolled
  double flops_per_submission = 2e10;  ///< work that safely ends before a watchdog fires

  /// From the narrowest on; just 0 if there are none.
  std::vector<int> subgroup_sizes() const;
  /// How much of the budget a thread's registers take, in subgroups of that size.
  int pressure(int words, int size) const { return size == 0 ? words : words * size / subgroup; }
  int most_threads(int size) const {
    return size == 0 ? invocations : std::min(invocations, most_subgroups * size);
  }
  void drop_subgroups() {
    subgroup = widest_subgroup = 0;
    drop_matrices();
  }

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

/// Whether the kernels can use cooperative matrices of that shape, with subgroups of that size.
bool is_usable(const MatrixShape& shape, int subgroup);

/// Hides what a value of PUMICE_CAPS says to hide.
Capabilities masked(Capabilities caps, std::string_view mask);

/// The push constants that every device offers, in 32-bit words.
inline constexpr int kPushWords = 32;
/// The workgroups that every device can dispatch along y and z.
inline constexpr int kMostGroupRows = 65535;

}  // namespace pumice
