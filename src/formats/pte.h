#pragma once

#include <filesystem>
#include <string>

#include "base/platform.h"
#include "ir/model.h"

namespace pumice::formats {

bool is_pte(const Bytes& file);

/// Reads one method of an ExecuTorch program, which was mapped from `path`. `method` and `data` are
/// as in Options. Of an input whose shape varies, the file has only the greatest sizes, so each of
/// those becomes a symbol of its own; see ops::settle_sizes().
ir::Model read_pte(const Bytes& file, const std::filesystem::path& path, const std::string& method,
                   const std::filesystem::path& data);

}  // namespace pumice::formats
