#pragma once

#include "runtime/executable.h"

namespace pumice::runtime {

/// Runs a plan that has uploads, and waits for it. Staging memory stays small. It tells
/// report_progress() of the bytes.
void run_once(gpu::Gpu& gpu, const Executable& executable);

}  // namespace pumice::runtime
