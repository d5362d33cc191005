// The usual cases of operators that are about memory. Python has the rest, and all errors.
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "callable.h"
#include "storages.h"

namespace pumice::python {
namespace {

nb::object interned(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

nb::object call_with(nb::handle function, const nb::tuple& args, const nb::dict& kwargs) {
  PyObject* result = PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr());
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::optional<int> device_named(nb::handle device) {
  const std::optional<int> index = device.is_none() ? -1 : index_of(device);
  return index == -1 ? current_index() : index;
}

/// _to_copy and clone. `alike` keeps the strides and `row_major` does not. `otherwise` gets the
/// calls that leave the device, or ask for more.
struct Copier {
  nb::object alike;
  nb::object row_major;
  nb::object otherwise;
  nb::object is_neg = interned("is_neg");

  nb::object operator()(const nb::tuple& args, const nb::dict& kwargs) const {
    const nb::dict options;
    const nb::object* kernel = &alike;
    const auto source = describe(args[0]);
    bool suits = source && !nb::cast<bool>(args[0].attr(is_neg)());
    for (const auto& [key, value] : kwargs) {
      const std::string_view name = nb::borrow<nb::str>(key).c_str();
      if (value.is_none() || name == "non_blocking") continue;
      if (name == "dtype") {
        options[key] = value;
        suits = suits && dtype_of(value);
      } else if (name == "device") {
        suits = suits && device_named(value) == source->device;
      } else if (name == "pin_memory") {
        suits = suits && !nb::cast<bool>(value);
      } else {
        const std::string text = std::get<std::string>(plain_argument(value).value().held());
        if (text == "contiguous_format")
          kernel = &row_major;
        else
          suits = suits && (text == "preserve_format" || text == "strided");
      }
    }
    return suits ? call_with(*kernel, args, options) : call_with(otherwise, args, kwargs);
  }
};

/// empty and empty_strided. `otherwise` gets all but the usual calls.
struct Allocator {
  nb::object otherwise;

  nb::object operator()(const nb::tuple& args, const nb::dict& kwargs) const {
    constexpr double kMostElements = 1e11;
    std::optional<DType> dtype =
        kwargs.contains("dtype") ? dtype_of(kwargs["dtype"]) : default_float();
    Geometry wanted{nb::cast<Sizes>(args[0])};
    double elements = 1;
    for (const std::int64_t size : wanted.sizes)
      elements *= std::max(static_cast<double>(size), 1.0);
    const std::optional<int> device =
        kwargs.contains("device") ? device_named(kwargs["device"]) : current_index();
    const bool is_usual =
        dtype && device && elements < kMostElements && !kwargs.contains("memory_format") &&
        std::ranges::all_of(wanted.sizes, [](std::int64_t size) { return size >= 0; });
    if (!is_usual) return call_with(otherwise, args, kwargs);
    wanted.strides = Arrangement().strides_for(wanted.sizes);
    if (args.size() > 1 && nb::cast<Sizes>(args[1]) != wanted.strides)
      return call_with(otherwise, args, kwargs);
    try {
      const Tensor memory = allocate(
          torch_device(*device), wanted.elements() * static_cast<std::int64_t>(item_size(*dtype)));
      return to_torch(memory, *dtype, std::move(wanted.sizes), std::move(wanted.strides), false);
    } catch (const Error&) {
      return call_with(otherwise, args, kwargs);
    }
  }
};

/// as_strided, _reshape_alias and view. `reinterpret` is Inductor's way to make a view, which
/// checks nothing, and knows nothing of inference mode.
struct Viewer {
  nb::object reinterpret;
  nb::object is_inference_mode;
  nb::object otherwise;
  nb::object is_inference = interned("is_inference");
  nb::object storage_offset = interned("storage_offset");

  nb::object operator()(const nb::tuple& args, const nb::dict& kwargs) const {
    const nb::handle base = args[0];
    const auto seen = describe(base);
    if (!seen || seen->geometry.elements() == 0 || nb::cast<bool>(is_inference_mode()) ||
        nb::cast<bool>(base.attr(is_inference)()))
      return call_with(otherwise, args, kwargs);
    Geometry view{nb::cast<Sizes>(args[1]), {}, seen->geometry.address, seen->geometry.item_size};
    if (args.size() > 2)
      view.strides = nb::cast<Sizes>(args[2]);
    else if (!reshape(seen->geometry, view))
      return call_with(otherwise, args, kwargs);
    std::int64_t step = 0;
    if (args.size() > 3 && !args[3].is_none())
      step = nb::cast<std::int64_t>(args[3]) - nb::cast<std::int64_t>(base.attr(storage_offset)());
    if (!lies_within(view, step, seen->geometry)) return call_with(otherwise, args, kwargs);
    return reinterpret(base, as_tuple(view.sizes), as_tuple(view.strides), step);
  }

  static nb::tuple as_tuple(const Sizes& values) {
    auto tuple = nb::steal<nb::tuple>(PyTuple_New(std::ssize(values)));
    for (Py_ssize_t i = 0; i < std::ssize(values); ++i)
      PyTuple_SetItem(tuple.ptr(), i, PyLong_FromLongLong(values[i]));
    return tuple;
  }

  /// Gives the view its strides, if they are simply row-major.
  static bool reshape(const Geometry& base, Geometry& view) {
    double known = 1;
    for (const std::int64_t size : view.sizes) known *= size == -1 ? 1 : static_cast<double>(size);
    if (!base.is_row_major() || known < 1 || known > static_cast<double>(base.elements()))
      return false;
    if (const auto open = std::ranges::find(view.sizes, -1); open != view.sizes.end())
      *open = base.elements() / static_cast<std::int64_t>(known);
    view.strides = Arrangement().strides_for(view.sizes);
    return view.elements() == base.elements();
  }

  /// Then it is sure to lie in the storage too. It starts `step` elements after the base.
  static bool lies_within(const Geometry& view, std::int64_t step, const Geometry& base) {
    if (view.strides.size() != view.sizes.size() || step < 0) return false;
    auto last = static_cast<double>(step);
    for (std::size_t axis = 0; axis < view.sizes.size(); ++axis) {
      if (view.sizes[axis] < 1 || view.strides[axis] < 0) return false;
      last += static_cast<double>(view.sizes[axis] - 1) * static_cast<double>(view.strides[axis]);
    }
    return last < static_cast<double>(base.span());
  }
};

}  // namespace

void bind_shortcuts(nb::module_& m) {
  bind_callable<Copier>(m, "Copier").def(nb::init<nb::object, nb::object, nb::object>());
  bind_callable<Allocator>(m, "Allocator").def(nb::init<nb::object>());
  bind_callable<Viewer>(m, "Viewer").def(nb::init<nb::object, nb::object, nb::object>());
}

}  // namespace pumice::python
