// Eager operators by name.
#include "api/eager.h"
#include "api/floats.h"
#include "api/graph.h"
#include "api/size_classes.h"
#include "api/strided.h"
#include "builder/common.h"
#include "lower/by_name.h"

namespace pumice {
namespace {

using api::Compiled;
using api::Floats;
using api::Operands;

class EagerCall {
 public:
  /// `conventions` are null for the public interface.
  EagerCall(std::string_view name, const Arguments& arguments, const Placement& placement,
            const api::Conventions* conventions, Floats floats, Sizes answers = {})
      : name_(name),
        arguments_(arguments),
        placement_(placement),
        for_torch_(conventions),
        conventions_(conventions != nullptr ? *conventions : api::Conventions{}),
        floats_(floats),
        answers_(std::move(answers)) {}

  std::vector<Tensor> run() {
    operands_.note_text(name_);
    note(arguments_);
    for (const std::int64_t answer : answers_) operands_.note(answer);
    operands_.note(count(answers_));
    const auto& tensors = operands_.tensors();
    const Device device = tensors.empty()
                              ? (placement_.device ? *placement_.device : Device::open())
                              : tensors[0]->device();
    Device::Impl& owner = Access::impl(device);
    if (placement_.device && &gpu_of(*placement_.device) != &owner.gpu)
      fail("the tensors are not on the device that the placement names");
    tabled_ = conventions_.gathering != nullptr && owner.gpu.caps().buffer_address &&
              std::ranges::none_of(tensors, needs_own_dispatch);
    operands_.note_text(manner());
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
      return EagerCall(name_, arguments_, placement_, for_torch_, Floats::Fixed, answers_).run();
    if (compiled->asks) return run_with_answer(device, *compiled);
    return api::run(device, *compiled, operands_, quantized, conventions_.gathering);
  }

 private:
  /// A table cannot cut one call into pieces for the watchdog.
  static bool needs_own_dispatch(const Tensor* tensor) {
    constexpr std::int64_t kMostBytes = 64 << 20;
    return Access::impl(*tensor).type.region.bytes > kMostBytes;
  }

  std::string manner() const {
    std::string text{static_cast<char>(conventions_.default_float), static_cast<char>(floats_),
                     static_cast<char>(tabled_), static_cast<char>(for_torch_ != nullptr)};
    for (const int axis : conventions_.order) text += static_cast<char>(axis);
    return text;
  }

  bool varies(double number) const { return api::words_of(number, floats_) > 0; }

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
        api::add_words(*real, floats_, operands_);
      else if (const auto* z = std::get_if<std::complex<double>>(&held))
        note({z->real(), z->imag()});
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

  /// All of a call but its sizes and numbers, and where those come from.
  struct Outline {
    std::string key;
    std::vector<api::Number> numbers = {};
    std::vector<int> owners = {};  ///< for each operand, its first argument
  };

  void outline(const Argument& argument, int position, Outline& found) const {
    const Argument::Variant& held = argument.held();
    found.key += static_cast<char>(held.index());
    found.key += argument.name() + '=';
    if (const auto* tensor = std::get_if<Tensor>(&held)) {
      api::append_bytes(found.key, operands_.index_of(*tensor));
      api::append_bytes(found.key, tensor->dtype());
      if (operands_.index_of(*tensor) == count(found.owners)) found.owners.push_back(position);
    } else if (const auto* list = std::get_if<Arguments>(&held)) {
      api::append_bytes(found.key, list->size());
      for (const Argument& entry : *list) outline(entry, position, found);
    } else if (const auto* real = std::get_if<double>(&held)) {
      found.key += static_cast<char>(varies(*real));
      if (!varies(*real)) found.numbers.push_back({position, 0, *real});
    } else if (const auto* z = std::get_if<std::complex<double>>(&held)) {
      for (const double part : {z->real(), z->imag()})
        api::append_bytes(found.key, varies(part) ? 0.25 : part);
    } else if (const auto* size = std::get_if<Size>(&held)) {
      found.numbers.push_back({position, *size->fixed()});
    } else if (const auto* text = std::get_if<std::string>(&held)) {
      api::append_bytes(found.key, text->size());
      found.key += *text;
    } else if (!argument.is_none()) {
      found.key += held.index() == 1 ? static_cast<char>(argument.flag())
                                     : static_cast<char>(argument.dtype());
    }
  }

