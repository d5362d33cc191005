#pragma once

#include <pumice/array.h>

#include <filesystem>
#include <vector>

namespace pumice::cli {

std::filesystem::path output_path(const std::filesystem::path& folder, std::size_t position);

/// Replaces the outputs of an earlier run. Even if it stops halfway, none of those is left beside
/// one of these.
void save_outputs(const std::vector<Array>& outputs, const std::filesystem::path& folder);

}  // namespace pumice::cli
