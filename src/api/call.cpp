// Eager operators by name.
#include <bit>
#include <cmath>

#include "api/eager.h"
#include "api/graph.h"
#include "api/strided.h"
#include "builder/common.h"
#include "lower/by_name.h"

namespace pumice {
namespace {

using api::Compiled;
using api::Operands;

/// Builders have short cuts for the small round numbers, such as the exponents 2 and -0.5.
bool may_vary(double number) {
  constexpr double kSmall = 3;
  return std::isnormal(static_cast<float>(number)) &&
         (std::abs(number) > kSmall || number * 2 != std::floor(number * 2));
}

class EagerCall {
 public:
  /// Unless `fixed`, floats are given at run time, so that a new one compiles nothing.
  EagerCall(std::string_view name, const Arguments& arguments, const Placement& placement,
            const api::Conventions& conventions, bool fixed)
      : name_(name),
        arguments_(arguments),
        placement_(placement),
        conventions_(conventions),
        fixed_(fixed) {}

  std::vector<Tensor> run() {
    operands_.note_text(name_);
    note(arguments_);
    operands_.note(std::array{static_cast<char>(conventions_.default_float),
                              static_cast<char>(conventions_.order.size())});
    for (const int axis : conventions_.order) operands_.note(static_cast<char>(axis));
    const auto& tensors = operands_.tensors();
    const Device device = tensors.empty()
                              ? (placement_.device ? *placement_.device : Device::open())
                              : tensors[0]->device();
    Device::Impl& owner = Access::impl(device);
    if (placement_.device && &gpu_of(*placement_.device) != &owner.gpu)
      fail("the tensors are not on the device that the placement names");
    operands_.note(placement_.layout.has_value());
    operands_.note(placement_.layout.value_or(Layout{}));
    api::QuantizedPtr quantized;
    if (const auto& wanted = placement_.quantization) {
      quantized = std::make_shared<api::Quantized>(owner.gpu, *wanted);
      operands_.note(std::array{static_cast<int>(wanted->dtype), wanted->axis ? 1 : 0,
                                wanted->axis.value_or(0), count(wanted->scales)});
    }
    const auto compiled =
        owner.compiled.get(operands_.key(), [&] { return compile(owner, quantized); });
    if (compiled->need == Compiled::Need::FixedNumbers)
      return EagerCall(name_, arguments_, placement_, conventions_, true).run();
    if (compiled->need == Compiled::Need::PlainTensors) return run_on_plain_copies(device);
    return api::run(device, *compiled, operands_, quantized);
  }

 private:
  bool varies(double number) const { return !fixed_ && may_vary(number); }

  void note(const Arguments& arguments) {
    operands_.note(count(arguments));
    for (const Argument& argument : arguments) {
      const Argument::Variant& held = argument.held();
      const auto* real = std::get_if<double>(&held);
      const bool word = real != nullptr && varies(*real);
      operands_.note(std::array{static_cast<char>(held.index()), static_cast<char>(word),
                                static_cast<char>(argument.name().empty())});
      if (!argument.name().empty()) operands_.note_text(argument.name());
      if (word)
        operands_.add_word(std::bit_cast<std::int32_t>(static_cast<float>(*real)));
      else
        std::visit([&](const auto& value) { note_value(value); }, held);
    }
  }

  template <typename T>
  void note_value(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      operands_.add(value);
    } else if constexpr (std::is_same_v<T, Arguments>) {
      note(value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      operands_.note_text(value);
    } else if constexpr (std::is_same_v<T, Value>) {
      fail("{}: a Value belongs to its Graph; use Graph::call", name_);
    } else if constexpr (std::is_same_v<T, Size>) {
      if (!value.fixed()) fail("{}: a dynamic size belongs to its Graph", name_);
      operands_.note(*value.fixed());
    } else if constexpr (!std::is_same_v<T, std::monostate>) {
      operands_.note(value);
    }
  }

