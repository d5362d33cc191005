#include "storages.h"

#include <nanobind/stl/vector.h>

#include <mutex>

#include "api/strided.h"

namespace pumice::python {
namespace {

constexpr unsigned kOffsetBits = 38;
/// No process has memory from here on, so code that follows an address cannot read or damage any.
constexpr std::uint64_t kFirstAddress = std::uint64_t{1} << 62U;
constexpr int kDTypes = static_cast<int>(DType::Float64) + 1;

/// DLPack's DLManagedTensor, and what it points to.
struct Managed {
  nb::dlpack::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Managed*) = nullptr;
  std::size_t slot = 0;
  Sizes sizes;
  Sizes strides;
};

struct Slot {
  std::optional<Tensor> memory;
  int storages = 0;  ///< more than one after it has grown
};

/// It is never destroyed, since tensors may be freed while the process exits.
struct State {
  std::mutex mutex;  ///< PyTorch frees tensors without the GIL
  std::vector<Slot> slots{1};
  std::vector<std::size_t> free_slots;
  std::int64_t allocated = 0;
  std::int64_t peak = 0;

  std::optional<Device> device;
  nb::object tensor_type;
  nb::object from_dlpack;
  nb::object torch_device;
  nb::object default_dtype;
  std::array<nb::object, kDTypes> dtypes;
  nb::object data_ptr{interned("data_ptr")};
  nb::object shape{interned("shape")};
  nb::object stride{interned("stride")};
  nb::object dtype{interned("dtype")};
  nb::object device_name{interned("device")};

  void hold(std::size_t slot, const std::optional<Tensor>& memory) {
    std::optional<Tensor>& held = slots[slot].memory;
    allocated += (memory ? api::capacity_of(*memory) : 0) - (held ? api::capacity_of(*held) : 0);
    peak = std::max(peak, allocated);
    held = memory;
  }

  static nb::object interned(const char* text) {
    return nb::steal(PyUnicode_InternFromString(text));
  }
};

State& state() {
  static auto* const one = new State;
  return *one;
}

void release(Managed* managed) {
  const std::unique_ptr<Managed> owned(managed);
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  if (--all.slots[managed->slot].storages > 0) return;
  all.hold(managed->slot, {});
  all.free_slots.push_back(managed->slot);
}

std::size_t new_slot(const Tensor& memory) {
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  if (all.free_slots.empty()) {
    all.free_slots.push_back(all.slots.size());
    all.slots.emplace_back();
  }
  const std::size_t slot = all.free_slots.back();
  all.free_slots.pop_back();
  all.hold(slot, memory);
  all.slots[slot].storages = 1;
  return slot;
}

/// A torch.Tensor with a new storage, which `slot` has counted already.
nb::object wrap(std::size_t slot, DType dtype, const Sizes& sizes, Sizes strides) {
  constexpr int kExtensionDevice = 12;  // PyTorch takes it for PrivateUse1.
  State& all = state();
  auto managed = std::make_unique<Managed>();
  managed->deleter = release;
  managed->sizes = sizes;
  managed->strides = std::move(strides);
  managed->slot = slot;
  nb::dlpack::dltensor& tensor = managed->tensor;
  tensor.data = std::bit_cast<void*>(kFirstAddress + (managed->slot << kOffsetBits));
  tensor.device = {kExtensionDevice, 0};
  tensor.ndim = static_cast<std::int32_t>(sizes.size());
  tensor.dtype = dlpack_type(dtype);
  tensor.shape = managed->sizes.data();
  tensor.strides = managed->strides.data();
  // PyTorch renames a capsule when it takes over what is in it.
  const auto unless_taken = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor") != 0)
      release(static_cast<Managed*>(PyCapsule_GetPointer(capsule, "dltensor")));
  };
  return all.from_dlpack(nb::steal(PyCapsule_New(managed.release(), "dltensor", unless_taken)));
}

/// The buffer at an address, and the offset into it.
std::pair<Tensor, std::int64_t> locate(std::uint64_t address) {
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  address -= kFirstAddress;
  const std::size_t slot = address >> kOffsetBits;
  if (slot >= all.slots.size() || !all.slots[slot].memory)
    throw Error("a tensor on vulkan has no memory");
  return {*all.slots[slot].memory, static_cast<std::int64_t>(address - (slot << kOffsetBits))};
}

Tensor allocate(std::int64_t bytes) {
  if (bytes >> kOffsetBits != 0) {
    Error error("cannot allocate " + std::to_string(bytes) + " bytes");
    error.out_of_memory = true;
    throw Error(error);
  }
  return api::allocate_bytes(torch_device(), bytes);
}

