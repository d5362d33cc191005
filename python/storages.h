// The memory of PyTorch's tensors on "vulkan". Each storage has a made-up address, whose upper bits
// find its buffer and whose lower bits are an offset into it; so a view needs no bookkeeping.
#pragma once

#include "bindings.h"
#include "geometry.h"

namespace pumice::python {

/// Opens the device if it is not open yet.
const Device& torch_device();

/// Of a torch.Tensor on any device, without its address.
Geometry shape_of(nb::handle tensor);

struct Operand {
  Tensor tensor;
  Geometry geometry;
};
/// For a torch.Tensor on "vulkan". Nothing if it is elsewhere, or of another dtype.
std::optional<Operand> operand_of(nb::handle tensor);

/// A torch.Tensor that owns a row-major buffer, whose axes are in the order of `arrangement` if
/// that has its rank.
nb::object to_torch(const Tensor& tensor, const Arrangement& arrangement);

/// torch.get_default_dtype()
DType default_float();

/// For a torch.dtype that Pumice has.
std::optional<DType> dtype_of(nb::handle dtype);
bool is_torch_tensor(nb::handle object);

void bind_storages(nb::module_& m);

}  // namespace pumice::python
