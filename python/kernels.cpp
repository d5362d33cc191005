// What PyTorch's dispatcher calls for an operator on "vulkan". This is the path whose time counts.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <chrono>

#include "api/strided.h"
#include "storages.h"

namespace pumice::python {
namespace {

/// The arguments of one call. Each torch.Tensor becomes one operand, however often it is passed.
class Converter {
 public:
  /// Nothing for an argument that Python must first deal with.
  std::optional<Argument> operator()(nb::handle object) {
    if (is_torch_tensor(object)) return tensor(object);
    if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) {
      Arguments list;
      for (const nb::handle entry : object) {
        auto converted = (*this)(entry);
        if (!converted) return {};
        list.push_back(*std::move(converted));
      }
      return Argument(list);
    }
    if (const auto dtype = dtype_of(object)) return *dtype;
    return plain_argument(object);
  }

  nb::object result(const Tensor& result) const {
    for (const auto& [object, operand] : operands_) {
      if (api::is_same(operand, result)) return nb::borrow(object);
    }
    return to_torch(result);
  }

 private:
  std::optional<Argument> tensor(nb::handle object) {
    for (const auto& [known, operand] : operands_) {
      if (known.is(object)) return operand;
    }
    auto operand = operand_of(object);
    if (!operand) return {};
    return operands_.emplace_back(object, *std::move(operand)).second;
  }

  std::vector<std::pair<nb::handle, Tensor>> operands_;
};

/// Python is slow enough that the GPU would otherwise start late on a batch, and end late.
void keep_the_gpu_busy() {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kLongestHeld{300};
  static Clock::time_point flushed;  // The GIL guards it.
  if (Clock::now() - flushed < kLongestHeld) return;
  torch_device().flush();
  flushed = Clock::now();
}

struct TorchKernel {
  std::string target;
  /// "self" for an operator in place, "list" for one list, or else a T for each tensor.
  std::string returns;
  int mask_at;  ///< the position of the argument output_mask, or -1
  /// Gets the Error, or None if an argument does not suit, and then the arguments.
  nb::object otherwise;

  nb::object operator()(const nb::args& args, const nb::kwargs& kwargs) const {
    Converter convert;
    std::vector<Tensor> results;
    nb::object failure = nb::none();
    bool done = false;
    try {
      done = run(convert, args, kwargs, results);
    } catch (const Error& error) {
      failure = to_exception(error);
    }
    if (!done) return otherwise(failure, *args, **kwargs);
    if (returns == "self") return args[0];
    if (returns == "T") return convert.result(results.at(0));
    nb::list outputs;
    if (mask_at < 0 || results.size() == returns.size()) {
      for (const Tensor& result : results) outputs.append(convert.result(result));
    } else {
      std::size_t next = 0;
      for (const nb::handle wanted : args[mask_at])
        outputs.append(nb::cast<bool>(wanted) ? convert.result(results.at(next++)) : nb::none());
    }
    return returns == "list" ? nb::object(outputs) : nb::tuple(outputs);
  }

  bool run(Converter& convert, const nb::args& args, const nb::kwargs& kwargs,
           std::vector<Tensor>& results) const {
    Arguments arguments;
    arguments.reserve(args.size() + kwargs.size());
    for (const nb::handle object : args) {
      auto argument = convert(object);
      if (!argument) return false;
      arguments.push_back(*std::move(argument));
    }
    for (const auto& [name, object] : kwargs) {
      auto argument = convert(object);
      if (!argument) return false;
      arguments.push_back(named(nb::cast<std::string>(name), *std::move(argument)));
    }
    const Device& device = torch_device();  // The GIL guards its opening.
    results = without_gil([&] { return call(target, arguments, {.device = device}); });
    keep_the_gpu_busy();
    return true;
  }
};

/// A method that gives a constant, and has the pending exception set aside for as long as it lives.
/// PyTorch's device guard calls Python even while an exception leaves a backward pass.
struct ConstantMethod {
  nb::object value;
  std::unique_ptr<nb::error_scope> aside;
};

PyObject* get_constant_method(PyObject* value, PyObject* /*instance*/) {
  auto aside = std::make_unique<nb::error_scope>();
  return nb::cast(ConstantMethod{nb::borrow(value), std::move(aside)}).release().ptr();
}

}  // namespace

void bind_kernels(nb::module_& m) {
  nb::class_<TorchKernel>(m, "Kernel")
      .def(nb::init<std::string, std::string, int, nb::object>())
      .def("__call__", &TorchKernel::operator());
  nb::class_<ConstantMethod>(m, "ConstantMethod")
      .def("__call__", [](const ConstantMethod& method, const nb::args&) { return method.value; });
  // For property().
  m.def("constant_getter", [](nb::handle value) {
    static PyMethodDef definition{"get", get_constant_method, METH_O, nullptr};
    return nb::steal(PyCFunction_New(&definition, value.ptr()));
  });
  m.def("draw_from",
        [](std::int32_t key, std::int32_t counter) { api::draw_from(api::Draw{key, counter}); });
  m.def("stop_drawing", [] { api::draw_from(std::nullopt); });
}

}  // namespace pumice::python