/// A tensor of more bytes at a storage's address. PyTorch cannot be told that the storage has
/// grown, so this is a second one, and the two share their buffer.
nb::object grow(std::uint64_t address, std::int64_t bytes) {
  const auto [old, offset] = locate(address);
  if (offset != 0) throw Error("a part of a storage cannot grow");
  const std::int64_t held = api::capacity_of(old);
  const Tensor memory = bytes > held ? allocate(bytes) : old;
  if (bytes > held) {
    const auto front = [&](const Tensor& x) {
      return api::strided(x, 0, DType::UInt8, {held}, {1});
    };
    call("copy_", {front(memory), front(old)});
  }
  const std::size_t slot = (address - kFirstAddress) >> kOffsetBits;
  {
    State& all = state();
    const std::scoped_lock lock(all.mutex);
    all.hold(slot, memory);
    ++all.slots[slot].storages;
  }
  return wrap(slot, DType::UInt8, {bytes}, {1});
}

Sizes integers(const nb::object& tuple) {
  Sizes values(PyTuple_Size(tuple.ptr()));
  for (Py_ssize_t i = 0; i < std::ssize(values); ++i)
    values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple.ptr(), i));
  return values;
}

void connect(const nb::module_& torch, const nb::object& from_dlpack, const nb::object& device) {
  State& all = state();
  all.tensor_type = torch.attr("Tensor");
  all.default_dtype = torch.attr("get_default_dtype");
  all.from_dlpack = from_dlpack;
  all.torch_device = device;
  for (int i = 0; i < kDTypes; ++i)
    all.dtypes.at(i) = torch.attr(std::string(dtype_name(static_cast<DType>(i))).c_str());
}

}  // namespace

const Device& torch_device() {
  std::optional<Device>& device = state().device;
  if (!device) device = Device::open();
  return *device;
}

bool is_torch_tensor(nb::handle object) {
  const nb::object& type = state().tensor_type;
  return type.is_valid() &&
         PyType_IsSubtype(Py_TYPE(object.ptr()), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

std::optional<DType> dtype_of(nb::handle dtype) {
  for (int i = 0; i < kDTypes; ++i)
    if (state().dtypes.at(i).is(dtype)) return static_cast<DType>(i);
  return {};
}

DType default_float() { return dtype_of(state().default_dtype()).value_or(DType::Float32); }

Geometry shape_of(nb::handle tensor) {
  return {integers(tensor.attr(state().shape)), integers(tensor.attr(state().stride)())};
}

std::optional<Operand> operand_of(nb::handle tensor) {
  const State& all = state();
  const auto dtype = dtype_of(tensor.attr(all.dtype));
  if (!dtype || !nb::object(tensor.attr(all.device_name)).equal(all.torch_device)) return {};
  Geometry geometry = shape_of(tensor);
  if (std::ranges::count(geometry.sizes, 0) != 0)
    return Operand{Tensor::empty(*dtype, geometry.sizes, {}, torch_device()), std::move(geometry)};
  geometry.address = nb::cast<std::uint64_t>(tensor.attr(all.data_ptr)());
  geometry.item_size = static_cast<std::int64_t>(item_size(*dtype));
  const auto [memory, offset] = locate(geometry.address);
  return Operand{api::strided(memory, offset, *dtype, geometry.sizes, geometry.strides),
                 std::move(geometry)};
}

nb::object to_torch(const Tensor& tensor, const Arrangement& arrangement) {
  Sizes sizes = tensor.sizes();
  if (arrangement.order.size() == sizes.size())
    for (std::size_t place = 0; place < sizes.size(); ++place)
      sizes.at(arrangement.order[place]) = tensor.sizes()[place];
  return wrap(new_slot(tensor), tensor.dtype(), sizes, arrangement.strides_for(sizes));
}

void bind_storages(nb::module_& m) {
  m.def("connect", connect);
  m.def("torch_device_info", [] { return torch_device().info(); });
  m.def("allocate",
        [](nb::handle dtype, const Sizes& sizes, const Sizes& strides, std::int64_t bytes) {
          const DType element = dtype_of(dtype).value();
          return wrap(new_slot(allocate(bytes)), element, sizes, strides);
        });
  m.def("grow", grow);
  m.def(
      "write_bytes",
      [](std::uint64_t address, std::uintptr_t host, std::size_t bytes) {
        const auto [memory, offset] = locate(address);
        api::write_bytes(memory, offset, {std::bit_cast<const std::byte*>(host), bytes});
      },
      WithoutGil());
  m.def(
      "read_bytes",
      [](std::uint64_t address, std::uintptr_t host, std::size_t bytes) {
        const auto [memory, offset] = locate(address);
        api::read_bytes(memory, offset, {std::bit_cast<std::byte*>(host), bytes});
      },
      WithoutGil());
  m.def("to_torch", to_torch);
  m.def("from_torch", [](nb::handle tensor) {
    const Tensor operand = operand_of(tensor).value().tensor;
    return api::is_row_major(operand) ? operand : call("clone", {operand})[0];
  });
  m.def("torch_memory", [](bool resets_peak) {
    State& all = state();
    const std::int64_t reserved = all.device ? all.device->memory().reserved : 0;
    const std::scoped_lock lock(all.mutex);
    if (resets_peak) all.peak = all.allocated;
    return Sizes{all.allocated, all.peak, reserved};
  });
  m.def("trim", [] {
    if (const auto device = state().device) {
      without_gil([&] { device->synchronize(); });
      device->trim();
    }
  });
}

}  // namespace pumice::python
