// What calls from Python need beyond the public interface. The library exports it for the Python
// module alone, and this header is not installed.
#pragma once

#include <pumice/program.h>

#include <span>

#include "base/strides.h"

namespace pumice::api {

/// Whether a call's result may depend on the strides that its inputs have at the caller's.
PUMICE_API bool reads_strides(const Program& program);

/// As Program::run, for row-major copies of tensors that have `strides`, one for each or none.
PUMICE_API std::vector<Tensor> run(const Program& program, const std::vector<Tensor>& inputs,
                                   std::span<const HostStrides> strides);
PUMICE_API std::vector<Array> run(const Program& program, const std::vector<Array>& inputs,
                                  std::span<const HostStrides> strides);

/// Throws unless two inputs may have memory in common. With `same`, they are the same elements.
PUMICE_API void check_overlap(const Program& program, int first, int second, bool same);

/// Whether the model writes to an input where autograd would record it.
PUMICE_API bool tracks_write(const Program& program, int input);

/// For programs that were loaded together: others with the same weights, which share a copy of the
/// state as it is now.
PUMICE_API std::vector<Program> duplicate(const std::vector<Program>& programs);

/// The files that weights were looked for in, beside the model's own.
PUMICE_API std::vector<std::filesystem::path> data_files(const Program& program);

/// Unlike Python's own, it replaces a file that is open on Windows too.
PUMICE_API void replace_by(const std::filesystem::path& target, const std::filesystem::path& file);

/// Whether this process was forked from one that had started Vulkan, and so cannot use it.
PUMICE_API bool is_in_bad_fork();

}  // namespace pumice::api
