// Drivers have faults, and most GPUs were never tried. So a device's fast paths are trusted only
// after they have given the answers of their plain twins.
#pragma once

#include <pumice/device.h>

#include "vk/gpu.h"

namespace pumice::check {

/// Turns off the paths that fail. They are tried at the first use of a device and driver, and the
/// outcome is kept in the disk cache. No other thread may be using the device.
void turn_off_what_fails(gpu::Gpu& gpu);

/// Tries all paths of `offered` on more and larger problems, and keeps the outcome for later
/// processes.
std::vector<PathCheck> check_thoroughly(gpu::Gpu& gpu, const Capabilities& offered);

}  // namespace pumice::check
