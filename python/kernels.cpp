// What PyTorch's dispatcher calls for an operator on "vulkan".
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <unordered_set>

#include "callable.h"
#include "torch_call.h"

namespace pumice::python {
namespace {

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

void refuse_overlap(const Geometry& written, const Geometry& read, Overlap least) {
  if (overlap(written, read) < least) return;
  throw Error(
      "unsupported operation: some elements of the input tensor and the written-to tensor refer to "
      "a single memory location. Please clone() the tensor before performing the operation.");
}

/// What an operator does with the layout of its operands.
enum class Manner : std::uint8_t {
  Plain,
  Reorders,     ///< its results may not be row-major even if its operands are
  KeepsImages,  ///< its results are packed if an operand is
  Pointwise,    ///< the same, and the shape is nothing to it
  Convolves,    ///< it packs its results, and its weight, which is the last tensor of their rank
};

class TorchKernel {
 public:
  /// `returns` is "self" for an operator in place, "list" for one list, or else a T for each
  /// tensor. `mask_at` is the position of the argument output_mask, or -1. `otherwise` gets the
  /// Error, or None if an argument does not suit, and then the arguments. `strides` gets the
  /// arguments and gives an Arrangement, unless all tensors are row-major. `check` gets the
  /// arguments and may raise, until it has returned True for their dtypes.
  TorchKernel(std::string target, std::string returns, int mask_at, nb::object otherwise,
              nb::object strides, nb::object check, std::optional<Overlap> refused_overlap,
              Manner manner)
      : target_(std::move(target)),
        returns_(std::move(returns)),
        mask_at_(mask_at),
        otherwise_(std::move(otherwise)),
        strides_(std::move(strides)),
        check_(std::move(check)),
        refused_overlap_(refused_overlap),
        manner_(manner) {}

  nb::object operator()(const nb::tuple& args, const nb::dict& kwargs) {
    nb::object failure = nb::none();
    try {
      for (;;) {
        const std::uint64_t changes = Packings::changes();
        TorchCall call(args, kwargs);
        if (!prepare(call)) break;
        if (Packings::changes() != changes) continue;
        const Device& device = torch_device(call.device());
        Packings::without_gil([&] { call.run(target_, device, nullptr); });
        return results_of(call);
      }
    } catch (const Error& error) {
      failure = to_exception(error);
    }
    return otherwise_(failure, *args, **kwargs);
  }

  /// A call for each entry of the lists among `args`, in few dispatches. It stops before a call
  /// that fails or does not suit, and gives the results so far.
  nb::list each(const nb::args& args, const nb::kwargs& kwargs) {
    std::deque<TorchCall> calls;
    std::uint64_t changes = 0;
    do {
      changes = Packings::changes();
      calls = prepare_each(args, kwargs);
    } while (Packings::changes() != changes);
    if (calls.empty()) return {};
    const Device& device = torch_device(calls[0].device());
    std::size_t done = 0;
    Packings::without_gil([&] {
      api::call_together(device, [&](api::Gathering* gathering) {
        try {
          for (; done < calls.size(); ++done) calls[done].run(target_, device, gathering);
        } catch (const Error&) {  // NOLINT(*-empty-catch)
          // It comes again when the call is made alone.
        }
      });
    });
    nb::list results;
    for (std::size_t i = 0; i < done; ++i) results.append(results_of(calls[i]));
    return results;
  }

 private:
  std::deque<TorchCall> prepare_each(const nb::args& args, const nb::kwargs& kwargs) {
    std::deque<TorchCall> calls;
    for (std::size_t i = 0; i < nb::len(nb::handle(args[0])); ++i) {
      nb::list row;
      for (const nb::handle argument : args) row.append(is_list(argument) ? argument[i] : argument);
      TorchCall& call = calls.emplace_back(nb::tuple(row), kwargs);
      bool suits = false;
      try {
        suits = prepare(call);
      } catch (const std::exception&) {  // NOLINT(*-empty-catch): as in each().
      }
      if (!suits || call.device() != calls[0].device()) {
        calls.pop_back();
        break;
      }
      // An optimizer's state then lies as the gradient does, from now on.
      if (const Operand* image = call.packed_image())
        for (const TorchCall::Entry& entry : call.entries())
          if (entry.operand.geometry.sizes == image->geometry.sizes) pack(entry.operand);
    }
    return calls;
  }

