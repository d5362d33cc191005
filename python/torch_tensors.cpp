#include "torch_tensors.h"

#include <bit>

namespace pumice::python {
namespace {

constexpr int kDTypes = static_cast<int>(kLastDType) + 1;
constexpr int kCpu = 1;
constexpr int kExtensionDevice = 12;  // PyTorch takes it for PrivateUse1.

/// DLPack's DLManagedTensorVersioned, and what it points to.
struct Managed {
  std::array<std::uint32_t, 2> version{1, 0};
  void* context = nullptr;
  void (*deleter)(Managed*) = nullptr;
  std::uint64_t flags = 0;
  nb::dlpack::dltensor tensor;
  Geometry geometry;
  void (*release)(std::uint64_t) = nullptr;
};

/// DLPack's DLPackExchangeAPI. Its functions return 0, or else set Python's exception.
struct Exchange {
  std::array<std::uint32_t, 2> version;
  void* older;
  void* allocate;
  void* export_owned;
  int (*import_owned)(Managed*, PyObject**);
  int (*export_borrowed)(PyObject*, nb::dlpack::dltensor*);
};

/// It is never destroyed, since tensors may be freed while the process exits.
struct Torch {
  const Exchange* exchange = nullptr;
  nb::object tensor_type;
  nb::object default_dtype;
  std::array<nb::object, 2> devices;
  std::array<nb::object, kDTypes> dtypes;
};

Torch& torch() {
  static auto* const one = new Torch;
  return *one;
}

std::optional<DType> from_dlpack(nb::dlpack::dtype type) {
  static const auto all = [] {
    std::array<nb::dlpack::dtype, kDTypes> types;
    for (int i = 0; i < kDTypes; ++i) types.at(i) = dlpack_type(static_cast<DType>(i));
    return types;
  }();
  for (int i = 0; i < kDTypes; ++i)
    if (all.at(i) == type) return static_cast<DType>(i);
  return {};
}

Sizes integers(const nb::object& tuple) {
  Sizes values;
  for (const nb::handle value : tuple) values.push_back(nb::cast<std::int64_t>(value));
  return values;
}

}  // namespace

void connect(const nb::module_& module, const nb::capsule& exchange, const nb::str& device) {
  Torch& all = torch();
  all.exchange = static_cast<const Exchange*>(exchange.data());
  if (all.exchange->version[0] != 1 || all.exchange->export_borrowed == nullptr)
    throw UnsupportedError("the device needs version 1 of DLPack");
  all.tensor_type = module.attr("Tensor");
  all.default_dtype = module.attr("get_default_dtype");
  all.devices = {module.attr("device")(device, 0), module.attr("device")(device)};
  for (int i = 0; i < kDTypes; ++i)
    all.dtypes.at(i) = module.attr(std::string(dtype_name(static_cast<DType>(i))).c_str());
}

bool is_torch_tensor(nb::handle object) {
  const nb::object& type = torch().tensor_type;
  return type.is_valid() &&
         PyType_IsSubtype(Py_TYPE(object.ptr()), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

std::optional<DType> dtype_of(nb::handle dtype) {
  for (int i = 0; i < kDTypes; ++i)
    if (torch().dtypes.at(i).is(dtype)) return static_cast<DType>(i);
  return {};
}

DType default_float() { return dtype_of(torch().default_dtype()).value_or(DType::Float32); }

std::optional<int> index_of(nb::handle device) {
  if (device.equal(torch().devices[0])) return 0;
  if (device.equal(torch().devices[1])) return -1;
  if (!device.attr("type").equal(torch().devices[0].attr("type"))) return {};
  return nb::cast<int>(device.attr("index"));
}

Geometry shape_of(nb::handle tensor) {
  return {integers(tensor.attr("shape")), integers(tensor.attr("stride")())};
}

std::optional<TorchTensor> describe(nb::handle tensor) {
  nb::dlpack::dltensor seen;
  if (torch().exchange->export_borrowed(tensor.ptr(), &seen) != 0) {
    PyErr_Clear();  // It is sparse, or of a kind that DLPack lacks.
    return {};
  }
  const auto dtype = from_dlpack(seen.dtype);
  if (!dtype || seen.device.device_type != kExtensionDevice) return {};
  if (is_complex(*dtype) &&
      (nb::cast<bool>(tensor.attr("is_conj")()) || nb::cast<bool>(tensor.attr("is_neg")())))
    return {};
  return TorchTensor{*dtype,
                     {{seen.shape, seen.shape + seen.ndim},
                      {seen.strides, seen.strides + seen.ndim},
                      std::bit_cast<std::uint64_t>(seen.data) + seen.byte_offset,
                      static_cast<std::int64_t>(item_size(*dtype))},
                     seen.device.device_id};
}

nb::object wrap(TorchTensor tensor, Side side, void (*release)(std::uint64_t)) {
  auto managed = std::make_unique<Managed>();
  managed->release = release;
  managed->deleter = [](Managed* self) {
    const std::unique_ptr<Managed> owned(self);
    owned->release(owned->geometry.address);
  };
  Geometry& geometry = managed->geometry = std::move(tensor.geometry);
  managed->tensor = {.data = std::bit_cast<void*>(geometry.address),
                     .device = {side == Side::Host ? kCpu : kExtensionDevice, tensor.device},
                     .ndim = static_cast<std::int32_t>(geometry.sizes.size()),
                     .dtype = dlpack_type(tensor.dtype),
                     .shape = geometry.sizes.data(),
                     .strides = geometry.strides.data()};
  PyObject* made = nullptr;
  if (torch().exchange->import_owned(managed.release(), &made) != 0) throw nb::python_error();
  return nb::steal(made);
}

}  // namespace pumice::python
