// pumice._core: the public C++ interface, thinly. What is particular to Python is in Python.
#include "bindings.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "api/calls.h"
#include "storages.h"

namespace pumice::python {
namespace {

/// A NumPy array and the name of its dtype, which may be one that NumPy lacks, held as integers.
using HostInput = std::pair<nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>, std::string>;

bool numpy_lacks(DType dtype) {
  return dtype == DType::BFloat16 || is_float8(dtype) || dtype == DType::Complex32;
}

Array borrow(const HostInput& input) {
  const auto& [array, name] = input;
  const DType dtype = dtype_from_name(name);
  if (array.itemsize() != item_size(dtype)) throw Error("an array's items are not " + name);
  // Only inputs that a model mutates are written to, and the package passes writable ones there.
  return Array::borrow(dtype, Sizes(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                       const_cast<void*>(array.data()));
}

std::vector<Array> borrow_all(const std::vector<HostInput>& inputs) {
  std::vector<Array> arrays;
  for (const HostInput& input : inputs) arrays.push_back(borrow(input));
  return arrays;
}

void bind_records(nb::module_& m) {
  nb::class_<DeviceInfo>(m, "DeviceInfo")
      .def_ro("index", &DeviceInfo::index)
      .def_ro("name", &DeviceInfo::name)
      .def_ro("kind", &DeviceInfo::kind)
      .def_ro("memory_bytes", &DeviceInfo::memory_bytes)
      .def_ro("driver", &DeviceInfo::driver)
      .def_ro("kernel_path", &DeviceInfo::kernel_path)
      .def_ro("features", &DeviceInfo::features)
      .def("__repr__", [](const DeviceInfo& d) {
        return nb::str("<device {}: {} ({}, {} kernels)>")
            .format(d.index, d.name, d.kind, d.kernel_path);
      });
  nb::class_<TensorInfo>(m, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_ro("sizes", &TensorInfo::sizes)
      .def_ro("mutated", &TensorInfo::mutated)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return dtype_name(info.dtype); });
  nb::class_<DispatchTime>(m, "DispatchTime")
      .def_ro("kernel", &DispatchTime::kernel)
      .def_ro("source", &DispatchTime::source)
      .def_ro("microseconds", &DispatchTime::microseconds)
      .def_ro("flops", &DispatchTime::flops)
      .def_ro("bytes", &DispatchTime::bytes)
      .def_ro("registers", &DispatchTime::registers)
      .def_ro("spills", &DispatchTime::spills);
  nb::class_<Stats>(m, "Stats")
      .def_ro("dispatches", &Stats::dispatches)
      .def_ro("barriers", &Stats::barriers)
      .def_ro("arena_bytes", &Stats::arena_bytes)
      .def_ro("peak_live_bytes", &Stats::peak_live_bytes)
      .def_ro("weight_bytes", &Stats::weight_bytes)
      .def_ro("shaders_compiled", &Stats::shaders_compiled)
      .def("__repr__", [](const Stats& s) {
        return nb::str(
                   "Stats(dispatches={}, barriers={}, arena_bytes={}, peak_live_bytes={}, "
                   "weight_bytes={}, shaders_compiled={})")
            .format(s.dispatches, s.barriers, s.arena_bytes, s.peak_live_bytes, s.weight_bytes,
                    s.shaders_compiled);
      });
}

void bind_tensor(nb::module_& m) {
  nb::class_<Tensor>(m, "Tensor",
                     "A tensor on the GPU, made by pumice.asarray or returned by a program.")
      .def_prop_ro("shape", [](const Tensor& t) { return nb::tuple(nb::cast(t.sizes())); })
      .def_prop_ro("dtype", [](const Tensor& t) { return dtype_name(t.dtype()); })
      .def_prop_ro("device", [](const Tensor& t) { return t.device().info(); })
      .def(
          "numpy",
          [](const Tensor& t) {
            const DType wide = is_complex(t.dtype()) ? DType::Complex64 : DType::Float32;
            return to_numpy(
                interruptibly([&] { return (numpy_lacks(t.dtype()) ? t.to(wide) : t).read(); }));
          },
          "Waits for the tensor and copies it to the host. A type that NumPy lacks comes back as "
          "float32 or complex64.")
      .def(
          "torch",
          [](const Tensor& t) {
            nb::module_::import_("pumice.torch");
            return to_torch(call("clone", {t})[0], {});
          },
          "A copy on PyTorch's device \"vulkan\", which does not pass through the host.")
      .def("__repr__", [](const Tensor& t) {
        return nb::str("<pumice.Tensor {} {} on {}>")
            .format(dtype_name(t.dtype()), t.sizes(), t.device().info().name);
      });
  m.def("upload", [](const HostInput& input, const std::string& device) {
    const Array array = borrow(input);
    return without_gil([&] { return Tensor(array, Device::open(device)); });
  });
}

/// The package does not offer these. They let tests set C++'s eager operators beside PyTorch's.
void bind_eager(nb::module_& m) {
  using Numbers = std::pair<std::uint8_t, std::uint8_t>;
  static constexpr auto kLayout = [](Numbers numbers) {
    return Layout{static_cast<Backing>(numbers.first % 3),
                  static_cast<Packing>(numbers.second % 3)};
  };
  m.def("to_layout",
        [](const Tensor& tensor, Numbers layout) { return tensor.to(kLayout(layout)); });
  m.def("call", [](const std::string& name, const nb::list& args, const nb::dict& kwargs) {
    const Arguments arguments = to_arguments(args, kwargs);
    return without_gil([&] { return call(name, arguments); });
  });
}

void bind_program(nb::module_& m) {
  nb::class_<Program>(m, "Program")
      .def_static(
          "load",
          [](const std::filesystem::path& path, const Settings& settings) {
            return Program::load(path, options_from(settings));
          },
          Interruptibly())
      .def_static(
          "load_methods",
          [](const std::filesystem::path& path, const std::vector<std::string>& names,
             const Settings& settings) {
            return Program::load_methods(path, names, options_from(settings));
          },
          Interruptibly())
      .def("run_on_host",
           [](const Program& program, const std::vector<HostInput>& inputs,
              const GivenStrides& strides) {
             const std::vector<Array> arrays = borrow_all(inputs);
             const auto run = [&] { return api::run(program, arrays, host_strides(strides)); };
             std::vector<HostOutput> outputs;
             for (const Array& array : interruptibly(run)) outputs.push_back(to_numpy(array));
             return outputs;
           })
      .def("check_overlap", api::check_overlap)
      .def("tracks_write", api::tracks_write)
      .def_static("duplicate", api::duplicate, WithoutGil())
      .def_prop_ro("reads_strides", api::reads_strides)
      .def_prop_ro("data_files", api::data_files)
      .def("profile",
           [](const Program& program, const std::vector<HostInput>& inputs) {
             const std::vector<Array> arrays = borrow_all(inputs);
             return interruptibly([&] { return program.profile(arrays); });
           })
      .def("upload",
           [](const Program& program, const HostInput& input) {
             const Array array = borrow(input);
             return without_gil([&] { return Tensor(array, program.device()); });
           })
      .def("stats", &Program::stats, WithoutGil())
      .def("describe", &Program::describe, WithoutGil())
      .def_prop_ro("inputs", &Program::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Program::outputs, nb::rv_policy::copy)
      .def_prop_ro("device", [](const Program& program) { return program.device().info(); })
      .def_prop_ro("calling_convention", &Program::calling_convention);
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object exception = to_exception(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

}  // namespace

std::vector<HostStrides> host_strides(const GivenStrides& given) {
  std::vector<HostStrides> all;
  for (const auto& [strides, offset] : given) all.push_back({strides, offset});
  return all;
}

void check_signals() {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  // DLPack's numbers for them.
  constexpr auto kE4M3FN = static_cast<Code>(10);
  constexpr auto kE5M2 = static_cast<Code>(12);
  Code code = is_float(dtype) ? Code::Float : (is_unsigned(dtype) ? Code::UInt : Code::Int);
  if (dtype == DType::Bool) code = Code::Bool;
  if (dtype == DType::BFloat16) code = Code::Bfloat;
  if (is_float8(dtype)) code = dtype == DType::Float8E5M2 ? kE5M2 : kE4M3FN;
  if (is_complex(dtype)) code = Code::Complex;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(item_size(dtype) * 8), 1};
}

nb::object to_exception(const Error& error) {
  const bool refusal = dynamic_cast<const UnsupportedError*>(&error) != nullptr;
  // Paths and names from files need not be UTF-8.
  const nb::object text = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
  nb::object exception =
      nb::module_::import_("pumice._core").attr(refusal ? "UnsupportedError" : "Error")(text);
  if (error.out_of_memory) exception.attr("out_of_memory") = true;
  return exception;
}

HostOutput to_numpy(Array array) {
  auto owned = std::make_unique<Array>(std::move(array));
  const Array& held = *owned;
  const nb::capsule owner(owned.release(),
                          [](void* pointer) noexcept { delete static_cast<Array*>(pointer); });
  const std::vector<std::size_t> sizes(held.sizes().begin(), held.sizes().end());
  DType dtype = held.dtype();
  if (numpy_lacks(dtype))
    dtype = is_float8(dtype) ? DType::UInt8 : (is_float(dtype) ? DType::UInt16 : DType::UInt32);
  return {held.bytes().data(), sizes.size(), sizes.data(), owner, nullptr, dlpack_type(dtype)};
}

Options options_from(const Settings& settings) {
  Options options;
  for (const auto& [name, value] : settings) options.set(name, value);
  return options;
}

}  // namespace pumice::python

NB_MODULE(_core, m) {
  using namespace pumice;          // NOLINT(*-using-namespace)
  using namespace pumice::python;  // NOLINT(*-using-namespace)
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(m, "Error", PyExc_RuntimeError);
  error.attr("out_of_memory") = false;
  const nb::exception<UnsupportedError> refusal(m, "UnsupportedError", error);
  nb::register_exception_translator(translate_error);
  bind_records(m);
  bind_tensor(m);
  bind_eager(m);
  bind_program(m);
  bind_language_model(m);
  bind_graphs(m);
  bind_torch_devices(m);
  bind_storages(m);
  bind_transfers(m);
  bind_kernels(m);
  bind_shortcuts(m);
  bind_builtin_types(m);
  m.def("devices", &devices, WithoutGil(), "The devices that offer Vulkan 1.1.");
  m.def("synchronize", &synchronize, Interruptibly(),
        "Waits for all queued work, and raises if a call failed unseen.");
  m.def("replace_by", api::replace_by, WithoutGil());
  m.def("is_in_bad_fork", api::is_in_bad_fork);
  m.def("check_options", [](const Settings& settings) { options_from(settings); });
  m.def("supports", &supports_operator);
  m.def("operators", &operator_schemas);
  m.attr("__version__") = PUMICE_VERSION;
}
