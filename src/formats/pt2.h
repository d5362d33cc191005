#pragma once

#include "base/platform.h"
#include "ir/model.h"

namespace pumice::formats {

/// Reads what torch.export.save writes. The model's storages point into `file`.
ir::Model read_pt2(const Bytes& file);

}  // namespace pumice::formats
