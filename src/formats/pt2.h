#pragma once

#include "base/platform.h"
#include "ir/model.h"

namespace pumice::formats {

class Zip;

/// Reads what torch.export.save writes. The model's storages point into the file, and are checked
/// as they are read.
ir::Model read_pt2(const Bytes& file);
ir::Model read_pt2(const Zip& zip);

}  // namespace pumice::formats
