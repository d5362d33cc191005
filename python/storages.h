// The memory of PyTorch's tensors on "vulkan". Each storage has a made-up address, whose upper bits
// find its buffer and whose lower bits are an offset into it; so a view needs no bookkeeping.
#pragma once

#include "bindings.h"

namespace pumice::python {

/// Opens the device if it is not open yet.
const Device& torch_device();

/// The operand for a torch.Tensor on "vulkan". Nothing if it is elsewhere, or of another dtype.
std::optional<Tensor> operand_of(nb::handle tensor);

/// A torch.Tensor that owns a row-major buffer.
nb::object to_torch(const Tensor& tensor);

/// For a torch.dtype that Pumice has.
std::optional<DType> dtype_of(nb::handle dtype);
bool is_torch_tensor(nb::handle object);

void bind_storages(nb::module_& m);

}  // namespace pumice::python
