#pragma once

#include <list>

#include "runtime/executable.h"

namespace pumice::runtime {

/// Runs plans in memory that each call lends them: the caller's tensors, and an arena from the
/// pool. The pool gives a step that repeats the same buffers, so recordings are kept by their
/// buffers. They do not keep the buffers alive.
class BorrowedRuns {
 public:
  explicit BorrowedRuns(gpu::Gpu& gpu) : gpu_(gpu) {}

  /// The arguments are by the plan's ports. The outputs after the `fresh` ones are the new contents
  /// of inputs, and have their memory. `status` is null unless the plan has the word.
  gpu::Ticket run(const Executable& executable, std::span<const gpu::ResourcePtr> weights,
                  const Symbols& symbols, std::span<const gpu::Slice> inputs,
                  std::span<const gpu::Slice> outputs, int fresh, const gpu::ResourcePtr& status);

 private:
  struct Recording {
    std::vector<std::int64_t> key;
    std::vector<gpu::CommandsPtr> submissions;
  };

  const Recording& recording_for(const Executable& executable, const Symbols& symbols,
                                 std::span<const gpu::Slice> regions);

  gpu::Gpu& gpu_;
  std::list<Recording> recordings_;  ///< the latest first
};

}  // namespace pumice::runtime
