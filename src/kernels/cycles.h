// The cost model for GPUs that no model was fitted to. It counts the cycles of a multiprocessor.
#pragma once

#include <cstdint>

#include "base/capabilities.h"
#include "base/math.h"

namespace pumice::kernels {

inline constexpr int kPackBytes = 16;

constexpr int padded(int size, int unit) { return static_cast<int>(round_up(size, unit)); }
constexpr double real(std::int64_t value) { return static_cast<double>(value); }

/// What a workgroup holds while it runs.
struct Footprint {
  int threads = 0;
  int subgroup = 0;   ///< its size, or 0 where the device has none
  int registers = 0;  ///< an estimate, for each thread
  int shared_bytes = 0;
};

/// The workgroups that a multiprocessor runs at once.
int resident_groups(const Footprint& footprint, const Capabilities& caps);

/// How much of the register budget it takes. A whole workgroup must fit a multiprocessor, too.
int pressure_of(const Footprint& footprint, const Capabilities& caps);

/// Whether it keeps within a budget of `registers`, and leaves each SIMD the waves that it needs.
bool fits(const Footprint& footprint, int registers, const Capabilities& caps);

/// What the workgroups of a dispatch do.
struct Effort {
  std::int64_t groups = 1;
  double steps = 1;  ///< of the main loop
  // These four are for one step.
  double instructions = 0;  ///< of a thread, each as long as a float32 multiply-add
  double loaded_bytes = 0;  ///< of a workgroup, from caches or memory
  double waits = 0;         ///< for loads, with nothing else to do
  double barriers = 0;
  double ending = 0;          ///< a thread's instructions outside the loop
  double distinct_bytes = 0;  ///< that the whole dispatch moves
};

/// In microseconds at 1 GHz.
double time_of(const Effort& effort, const Footprint& footprint, const Capabilities& caps);

/// The instructions that a thread's read or write of 16 bytes of shared memory is worth.
inline constexpr double kSharedAccess = 3;
/// How many times quicker cooperative matrices are taken to multiply than float32 instructions.
inline constexpr double kMatrixRate = 4;

}  // namespace pumice::kernels
