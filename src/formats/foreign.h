// Files that people take for a .pt2, and what to tell them.
#pragma once

#include <span>
#include <string>

#include "base/bytes.h"

namespace pumice::formats {

/// Throws unless the file starts as a ZIP archive does.
void require_zip(const Bytes& whole);

/// For a ZIP archive that has these members and no exported program.
[[noreturn]] void refuse_archive(std::span<const std::string> members);

}  // namespace pumice::formats
