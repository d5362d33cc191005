// vulkan:0, vulkan:1 and so on. The GIL guards all of it.
#pragma once

#include "bindings.h"

namespace pumice::python {

/// Opens the device if it is not open yet.
const Device& torch_device(int index);
/// The reverse.
int torch_index_of(const Device& device);
/// What "vulkan" without an index means to this thread.
int current_index();

void bind_torch_devices(nb::module_& m);

}  // namespace pumice::python
