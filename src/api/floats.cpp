#include "api/floats.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace pumice::api {
namespace {

/// Builders have short cuts for the small round numbers, such as the exponents 2 and -0.5.
bool is_round(double number) {
  constexpr double kSmall = 3;
  return !std::isfinite(number) ||
         (std::abs(number) <= kSmall && number * 2 == std::floor(number * 2));
}

bool is_wide(const Argument& argument) {
  const auto* tensor = std::get_if<Tensor>(&argument.held());
  const auto* dtype = std::get_if<DType>(&argument.held());
  if (tensor != nullptr) return real_of(tensor->dtype()) == DType::Float64;
  return dtype != nullptr && real_of(*dtype) == DType::Float64;
}

/// Whether each of its three parts is a normal float32.
bool can_split(const Argument& argument) {
  if (const auto* z = std::get_if<std::complex<double>>(&argument.held()))
    return can_split(z->real()) && can_split(z->imag());
  const auto* real = std::get_if<double>(&argument.held());
  return real == nullptr || is_round(*real) ||
         (std::abs(*real) >= 0x1p-70 && std::abs(*real) <= 0x1p127);
}

}  // namespace

Floats floats_for(const Arguments& arguments, DType default_float) {
  const auto has_list = [](const Argument& one) {
    return std::holds_alternative<Arguments>(one.held());
  };
  if (std::ranges::none_of(arguments, is_wide))
    return default_float == DType::Float64 ? Floats::Fixed : Floats::Narrow;
  const bool splits = std::ranges::all_of(arguments, [&](const Argument& one) {
    return has_list(one) ? std::ranges::all_of(one.list(), can_split) : can_split(one);
  });
  return splits ? Floats::Wide : Floats::Fixed;
}

int words_of(double number, Floats floats) {
  if (floats == Floats::Fixed || is_round(number) || !std::isnormal(static_cast<float>(number)))
    return 0;
  return floats == Floats::Wide ? 3 : 1;
}

void add_words(double number, Floats floats, Operands& operands) {
  for (int left = words_of(number, floats); left > 0; --left) {
    const auto part = static_cast<float>(number);
    operands.add_word(std::bit_cast<std::int32_t>(part));
    number -= part;
  }
}

ir::Expr from_words(int first, int size) {
  const auto part = [&](int i) {
    return ir::call(ir::fn::from_bits, {ir::from_index(word_symbol(first + i))});
  };
  if (size == 1) return part(0);
  return ir::cast(part(0), DType::Float64) + ir::cast(part(1), DType::Float64) +
         ir::cast(part(2), DType::Float64);
}

}  // namespace pumice::api
