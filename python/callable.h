#pragma once

#include "bindings.h"

namespace pumice::python {

/// A class whose instances get their arguments as Python passes them, which saves copying those.
template <typename Callable>
nb::class_<Callable> bind_callable(nb::module_& m, const char* name) {
  const ternaryfunc call = [](PyObject* self, PyObject* args, PyObject* kwargs) -> PyObject* {
    try {
      return (*nb::inst_ptr<Callable>(self))(
                 nb::borrow<nb::tuple>(args),
                 kwargs != nullptr ? nb::borrow<nb::dict>(kwargs) : nb::dict())
          .release()
          .ptr();
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
  };
  static std::array slots{PyType_Slot{Py_tp_call, reinterpret_cast<void*>(call)}, PyType_Slot{}};
  return nb::class_<Callable>(m, name, nb::type_slots(slots.data()));
}

}  // namespace pumice::python
