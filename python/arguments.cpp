// Python's objects as the arguments of operators.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"

namespace pumice::python {
namespace {

Argument to_argument(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) {
    Arguments list;
    for (const nb::handle entry : object) list.push_back(to_argument(entry));
    return list;
  }
  if (auto plain = plain_argument(object)) return *std::move(plain);
  if (nb::isinstance<Size>(object)) return nb::cast<Size>(object);
  throw UnsupportedError(std::string("an argument is ") + nb::repr(object).c_str());
}

}  // namespace

std::optional<Argument> plain_argument(nb::handle object) {
  if (object.is_none()) return Argument();
  if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
  std::int64_t integer = 0;
  if (nb::isinstance<nb::int_>(object))
    return nb::try_cast(object, integer) ? std::optional<Argument>(integer) : std::nullopt;
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (PyComplex_Check(object.ptr()))
    return std::complex(PyComplex_RealAsDouble(object.ptr()), PyComplex_ImagAsDouble(object.ptr()));
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  // PyTorch is not linked, so its enumerations go by their names. They last as long as the process.
  static auto* const known = new std::map<PyObject*, Argument>;  // The GIL guards it.
  for (PyObject* key : {object.ptr(), object.type().ptr()})
    if (const auto found = known->find(key); found != known->end() && !object.is_type())
      return found->second;
  const std::string type = nb::str("{0.__module__}.{0.__name__}").format(object.type()).c_str();
  if (type == "torch.device") return (*known)[object.type().ptr()] = "vulkan";
  if (type != "torch.dtype" && type != "torch.layout" && type != "torch.memory_format") return {};
  const std::string name = std::string(nb::str(object).c_str()).substr(std::size("torch"));
  const Argument argument =
      type == "torch.dtype" ? Argument(dtype_from_name(name)) : Argument(name);
  return (*known)[object.inc_ref().ptr()] = argument;
}

Arguments to_arguments(const nb::list& args, const nb::dict& kwargs) {
  Arguments arguments = to_argument(args).list();
  for (const auto& [key, value] : kwargs)
    arguments.push_back(named(nb::cast<std::string>(key), to_argument(value)));
  return arguments;
}

}  // namespace pumice::python