  std::vector<ops::Tensor> build(ops::Builder& builder, const std::vector<ops::Tensor>& tensors) {
    builder.default_float = conventions_.default_float;
    int symbol = Operands::kFirstSymbol;
    const ops::Given given =
        api::to_given(arguments_, [&](const Argument& argument) -> std::optional<ops::Item> {
          if (const auto* tensor = std::get_if<Tensor>(&argument.held()))
            return tensors[operands_.index_of(*tensor)];
          if (const auto* size = std::get_if<Size>(&argument.held()))
            return ir::Index(*size->fixed());
          const auto* real = std::get_if<double>(&argument.held());
          if (real == nullptr || !varies(*real)) return {};
          return ops::Tensor(
              builder, ir::call(ir::fn::from_bits, {ir::from_index(api::word_symbol(symbol++))}));
        });
    std::vector<ops::Tensor> results = lower::apply_by_name(builder, name_, given).results;
    // A word holds a float32, which is too coarse for these.
    const auto is_wide = [](const ops::Tensor& x) { return x.dtype() == DType::Float64; };
    const auto is_exact = [](const ops::Tensor& x) { return is_integer(x.dtype()); };
    if (symbol > Operands::kFirstSymbol &&
        (std::ranges::any_of(tensors, is_wide) || std::ranges::any_of(results, is_wide) ||
         std::ranges::any_of(results, is_exact))) {
      unsupported("the numbers must be fixed");
    }
    const std::vector order(conventions_.order.begin(), conventions_.order.end());
    for (ops::Tensor& result : results)
      if (!order.empty() && result.rank() == count(order)) result = ops::permute(result, order);
    return results;
  }

  Compiled compile(Device::Impl& device, const api::QuantizedPtr& quantized) {
    try {
      return api::compile_call(device, {operands_, std::bind_front(&EagerCall::build, this),
                                        placement_.layout, quantized});
    } catch (const Error&) {
      // If the cause is another, the error comes again.
      if (count(operands_.symbols()) == Operands::kFirstSymbol) throw;
      return {Compiled::Need::FixedNumbers};
    }
  }

  std::vector<Tensor> run_on_plain_copies(const Device& device) const {
    const auto& tensors = operands_.tensors();
    std::vector<Tensor> copies;
    for (const Tensor* tensor : tensors)
      copies.push_back(call("clone", {*tensor}, {.layout = Layout{}})[0]);
    std::vector<Tensor> results = call(name_, replaced(arguments_, copies), {.device = device});
    Placement placement = placement_;
    for (Tensor& result : results) {
      const auto copy = std::ranges::find(copies, Access::pointer(result),
                                          [](const Tensor& one) { return Access::pointer(one); });
      if (copy != copies.end())
        result = call("copy_", {*tensors[copy - copies.begin()], result})[0];
      else if (placement.layout || placement.quantization)
        result = call("clone", {result}, placement)[0];
      placement.quantization.reset();
    }
    return results;
  }

  Arguments replaced(const Arguments& arguments, const std::vector<Tensor>& copies) const {
    Arguments changed;
    for (const Argument& argument : arguments) {
      const auto* tensor = std::get_if<Tensor>(&argument.held());
      const auto* list = std::get_if<Arguments>(&argument.held());
      Argument value = argument;
      if (tensor != nullptr) value = copies[operands_.index_of(*tensor)];
      if (list != nullptr) value = replaced(*list, copies);
      changed.push_back(named(argument.name(), value));
    }
    return changed;
  }

  std::string_view name_;
  const Arguments& arguments_;
  const Placement& placement_;
  const api::Conventions& conventions_;
  bool fixed_;
  Operands operands_;
};

}  // namespace

std::vector<Tensor> call(std::string_view name, const Arguments& arguments,
                         const Placement& placement) {
  if (name.find("quantize") != std::string_view::npos) {
    if (auto result = api::call_on_quantized_type(name, arguments, placement)) return {*result};
  }
  return EagerCall(name, arguments, placement, {}, false).run();
}

std::vector<Tensor> api::call(std::string_view name, const Arguments& arguments,
                              const Device& device, const Conventions& conventions) {
  const bool fixed = conventions.default_float == DType::Float64;
  return EagerCall(name, arguments, {.device = device}, conventions, fixed).run();
}

}  // namespace pumice
