// Copies between the host and "vulkan", and pinned memory: that of the host which the GPU reaches.
#include <bit>
#include <mutex>

#include "api/strided.h"
#include "storages.h"

namespace pumice::python {
namespace {

/// It is never destroyed, since tensors may be freed while the process exits.
struct Pinned {
  std::mutex mutex;
  std::map<std::uint64_t, Tensor, std::greater<>> by_address;
};

Pinned& pinned() {
  static auto* const one = new Pinned;
  return *one;
}

void release_host(std::uint64_t address) {
  const std::scoped_lock lock(pinned().mutex);
  pinned().by_address.erase(address);
}

nb::object allocate_pinned(std::int64_t bytes) {
  const Tensor memory = api::allocate_pinned(torch_device(current_index()), bytes);
  const auto address = std::bit_cast<std::uint64_t>(api::host_address(memory));
  {
    const std::scoped_lock lock(pinned().mutex);
    pinned().by_address.emplace(address, memory);
  }
  return wrap({DType::UInt8, {{bytes}, {1}, address}}, Side::Host, release_host);
}

/// The pinned buffer that has an address, and the offset into it.
std::optional<std::pair<Tensor, std::int64_t>> find_pinned(std::uint64_t address) {
  const std::scoped_lock lock(pinned().mutex);
  const auto found = pinned().by_address.lower_bound(address);
  if (found == pinned().by_address.end()) return {};
  const auto offset = static_cast<std::int64_t>(address - found->first);
  if (offset >= api::capacity_of(found->second)) return {};
  return std::pair(found->second, offset);
}

/// The same if the GPU of `memory` can reach it. Otherwise its own GPU is done with it on return.
std::optional<std::pair<Tensor, std::int64_t>> find_pinned(std::uint64_t address,
                                                           const Tensor& memory) {
  auto found = find_pinned(address);
  if (!found || found->first.device().info().index == memory.device().info().index) return found;
  found->first.device().synchronize();
  return {};
}

void write_bytes(std::uint64_t address, std::uint64_t host, std::int64_t bytes, bool non_blocking) {
  const auto [memory, offset] = locate(address);
  const auto source = find_pinned(host, memory);
  Packings::without_gil([&] {
    if (!source)
      return api::write_bytes(
          memory, offset, {std::bit_cast<const std::byte*>(host), static_cast<std::size_t>(bytes)});
    api::copy_bytes(source->first, source->second, memory, offset, bytes);
    if (!non_blocking) memory.device().synchronize();
  });
}

void read_bytes(std::uint64_t address, std::uint64_t host, std::int64_t bytes, bool non_blocking) {
  const auto [memory, offset] = locate(address);
  const auto target = find_pinned(host, memory);
  const nb::gil_scoped_release released;
  if (!target)
    return api::read_bytes(memory, offset,
                           {std::bit_cast<std::byte*>(host), static_cast<std::size_t>(bytes)});
  api::copy_bytes(memory, offset, target->first, target->second, bytes);
  if (!non_blocking) memory.device().synchronize();
}

/// Tensor.item() in the usual types, and None in the others.
nb::object read_item(nb::handle tensor) {
  const std::optional<Operand> operand = operand_of(tensor);
  if (!operand || !operand->memory) return nb::none();
  const auto read = [&]<typename T>(T value) {
    const nb::gil_scoped_release released;
    api::read_bytes(*operand->memory, operand->offset,
                    std::as_writable_bytes(std::span(&value, 1)));
    return value;
  };
  switch (operand->dtype) {
    case DType::Bool:
      return nb::bool_(read(std::uint8_t{}) != 0);
    case DType::Int32:
      return nb::int_(read(std::int32_t{}));
    case DType::Int64:
      return nb::int_(read(std::int64_t{}));
    case DType::Float32:
      return nb::float_(read(float{}));
    default:
      return nb::none();
  }
}

}  // namespace

void bind_transfers(nb::module_& m) {
  m.def("read_item", read_item);
  m.def("write_bytes", write_bytes);
  m.def("read_bytes", read_bytes);
  m.def("allocate_pinned", allocate_pinned);
  m.def("is_pinned", [](std::uint64_t host) { return find_pinned(host).has_value(); });
}

}  // namespace pumice::python
