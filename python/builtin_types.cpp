// Adds to classes and functions that PyTorch defines in C++, which Python cannot change. Putting
// others in their place would show on every device: in type(), in pickles, and in earlier imports.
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

struct Interception {
  PyObject* type = nullptr;
  PyObject* factory = nullptr;
  newfunc original = nullptr;
};
constexpr std::size_t kMostInterceptions = 4;

std::vector<Interception>& interceptions() {
  static auto* const all = new std::vector<Interception>;
  return *all;
}

template <std::size_t kIndex>
PyObject* intercepted_new(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  const Interception own = interceptions()[kIndex];
  if (type == as_type(own.type)) {
    PyObject* made = PyObject_Call(own.factory, args, kwargs);
    if (made != Py_None) return made;
    Py_DECREF(made);
  }
  return own.original(type, args, kwargs);
}

/// From now on `factory` makes the instances of `type`, unless it returns None.
void intercept_constructor(const nb::type_object& type, const nb::object& factory) {
  static constexpr auto kEntries = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{intercepted_new<kIndex>...};
  }(std::make_index_sequence<kMostInterceptions>());
  // The stable ABI reads a slot, but does not say where it lies.
  void* const original = PyType_GetSlot(as_type(type), Py_tp_new);
  const auto bytes = nb::cast<std::size_t>(type.type().attr("__sizeof__")(type));
  const std::span words(reinterpret_cast<void**>(type.ptr()), bytes / sizeof(void*));
  const auto slot = std::ranges::find(words, original);
  if (original == nullptr || slot == words.end()) throw Error("the class has no constructor");
  *slot = reinterpret_cast<void*>(kEntries.at(interceptions().size()));
  interceptions().push_back(
      {type.inc_ref().ptr(), factory.inc_ref().ptr(), reinterpret_cast<newfunc>(original)});
}

/// A built-in function whose calls go elsewhere if they have a certain keyword.
struct Diversion {
  PyCFunctionWithKeywords original = nullptr;
  PyObject* keyword = nullptr;
  PyObject* target = nullptr;
};
constexpr std::size_t kMostDiversions = 32;

std::vector<Diversion>& diversions() {
  static auto* const all = new std::vector<Diversion>;
  return *all;
}

template <std::size_t kIndex>
PyObject* diverted(PyObject* self, PyObject* args, PyObject* kwargs) {
  const Diversion& own = diversions()[kIndex];
  if (kwargs != nullptr && PyDict_GetItem(kwargs, own.keyword) == Py_True)
    return PyObject_Call(own.target, args, kwargs);
  return own.original(self, args, kwargs);
}

/// From now on `target` gets the calls of `function` in which `keyword` is True.
void divert(nb::handle function, const nb::str& keyword, nb::handle target) {
  static constexpr auto kEntries = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{diverted<kIndex>...};
  }(std::make_index_sequence<kMostDiversions>());
  // The stable ABI does not say where the definition lies, so this checks that it comes first.
  if (!PyCFunction_Check(function.ptr())) throw Error("the function is not built in");
  PyMethodDef* const definition = *reinterpret_cast<PyMethodDef**>(function.ptr() + 1);
  if (definition->ml_meth != PyCFunction_GetFunction(function.ptr()) ||
      (definition->ml_flags & ~METH_STATIC) != (METH_VARARGS | METH_KEYWORDS))
    throw Error("the function takes its arguments in another way");
  const auto entry = kEntries.at(diversions().size());
  diversions().push_back(
      {reinterpret_cast<PyCFunctionWithKeywords>(reinterpret_cast<void (*)()>(definition->ml_meth)),
       keyword.inc_ref().ptr(), target.inc_ref().ptr()});
  definition->ml_meth = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry));
}

}  // namespace

void bind_builtin_types(nb::module_& m) {
  m.def("set_method", set_method);
  m.def("divert", divert);
  m.def("intercept_constructor", intercept_constructor);
}

}  // namespace pumice::python
