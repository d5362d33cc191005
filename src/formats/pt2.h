#pragma once

#include "base/bytes.h"
#include "base/platform.h"
#include "ir/model.h"

namespace pumice::formats {

class Zip;

/// Reads what torch.export.save writes. The model's storages point into the file, and are checked
/// as they are read.
ir::Model read_pt2(const Bytes& file);
ir::Model read_pt2(const Zip& zip);

/// Throws unless the file starts as a ZIP archive does.
void require_zip(const Bytes& whole);

/// For a ZIP archive that has these members and no exported program.
[[noreturn]] void refuse_archive(std::span<const std::string> members);

}  // namespace pumice::formats
