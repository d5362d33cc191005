#include "storages.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "api/calls.h"
#include "api/strided.h"

namespace pumice::python {
namespace {

constexpr unsigned kOffsetBits = 38;
/// No process has memory from here on, so code that follows an address cannot read or damage any.
constexpr std::uint64_t kFirstAddress = std::uint64_t{1} << 62U;

struct Slot {
  std::optional<Tensor> memory;
  std::int64_t bytes = 0;  ///< of the storage
  std::optional<Images> packed = {};
  int storages = 1;      ///< more than one after it has grown
  bool is_lent = false;  ///< a program has had its buffer, so it stays as it is
};

/// It is never destroyed, since tensors may be freed while the process exits.
struct State {
  std::mutex mutex;  ///< for the slots, since PyTorch frees tensors without the GIL
  std::vector<Slot> slots{1};
  std::vector<std::size_t> free_slots;

  std::shared_mutex packings;
  std::uint64_t changes = 0;  ///< The GIL guards it.
};

State& state() {
  static auto* const one = new State;
  return *one;
}

std::int64_t offset_of(std::uint64_t address) {
  return static_cast<std::int64_t>(address % (std::uint64_t{1} << kOffsetBits));
}

auto with_slot(std::uint64_t address, const auto& use) {
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  const std::size_t slot = (address - kFirstAddress) >> kOffsetBits;
  if (slot >= all.slots.size() || !all.slots[slot].memory)
    throw Error("a tensor on vulkan has no memory");
  return use(all.slots[slot]);
}

Slot slot_at(std::uint64_t address) {
  return with_slot(address, [](const Slot& slot) { return slot; });
}

void release(std::uint64_t address) {
  with_slot(address, [](Slot& slot) {
    if (--slot.storages > 0) return;
    slot.memory.reset();
    state().free_slots.push_back(&slot - state().slots.data());
  });
}

std::uint64_t new_address(Slot slot) {
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  if (all.free_slots.empty()) {
    all.free_slots.push_back(all.slots.size());
    all.slots.emplace_back();
  }
  const std::size_t index = all.free_slots.back();
  all.free_slots.pop_back();
  all.slots[index] = std::move(slot);
  return kFirstAddress + (index << kOffsetBits);
}

/// Moves a storage to a new buffer, packed if it was not, and unpacked if it was.
void repack(std::uint64_t address, const Images& images) {
  const std::scoped_lock alone(state().packings);
  const Slot old = slot_at(address);
  const std::int64_t rows = old.packed ? images.positions : images.channels;
  const std::int64_t columns = old.packed ? images.channels : images.positions;
  const Tensor transposed =
      api::strided(old.memory.value(), 0, images.dtype, {images.count, columns, rows},
                   {rows * columns, 1, columns});
  const Tensor moved = api::call("aten.clone.default", {transposed}, transposed.device(), {})[0];
  with_slot(address, [&](Slot& slot) {
    slot.memory = moved;
    slot.packed = old.packed ? std::nullopt : std::optional(images);
  });
  ++state().changes;
}

/// A tensor of more bytes at a storage's address. PyTorch cannot be told that the storage has
/// grown, so this is a second one, and the two share their buffer.
nb::object grow(std::uint64_t address, std::int64_t bytes) {
  const auto [old, offset] = locate(address);
  if (offset != 0) throw Error("a part of a storage cannot grow");
  const std::int64_t held = api::capacity_of(old);
  const Tensor memory = bytes > held ? allocate(old.device(), bytes) : old;
  if (bytes > held) api::copy_bytes(old, 0, memory, 0, held);
  with_slot(address, [&](Slot& slot) {
    slot.memory = memory;
    slot.bytes = std::max(slot.bytes, bytes);
    ++slot.storages;
  });
  return wrap({DType::UInt8, {{bytes}, {1}, address}, torch_index_of(old.device())}, Side::Device,
              release);
}

/// Each input is a Tensor, or a torch.Tensor on "vulkan", whose own memory serves wherever it can.
std::vector<Tensor> run_in_place(const Program& program, const nb::list& inputs,
                                 const GivenStrides& strides) {
  for (const nb::handle input : inputs) {
    const auto seen = is_torch_tensor(input) ? describe(input) : std::nullopt;
    if (!seen || seen->geometry.elements() == 0) continue;
    locate(seen->geometry.address);
    with_slot(seen->geometry.address, [](Slot& slot) { slot.is_lent = true; });
  }
  std::vector<Tensor> lent;
  std::vector<Arguments> copies_back;
  for (const nb::handle input : inputs) {
    const Tensor own =
        is_torch_tensor(input) ? operand_of(input).value().tensor() : nb::cast<Tensor>(input);
    lent.push_back(api::is_row_major(own) ? own : call("clone", {own})[0]);
    if (!api::is_row_major(own) && program.inputs().at(lent.size() - 1).mutated)
      copies_back.push_back({own, lent.back()});
  }
  std::vector<Tensor> outputs =
      interruptibly([&] { return api::run(program, lent, host_strides(strides)); });
  for (const Arguments& pair : copies_back) call("copy_", pair);
  return outputs;
}

}  // namespace

Tensor allocate(const Device& device, std::int64_t bytes) {
  if (bytes >> kOffsetBits != 0) {
    Error error("cannot allocate " + std::to_string(bytes) + " bytes");
    error.out_of_memory = true;
    throw Error(error);
  }
  return api::allocate_bytes(device, bytes);
}

std::pair<Tensor, std::int64_t> locate(std::uint64_t address) {
  if (const auto images = slot_at(address).packed) repack(address, *images);
  return {slot_at(address).memory.value(), offset_of(address)};
}

std::shared_mutex& Packings::mutex() { return state().packings; }
std::uint64_t Packings::changes() { return state().changes; }

bool Operand::is_packed_image() const {
  return packed_strides && geometry.sizes.size() > 2 && geometry.sizes[1] > 1 &&
         (*packed_strides)[1] == 1 && geometry.is_row_major();
}

Tensor Operand::tensor() const {
  if (!memory) return Tensor::empty(dtype, geometry.sizes, {}, torch_device(device));
  return api::strided(*memory, offset, dtype, geometry.sizes, stored_strides());
}

Tensor Operand::flat() const {
  static const Sizes kNext{1};
  return api::strided(memory.value(), offset, dtype, {geometry.elements()}, kNext);
}

std::optional<Operand> operand_of(nb::handle tensor) {
  auto seen = describe(tensor);
  if (!seen) return {};
  Operand operand{*std::move(seen)};
  const Geometry& geometry = operand.geometry;
  if (geometry.elements() == 0) return operand;
  Slot slot = slot_at(geometry.address);
  operand.offset = offset_of(geometry.address);
  operand.memory = std::move(slot.memory);
  if (!slot.packed) return operand;
  const bool is_alike = std::cmp_equal(item_size(slot.packed->dtype), geometry.item_size);
  auto view =
      is_alike ? slot.packed->view(geometry, operand.offset / geometry.item_size) : std::nullopt;
  if (view) {
    operand.offset = view->first * geometry.item_size;
    operand.packed_strides = std::move(view->second);
  } else {
    operand.memory = locate(geometry.address).first;
  }
  return operand;
}

void pack(const Operand& images) {
  const Geometry& geometry = images.geometry;
  const auto wanted = Images::of(geometry.sizes, images.dtype);
  if (!wanted || images.packed_strides || !geometry.is_row_major()) return;
  const Slot slot = slot_at(geometry.address);
  if (!slot.packed && !slot.is_lent && slot.bytes == geometry.elements() * geometry.item_size)
    repack(geometry.address, *wanted);
}

nb::object to_torch(const Tensor& buffer, DType dtype, Sizes sizes, Sizes strides, bool is_packed) {
  Geometry geometry{std::move(sizes), std::move(strides)};
  geometry.address =
      new_address({buffer, geometry.span() * static_cast<std::int64_t>(item_size(dtype)),
                   is_packed ? Images::of(geometry.sizes, dtype) : std::nullopt});
  return wrap({dtype, std::move(geometry), torch_index_of(buffer.device())}, Side::Device, release);
}

nb::object to_torch(const Tensor& tensor, const Arrangement& arrangement) {
  Sizes sizes = arrangement.sizes_of(tensor.sizes());
  Sizes strides = arrangement.strides_for(sizes);
  return to_torch(tensor, tensor.dtype(), std::move(sizes), std::move(strides), false);
}

void bind_storages(nb::module_& m) {
  m.def("connect", connect);
  m.def("allocate", [](int device, nb::handle dtype, const Sizes& sizes, const Sizes& strides,
                       std::int64_t bytes) {
    return to_torch(allocate(torch_device(device), bytes), dtype_of(dtype).value(), sizes, strides,
                    false);
  });
  m.def("grow", grow);
  m.def("to_torch", nb::overload_cast<const Tensor&, const Arrangement&>(to_torch));
  m.def("run_in_place", run_in_place);
  m.def("copy_of", [](nb::handle tensor) {
    return call("clone", {is_torch_tensor(tensor) ? operand_of(tensor).value().tensor()
                                                  : nb::cast<Tensor>(tensor)})[0];
  });
}

}  // namespace pumice::python