  bool prepare(TorchCall& call) {
    if (!call.find_operands()) return false;
    const bool row_major = call.is_row_major();
    if (manner_ == Manner::Pointwise && (row_major || returns_ == "self")) call.flatten();
    if (!call.convert()) return false;
    if (!check_.is_none()) check_dtypes(call);
    if (refused_overlap_) check_overlap(call, *refused_overlap_);
    if ((!row_major || manner_ == Manner::Reorders) && !strides_.is_none()) {
      const auto known = [&](nb::handle x) { return &call.operand(x).geometry; };
      call.set_arrangement(nb::isinstance<Strides>(strides_)
                               ? nb::cast<const Strides&>(strides_).apply(call.args(), known)
                               : nb::cast<Arrangement>(strides_(*call.args(), **call.kwargs())));
    }
    const Operand* image = nullptr;
    if (manner_ == Manner::Convolves) {
      for (const TorchCall::Entry& entry : call.entries())
        if (entry.operand.geometry.sizes.size() > 2) image = &entry.operand;
      if (image != nullptr) pack(*image);
    } else if (manner_ >= Manner::KeepsImages && returns_ != "self") {
      image = call.packed_image();
    }
    if (image != nullptr) call.pack_results(static_cast<int>(image->geometry.sizes.size()));
    return true;
  }

  nb::object results_of(const TorchCall& call) const {
    if (returns_ == "self") return call.args()[0];
    if (returns_ == "T") return call.result(0);
    nb::list outputs;
    if (mask_at_ < 0 || call.result_count() == returns_.size()) {
      for (std::size_t i = 0; i < call.result_count(); ++i) outputs.append(call.result(i));
    } else {
      std::size_t next = 0;
      for (const nb::handle wanted : call.args()[mask_at_])
        outputs.append(nb::cast<bool>(wanted) ? call.result(next++) : nb::none());
    }
    return returns_ == "list" ? nb::object(outputs) : nb::tuple(outputs);
  }

  static void check_overlap(const TorchCall& call, Overlap least) {
    const Geometry& written = call.operand(call.args()[0]).geometry;
    const auto check = [&](nb::handle read) {
      if (is_torch_tensor(read)) refuse_overlap(written, call.operand(read).geometry, least);
    };
    for (std::size_t i = 1; i < call.args().size(); ++i) for_each_entry(call.args()[i], check);
  }

  /// With `exactly`, also all else that a check may look at.
  static void note_dtypes(const Arguments& arguments, bool exactly, std::string& signature) {
    const auto note = [&](auto value) {
      signature.append(std::bit_cast<std::array<char, 8>>(value).data(), 8);
    };
    for (const Argument& argument : arguments) {
      const Argument::Variant& held = argument.held();
      signature += static_cast<char>('a' + held.index());
      const auto* tensor = std::get_if<Tensor>(&held);
      if (tensor != nullptr) signature += static_cast<char>(tensor->dtype());
      if (const auto* dtype = std::get_if<DType>(&held)) signature += static_cast<char>(*dtype);
      if (const auto* list = std::get_if<Arguments>(&held)) note_dtypes(*list, exactly, signature);
      if (!exactly) continue;
      signature += argument.name();
      if (const auto* real = std::get_if<double>(&held)) note(*real);
      if (const auto* z = std::get_if<std::complex<double>>(&held))
        for (const double part : {z->real(), z->imag()}) note(part);
      if (const auto* integer = std::get_if<Size>(&held)) note(integer->fixed().value());
    }
  }

