// What PyTorch's dispatcher calls for an operator on "vulkan". This is the path whose time counts.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <unordered_set>

#include "api/strided.h"
#include "storages.h"

namespace pumice::python {
namespace {

bool is_list(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

/// An object that is no list is its own one entry.
void for_each_entry(nb::handle object, const auto& visit) {
  if (!is_list(object)) return visit(object);
  for (const nb::handle entry : object) visit(entry);
}

/// The arguments of one call. Each torch.Tensor becomes one operand, however often it is passed.
class Converter {
 public:
  /// Nothing for an argument that Python must first deal with.
  std::optional<Argument> operator()(nb::handle object) {
    if (is_torch_tensor(object)) return tensor(object);
    if (is_list(object)) {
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

  const Operand& operand(nb::handle object) const { return *find(object); }
  const auto& operands() const { return operands_; }

  nb::object result(const Tensor& result, const Arrangement& arrangement) const {
    for (const auto& [object, operand] : operands_)
      if (api::is_same(operand.tensor, result)) return nb::borrow(object);
    return to_torch(result, arrangement);
  }

 private:
  const Operand* find(nb::handle object) const {
    for (const auto& [known, operand] : operands_)
      if (known.is(object)) return &operand;
    return nullptr;
  }

  std::optional<Argument> tensor(nb::handle object) {
    if (const Operand* known = find(object)) return known->tensor;
    auto operand = operand_of(object);
    if (!operand) return {};
    return operands_.emplace_back(object, *std::move(operand)).second.tensor;
  }

  std::vector<std::pair<nb::handle, Operand>> operands_;
};

/// Which arguments decide the strides of an operator's results, and how.
struct Strides {
  StrideRule rule;
  std::vector<std::size_t> positions;

  /// `geometry` gives a pointer to that of a torch.Tensor.
  Arrangement apply(const nb::tuple& args, const auto& geometry) const {
    static const Geometry number;
    std::vector<const Geometry*> operands;
    const auto add = [&](nb::handle object) {
      if (!object.is_none())
        operands.push_back(is_torch_tensor(object) ? geometry(object) : &number);
    };
    for (const std::size_t position : positions)
      if (position < args.size()) for_each_entry(args[position], add);
    return arrange(rule, operands);
  }

  Arrangement operator()(const nb::args& args, const nb::kwargs& /*unused*/) const {
    std::deque<Geometry> held;
    return apply(args, [&](nb::handle x) { return &held.emplace_back(shape_of(x)); });
  }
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

void refuse_overlap(const Geometry& written, const Geometry& read, Overlap least) {
  if (overlap(written, read) < least) return;
  throw Error(
      "unsupported operation: some elements of the input tensor and the written-to tensor refer to "
      "a single memory location. Please clone() the tensor before performing the operation.");
}

class TorchKernel {
 public:
  /// `returns` is "self" for an operator in place, "list" for one list, or else a T for each
  /// tensor. `mask_at` is the position of the argument output_mask, or -1. `otherwise` gets the
  /// Error, or None if an argument does not suit, and then the arguments. `strides` gets the
  /// arguments and gives an Arrangement, unless all tensors are row-major. `check` gets the
  /// arguments and may raise, until it has returned True for their dtypes.
  TorchKernel(std::string target, std::string returns, int mask_at, nb::object otherwise,
              nb::object strides, nb::object check, std::optional<Overlap> refused_overlap)
      : target_(std::move(target)),
        returns_(std::move(returns)),
        mask_at_(mask_at),
        otherwise_(std::move(otherwise)),
        strides_(std::move(strides)),
        check_(std::move(check)),
        refused_overlap_(refused_overlap) {}

  nb::object operator()(const nb::args& args, const nb::kwargs& kwargs) {
    Converter convert;
    Arrangement arrangement;
    std::optional<std::vector<Tensor>> results;
    nb::object failure = nb::none();
    try {
      results = run(convert, args, kwargs, arrangement);
    } catch (const Error& error) {
      failure = to_exception(error);
    }
    if (!results) return otherwise_(failure, *args, **kwargs);
    if (returns_ == "self") return args[0];
    const auto result = [&](std::size_t i) { return convert.result(results->at(i), arrangement); };
    if (returns_ == "T") return result(0);
    nb::list outputs;
    if (mask_at_ < 0 || results->size() == returns_.size()) {
      for (std::size_t i = 0; i < results->size(); ++i) outputs.append(result(i));
    } else {
      std::size_t next = 0;
      for (const nb::handle wanted : args[mask_at_])
        outputs.append(nb::cast<bool>(wanted) ? result(next++) : nb::none());
    }
    return returns_ == "list" ? nb::object(outputs) : nb::tuple(outputs);
  }

 private:
  std::optional<std::vector<Tensor>> run(Converter& convert, const nb::args& args,
                                         const nb::kwargs& kwargs, Arrangement& arrangement) {
    Arguments arguments;
    arguments.reserve(args.size() + kwargs.size());
    for (const nb::handle object : args) {
      auto argument = convert(object);
      if (!argument) return {};
      arguments.push_back(*std::move(argument));
    }
    for (const auto& [name, object] : kwargs) {
      auto argument = convert(object);
      if (!argument) return {};
      arguments.push_back(named(nb::cast<std::string>(name), *std::move(argument)));
    }
    if (!check_.is_none()) check_dtypes(arguments, args, kwargs);
    bool row_major = true;
    bool floats = false;
    for (const auto& [object, operand] : convert.operands()) {
      row_major &= operand.geometry.is_row_major();
      floats |= operand.tensor.dtype() >= DType::Float16;
    }
    if (refused_overlap_) {
      const Geometry& written = convert.operand(args[0]).geometry;
      const auto check = [&](nb::handle read) {
        if (is_torch_tensor(read))
          refuse_overlap(written, convert.operand(read).geometry, *refused_overlap_);
      };
      for (std::size_t i = 1; i < args.size(); ++i) for_each_entry(args[i], check);
    }
    if (!row_major && !strides_.is_none()) {
      const auto known = [&](nb::handle x) { return &convert.operand(x).geometry; };
      arrangement = nb::isinstance<Strides>(strides_)
                        ? nb::cast<const Strides&>(strides_).apply(args, known)
                        : nb::cast<Arrangement>(strides_(*args, **kwargs));
    }
    api::Conventions conventions{.default_float = floats ? DType::Float32 : default_float()};
    if (!std::ranges::is_sorted(arrangement.order)) conventions.order = arrangement.order;
    const Device& device = torch_device();  // The GIL guards its opening.
    auto results = without_gil([&] { return api::call(target_, arguments, device, conventions); });
    keep_the_gpu_busy();
    return results;
  }

  static void note_dtypes(const Arguments& arguments, std::string& signature) {
    for (const Argument& argument : arguments) {
      const Argument::Variant& held = argument.held();
      signature += static_cast<char>('a' + held.index());
      if (const auto* tensor = std::get_if<Tensor>(&held))
        signature += static_cast<char>(tensor->dtype());
      if (const auto* dtype = std::get_if<DType>(&held)) signature += static_cast<char>(*dtype);
      if (const auto* list = std::get_if<Arguments>(&held)) note_dtypes(*list, signature);
    }
  }

  void check_dtypes(const Arguments& arguments, const nb::args& args, const nb::kwargs& kwargs) {
    std::string signature;
    note_dtypes(arguments, signature);
    if (checked_.contains(signature)) return;
    if (nb::cast<bool>(check_(*args, **kwargs))) checked_.insert(std::move(signature));
  }

  std::string target_;
  std::string returns_;
  int mask_at_;
  nb::object otherwise_;
  nb::object strides_;
  nb::object check_;
  std::optional<Overlap> refused_overlap_;
  std::unordered_set<std::string> checked_;  ///< The GIL guards it.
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
  nb::enum_<StrideRule>(m, "StrideRule")
      .value("ELEMENTWISE", StrideRule::Elementwise)
      .value("LIKE", StrideRule::Like)
      .value("FORMAT", StrideRule::Format)
      .value("DENSE_FORMAT", StrideRule::DenseFormat)
      .value("CONVOLUTION", StrideRule::Convolution)
      .value("CONVOLUTION_GRADIENT", StrideRule::ConvolutionGradient);
  nb::enum_<Overlap>(m, "Overlap").value("FULL", Overlap::Full).value("PARTIAL", Overlap::Partial);
  nb::class_<Arrangement>(m, "Arrangement")
      .def(nb::init<std::vector<int>, Sizes>(), nb::arg("order"), nb::arg("strides") = Sizes())
      .def_ro("order", &Arrangement::order)
      .def("strides_for", &Arrangement::strides_for);
  nb::class_<Strides>(m, "Strides")
      .def(nb::init<StrideRule, std::vector<std::size_t>>())
      .def("__call__", &Strides::operator());
  m.def("refuse_overlap", [](nb::handle written, nb::handle read, Overlap least) {
    const auto a = operand_of(written);
    const auto b = operand_of(read);
    if (a && b) refuse_overlap(a->geometry, b->geometry, least);
  });
  nb::class_<TorchKernel>(m, "Kernel")
      .def(nb::init<std::string, std::string, int, nb::object, nb::object, nb::object,
                    std::optional<Overlap>>(),
           nb::arg("target"), nb::arg("returns"), nb::arg("mask_at"), nb::arg("otherwise"),
           nb::arg("strides").none() = nb::none(), nb::arg("check").none() = nb::none(),
           nb::arg("refused_overlap").none() = nb::none())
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
