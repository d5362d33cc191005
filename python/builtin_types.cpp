// Adds to classes that PyTorch defines in C++, which Python cannot change. Putting subclasses in
// their place would show on every device: in type(), in pickles, and in earlier imports.
#include <algorithm>
#include <span>

#include "bindings.h"

namespace pumice::python {
namespace {

PyTypeObject* as_type(nb::handle type) { return reinterpret_cast<PyTypeObject*>(type.ptr()); }

void set_method(const nb::type_object& type, const nb::str& name, nb::handle method) {
  nb::steal<nb::dict>(PyObject_GenericGetDict(type.ptr(), nullptr))[name] = method;
  PyType_Modified(as_type(type));
}

/// It is never destroyed, and there is one in a process.
struct Interception {
  nb::object type;
  nb::object factory;
  newfunc original = nullptr;
};

Interception& interception() {
  static auto* const one = new Interception;
  return *one;
}

PyObject* intercepted_new(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  const Interception& own = interception();
  if (type == as_type(own.type)) {
    PyObject* made = PyObject_Call(own.factory.ptr(), args, kwargs);
    if (made != Py_None) return made;
    Py_DECREF(made);
  }
  return own.original(type, args, kwargs);
}

/// From now on `factory` makes the instances of `type`, unless it returns None.
void intercept_constructor(const nb::type_object& type, const nb::object& factory) {
  if (interception().original != nullptr) throw Error("a constructor is intercepted already");
  // The stable ABI reads a slot, but does not say where it lies.
  void* const original = PyType_GetSlot(as_type(type), Py_tp_new);
  const auto bytes = nb::cast<std::size_t>(type.type().attr("__sizeof__")(type));
  const std::span words(reinterpret_cast<void**>(type.ptr()), bytes / sizeof(void*));
  const auto slot = std::ranges::find(words, original);
  if (original == nullptr || slot == words.end()) throw Error("the class has no constructor");
  interception() = {type, factory, reinterpret_cast<newfunc>(original)};
  *slot = reinterpret_cast<void*>(&intercepted_new);
}

}  // namespace

void bind_builtin_types(nb::module_& m) {
  m.def("set_method", set_method);
  m.def("intercept_constructor", intercept_constructor);
}

}  // namespace pumice::python