  void check_dtypes(const TorchCall& call) {
    constexpr std::size_t kMostKept = 256;
    std::string signature;
    note_dtypes(call.arguments(), false, signature);
    if (checked_.contains(signature)) return;
    std::string exact = "=";
    note_dtypes(call.arguments(), true, exact);
    for (const TorchCall::Entry& entry : call.entries()) {
      const Geometry& geometry = entry.operand.geometry;
      exact += geometry.sizes.empty() ? '0' : (geometry.elements() == 1 ? '1' : 'n');
    }
    if (checked_.contains(exact)) return;
    const bool holds_for_all = nb::cast<bool>(check_(*call.args(), **call.kwargs()));
    if (checked_.size() >= kMostKept) checked_.clear();
    checked_.insert(holds_for_all ? std::move(signature) : std::move(exact));
  }

  std::string target_;
  std::string returns_;
  int mask_at_;
  nb::object otherwise_;
  nb::object strides_;
  nb::object check_;
  std::optional<Overlap> refused_overlap_;
  Manner manner_;
  std::unordered_set<std::string> checked_;  ///< The GIL guards it.
};

/// A method that gives a constant, and has the pending exception set aside for as long as it lives.
/// PyTorch's device guard calls Python even while an exception leaves a backward pass.
struct ConstantMethod {
  nb::object value;
  std::unique_ptr<nb::error_scope> aside;
};

/// `plain` is a function that gives the constant. Autograd comes here thrice for each node.
PyObject* get_constant_method(PyObject* plain, PyObject* /*instance*/) {
  if (PyErr_Occurred() == nullptr) return nb::borrow(plain).release().ptr();
  auto aside = std::make_unique<nb::error_scope>();
  return nb::cast(ConstantMethod{nb::handle(plain)(), std::move(aside)}).release().ptr();
}

PyObject* give_constant(PyObject* value, PyObject* /*args*/) {
  return nb::borrow(value).release().ptr();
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
    const auto a = describe(written);
    const auto b = describe(read);
    if (a && b) refuse_overlap(a->geometry, b->geometry, least);
  });
  nb::enum_<Manner>(m, "Manner")
      .value("PLAIN", Manner::Plain)
      .value("REORDERS", Manner::Reorders)
      .value("KEEPS_IMAGES", Manner::KeepsImages)
      .value("POINTWISE", Manner::Pointwise)
      .value("CONVOLVES", Manner::Convolves);
  bind_callable<TorchKernel>(m, "Kernel")
      .def(nb::init<std::string, std::string, int, nb::object, nb::object, nb::object,
                    std::optional<Overlap>, Manner>(),
           nb::arg("target"), nb::arg("returns"), nb::arg("mask_at"), nb::arg("otherwise"),
           nb::arg("strides").none() = nb::none(), nb::arg("check").none() = nb::none(),
           nb::arg("refused_overlap").none() = nb::none(), nb::arg("manner") = Manner::Plain)
      .def("each", &TorchKernel::each);
  nb::class_<ConstantMethod>(m, "ConstantMethod")
      .def("__call__", [](const ConstantMethod& method, const nb::args&) { return method.value; });
  // For property().
  m.def("constant_getter", [](nb::handle value) {
    static PyMethodDef definition{"get", get_constant_method, METH_O, nullptr};
    static PyMethodDef method{"give", give_constant, METH_VARARGS, nullptr};
    // pybind11 would not take a built-in function for an override.
    const nb::object plain = nb::module_::import_("functools")
                                 .attr("partial")(nb::steal(PyCFunction_New(&method, value.ptr())));
    return nb::steal(PyCFunction_New(&definition, plain.ptr()));
  });
  m.def("draw_from",
        [](std::int32_t key, std::int32_t counter) { api::draw_from(api::Draw{key, counter}); });
  m.def("stop_drawing", [] { api::draw_from(std::nullopt); });
}

}  // namespace pumice::python
