// torch.Tensor as C++ sees it without libtorch: through DLPack's table of functions.
#pragma once

#include <functional>

#include "bindings.h"
#include "geometry.h"

namespace pumice::python {

bool is_torch_tensor(nb::handle object);
/// For a torch.dtype that Pumice has.
std::optional<DType> dtype_of(nb::handle dtype);
/// torch.get_default_dtype()
DType default_float();
/// Of a torch.device, which is -1 if it has none. Nothing for another type than "vulkan".
std::optional<int> index_of(nb::handle device);

/// Of a torch.Tensor on any device, without its address.
Geometry shape_of(nb::handle tensor);

struct TorchTensor {
  DType dtype;
  Geometry geometry;
  int device = 0;
};
/// For a torch.Tensor on "vulkan". Nothing if it is elsewhere, of another dtype, or a conjugated
/// view.
std::optional<TorchTensor> describe(nb::handle tensor);

enum class Side : std::uint8_t { Host, Device };
/// A torch.Tensor with a new storage. `release` gets the address when that is freed, on any thread.
nb::object wrap(TorchTensor tensor, Side side, void (*release)(std::uint64_t));

void connect(const nb::module_& module, const nb::capsule& exchange, const nb::str& device);

}  // namespace pumice::python