  /// `numbers` is empty, or as Slots::numbers gives it.
  std::vector<ops::Tensor> build(const std::vector<ir::Index>& numbers, ops::Builder& builder,
                                 const std::vector<ops::Tensor>& tensors) const {
    builder.default_float = conventions_.default_float;
    int symbol = Operands::kFirstSymbol;
    auto next_number = numbers.begin();
    bool has_floats = false;
    const auto from_words = [&](double real) {
      const int words = api::words_of(real, floats_);
      has_floats |= words > 0;
      return words > 0 ? api::from_words(std::exchange(symbol, symbol + words), words)
                       : ir::constant(real, DType::Float64);
    };
    const ops::Given given =
        api::to_given(arguments_, [&](const Argument& argument) -> std::optional<ops::Item> {
          if (const auto* tensor = std::get_if<Tensor>(&argument.held()))
            return tensors[operands_.index_of(*tensor)];
          if (const auto* z = std::get_if<std::complex<double>>(&argument.held()))
            return ops::Tensor(builder, ops::Complex{from_words(z->real()), from_words(z->imag())});
          const auto* size = std::get_if<Size>(&argument.held());
          const auto* real = std::get_if<double>(&argument.held());
          if (size == nullptr && real == nullptr) return {};
          if (real != nullptr && varies(*real)) return ops::Tensor(builder, from_words(*real));
          const ir::Index number = numbers.empty() ? 0 : *next_number++;
          if (size != nullptr) return number.is_constant() ? *size->fixed() : number;
          if (number.is_constant()) return {};
          has_floats = true;
          return ops::Tensor(builder, ir::call(ir::fn::from_bits, {ir::from_index(number)}));
        });
    for (const std::int64_t answer : answers_)
      builder.answers.push_back(numbers.empty() || next_number++->is_constant() ? answer
                                                                                : next_number[-1]);
    std::vector<ops::Tensor> results = lower::apply_by_name(builder, name_, given).results;
    // A word holds a float32, which is too coarse for these.
    const auto is_wide = [&](const ops::Tensor& x) {
      return real_of(x.dtype()) == DType::Float64 && floats_ != Floats::Wide;
    };
    const auto is_exact = [](const ops::Tensor& x) { return is_integer(x.dtype()); };
    if (has_floats &&
        (std::ranges::any_of(tensors, is_wide) || std::ranges::any_of(results, is_wide) ||
         std::ranges::any_of(results, is_exact))) {
      unsupported("the numbers must be fixed");
    }
    const std::vector order(conventions_.order.begin(), conventions_.order.end());
    for (ops::Tensor& result : results)
      if (!order.empty() && result.rank() == count(order)) result = ops::permute(result, order);
    return results;
  }

  bool suits_size_classes() const {
    const auto is_usual = [](const Tensor* tensor) {
      const Tensor::Impl& impl = Access::impl(*tensor);
      return impl.is_plain() && !impl.quantized && impl.type.region.bytes <= impl.memory.bytes &&
             std::ranges::count(impl.type.sizes, 0) == 0;
    };
    return placement_.layout.value_or(Layout{}) == Layout{} && !placement_.quantization &&
           std::ranges::all_of(operands_.tensors(), is_usual);
  }

  Compiled by_size_class(Device::Impl& device, const api::Request& request) const {
    Outline found{fmt::format("{} {:d}{}", name_, operands_.may_alias(), manner())};
    for (int i = 0; i < count(arguments_); ++i) outline(arguments_[i], i, found);
    const auto names = device.parameter_names.get(found.key, [&] {
      return lower::parameter_names(
          name_, api::to_given(arguments_, [](const Argument& one) -> std::optional<ops::Item> {
            if (std::holds_alternative<Tensor>(one.held())) return ops::Tensor();
            if (std::holds_alternative<Size>(one.held())) return ir::Index();
            return {};
          }));
    });
    if (!*names) return {Compiled::Need::FixedSizes};
    std::vector<std::string> with_answers = **names;
    for (const std::int64_t answer : answers_) {
      found.numbers.push_back({count(with_answers), answer});
      with_answers.emplace_back("length");
    }
    const api::Slots slots(operands_, found.numbers, with_answers, found.owners);
    return api::compile_by_class(device, request, std::move(found.key), slots,
                                 [&](std::vector<ir::Index> numbers) -> api::Body {
                                   return std::bind_front(&EagerCall::build, this,
                                                          std::move(numbers));
                                 });
  }

  Compiled compile(Device::Impl& device, const api::QuantizedPtr& quantized) const {
    const api::Request request{
        .operands = operands_,
        .body = std::bind_front(&EagerCall::build, this, std::vector<ir::Index>{}),
        .layout = placement_.layout,
        .quantized = quantized,
        .in_background = for_torch_ != nullptr,
        .tabled = tabled_};
    try {
      Compiled general = suits_size_classes() ? by_size_class(device, request)
                                              : Compiled{Compiled::Need::FixedSizes};
      if (general.need != Compiled::Need::FixedSizes) return general;
    } catch (const Error&) {  // NOLINT(*-empty-catch)
      // It comes again below, with the call's own sizes.
    }
    try {
      return api::compile_call(device, request);
    } catch (const Error&) {
      // If the cause is another, the error comes again.
      if (count(operands_.symbols()) == Operands::kFirstSymbol) throw;
      return {Compiled::Need::FixedNumbers};
    }
  }

  /// What comes before the question is computed twice, and so with the same random numbers.
  std::vector<Tensor> run_with_answer(const Device& device, const Compiled& question) {
    const api::SameDraw same(Access::impl(device));
    Sizes answers = answers_;
    answers.push_back(api::run(device, question, operands_, {}, conventions_.gathering)
                          .at(0)
                          .read()
                          .as<std::int64_t>()[0]);
    return EagerCall(name_, arguments_, placement_, for_torch_, floats_, std::move(answers)).run();
  }

  std::string_view name_;
  const Arguments& arguments_;
  const Placement& placement_;
  const api::Conventions* for_torch_;
  api::Conventions conventions_;
  Floats floats_;
  Sizes answers_;  ///< the sizes from data that are known so far
  bool tabled_ = false;
  Operands operands_;
};

}  // namespace

std::vector<Tensor> call(std::string_view name, const Arguments& arguments,
                         const Placement& placement) {
  if (name.find("quantize") != std::string_view::npos) {
    if (auto result = api::call_on_quantized_type(name, arguments, placement)) return {*result};
  }
  return EagerCall(name, arguments, placement, nullptr, api::floats_for(arguments, DType::Float32))
      .run();
}

std::vector<Tensor> api::call(std::string_view name, const Arguments& arguments,
                              const Device& device, const Conventions& conventions) {
  const Floats floats = floats_for(arguments, conventions.default_float);
  return EagerCall(name, arguments, {.device = device}, &conventions, floats).run();
}

}  // namespace pumice
