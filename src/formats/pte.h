#pragma once

#include <filesystem>
#include <string>

#include "base/platform.h"
#include "ir/model.h"

namespace pumice::formats {

bool is_pte(const Bytes& file);

/// Reads methods of an ExecuTorch program, or all if none is named. `path` is its file, or empty.
/// Each name, and `data`, is as in Options. Of an input with a dynamic shape, the file has only the
/// greatest sizes, so each of those becomes a symbol of its own; see lower::settle_sizes().
std::vector<ir::Model> read_pte(const Bytes& file, const std::filesystem::path& path,
                                const std::vector<std::string>& methods,
                                const std::filesystem::path& data);

}  // namespace pumice::formats
