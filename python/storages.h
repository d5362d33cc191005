// The memory of PyTorch's tensors on "vulkan". Each storage has a made-up address, whose upper bits
// find its buffer and whose lower bits are an offset into it; so a view needs no bookkeeping.
//
// Convolutions want channels last, whatever strides PyTorch has promised. So a storage may be
// packed: its buffer then holds images channels last. No user sees that, since it is unpacked for
// any access that strides cannot express.
#pragma once

#include <shared_mutex>

#include "torch_devices.h"
#include "torch_tensors.h"

namespace pumice::python {

/// Where a torch.Tensor lies in its buffer.
struct Operand : TorchTensor {
  std::optional<Tensor> memory = {};  ///< nothing if it has no elements
  std::int64_t offset = 0;            ///< in bytes
  std::optional<Sizes> packed_strides = {};

  const Sizes& stored_strides() const {
    return packed_strides ? *packed_strides : geometry.strides;
  }
  /// Whether it is row-major to PyTorch, and channels last in its buffer.
  bool is_packed_image() const;
  Tensor tensor() const;
  /// For a dense one: its elements in the order of the buffer.
  Tensor flat() const;
};
/// As describe(). Packing or unpacking any storage outdates it: see Packings.
std::optional<Operand> operand_of(nb::handle tensor);

/// Packs the storage if the tensor is all of it, row-major, and would lie otherwise.
void pack(const Operand& images);

class Packings {
 public:
  /// How often a storage has been packed or unpacked.
  static std::uint64_t changes();

  /// Meanwhile, no other thread packs or unpacks one.
  static auto without_gil(const auto& work) {
    std::shared_lock taken(mutex());
    const nb::gil_scoped_release released;
    const std::shared_lock held = std::move(taken);  // It is let go before the GIL is needed.
    return work();
  }

 private:
  static std::shared_mutex& mutex();
};

/// A torch.Tensor that owns the buffer, which is in the order of `strides` unless it `is_packed`.
nb::object to_torch(const Tensor& buffer, DType dtype, Sizes sizes, Sizes strides, bool is_packed);
/// The same for a row-major tensor, whose axes are in the order of `arrangement` if that has its
/// rank.
nb::object to_torch(const Tensor& tensor, const Arrangement& arrangement);

Tensor allocate(const Device& device, std::int64_t bytes);
/// The buffer at an address, unpacked, and the offset into it.
std::pair<Tensor, std::int64_t> locate(std::uint64_t address);

void bind_storages(nb::module_& m);
void bind_transfers(nb::module_& m);

}  // namespace pumice::python
