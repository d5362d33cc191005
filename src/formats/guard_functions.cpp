// What Python's operators and functions do with the numbers of a guard.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "formats/guard_expression.h"

namespace pumice::formats {
namespace {

using Kind = ir::Guard::Step::Kind;
using X = std::span<const double>;

/// Python's integers have no limit, but above this a double has lost their last digits.
constexpr double kExact = 0x1p53;

double truth(bool holds) { return holds ? 1 : 0; }

bool is_integer(double x) {
  return std::abs(x) <= kExact && static_cast<double>(static_cast<std::int64_t>(x)) == x;
}

/// It has the sign of the divisor.
double remainder_of(double a, double b) {
  if (b == 0 || std::abs(a) > kExact) return NAN;
  const double rest =
      is_integer(a) && is_integer(b)
          ? static_cast<double>(static_cast<std::int64_t>(a) % static_cast<std::int64_t>(b))
          : std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double floor_quotient(double a, double b) {
  const double quotient = (a - remainder_of(a, b)) / b;
  return is_integer(quotient) ? quotient : std::round(quotient);
}

template <typename Combine>
double bitwise(X x) {
  if (!is_integer(x[0]) || !is_integer(x[1])) return NAN;
  return static_cast<double>(
      Combine{}(static_cast<std::int64_t>(x[0]), static_cast<std::int64_t>(x[1])));
}

double round_to_digits(X x) {
  constexpr double kMostDigits = 300;
  if (!(std::abs(x[1]) <= kMostDigits)) return NAN;
  if (x[1] < 0) return std::nearbyint(x[0] / std::pow(10, -x[1])) * std::pow(10, -x[1]);
  // Python rounds the exact value in decimal, as printing does.
  const std::string text = fmt::format("{:.{}f}", x[0], static_cast<int>(x[1]));
  double rounded = NAN;
  std::from_chars(text.data(), text.data() + text.size(), rounded);
  return rounded;
}

/// Of sizes followed by as many strides.
double is_non_overlapping_and_dense(X x) {
  const std::size_t rank = x.size() / 2;
  std::vector<std::pair<double, double>> axes;
  for (std::size_t axis = 0; axis < rank; ++axis)
    if (x[axis] >= 2) axes.emplace_back(x[rank + axis], x[axis]);
  std::ranges::sort(axes);
  double expected = 1;
  for (const auto& [stride, size] : axes) {
    if (stride != expected) return 0;
    expected *= size;
  }
  return 1;
}

double choose(double condition, double yes, double no) {
  return std::isnan(condition) ? condition : (condition != 0 ? yes : no);
}

constexpr int kAny = -1;

struct Entry {
  int operands;
  ir::Guard::Function function;
  Kind kind = Kind::Call;
};

const std::multimap<std::string_view, Entry>& entries() {
  static const std::multimap<std::string_view, Entry> all{
      {"if", {3, [](X x) { return choose(x[1], x[0], x[2]); }, Kind::Choice}},
      {"Where", {3, [](X x) { return choose(x[0], x[1], x[2]); }, Kind::Choice}},
      {"ITE", {3, [](X x) { return choose(x[0], x[1], x[2]); }, Kind::Choice}},
      {"and", {2, [](X x) { return choose(x[0], x[1], x[0]); }, Kind::Choice}},
      {"or", {2, [](X x) { return choose(x[0], x[0], x[1]); }, Kind::Choice}},
      {"not", {1, [](X x) { return truth(x[0] == 0); }}},
      {"==", {2, [](X x) { return truth(x[0] == x[1]); }}},
      {"!=", {2, [](X x) { return truth(x[0] != x[1]); }}},
      {"<", {2, [](X x) { return truth(x[0] < x[1]); }}},
      {"<=", {2, [](X x) { return truth(x[0] <= x[1]); }}},
      {">", {2, [](X x) { return truth(x[0] > x[1]); }}},
      {">=", {2, [](X x) { return truth(x[0] >= x[1]); }}},
      {"|", {2, bitwise<std::bit_or<>>}},
      {"^", {2, bitwise<std::bit_xor<>>}},
      {"&", {2, bitwise<std::bit_and<>>}},
      {"+", {2, [](X x) { return x[0] + x[1]; }}},
      {"-", {2, [](X x) { return x[0] - x[1]; }}},
      {"-", {1, [](X x) { return -x[0]; }}},
      {"*", {2, [](X x) { return x[0] * x[1]; }}},
      {"/", {2, [](X x) -> double { return x[1] == 0 ? NAN : x[0] / x[1]; }}},
      {"//", {2, [](X x) { return floor_quotient(x[0], x[1]); }}},
      {"%", {2, [](X x) { return remainder_of(x[0], x[1]); }}},
      {"**", {2, [](X x) { return std::pow(x[0], x[1]); }}},
      {"min", {kAny, [](X x) { return std::ranges::min(x); }}},
      {"max", {kAny, [](X x) { return std::ranges::max(x); }}},
      {"abs", {1, [](X x) { return std::abs(x[0]); }}},
      {"round", {1, [](X x) { return std::nearbyint(x[0]); }}},
      {"round", {2, round_to_digits}},
      {"float", {1, [](X x) { return x[0]; }}},
      {"floor", {1, [](X x) { return std::floor(x[0]); }}},
      {"ceil", {1, [](X x) { return std::ceil(x[0]); }}},
      {"trunc", {1, [](X x) { return std::trunc(x[0]); }}},
      {"sqrt", {1, [](X x) { return std::sqrt(x[0]); }}},
      {"exp", {1, [](X x) { return std::exp(x[0]); }}},
      {"log", {1, [](X x) -> double { return x[0] > 0 ? std::log(x[0]) : NAN; }}},
      {"log2", {1, [](X x) -> double { return x[0] > 0 ? std::log2(x[0]) : NAN; }}},
      {"sin", {1, [](X x) { return std::sin(x[0]); }}},
      {"cos", {1, [](X x) { return std::cos(x[0]); }}},
      {"tan", {1, [](X x) { return std::tan(x[0]); }}},
      {"asin", {1, [](X x) { return std::asin(x[0]); }}},
      {"acos", {1, [](X x) { return std::acos(x[0]); }}},
      {"atan", {1, [](X x) { return std::atan(x[0]); }}},
      {"sinh", {1, [](X x) { return std::sinh(x[0]); }}},
      {"cosh", {1, [](X x) { return std::cosh(x[0]); }}},
      {"tanh", {1, [](X x) { return std::tanh(x[0]); }}},
      {"asinh", {1, [](X x) { return std::asinh(x[0]); }}},
      {"cast_symbool_to_symint_guardless", {1, [](X x) { return x[0]; }}},
      {"IsNonOverlappingAndDenseIndicator", {kAny, is_non_overlapping_and_dense}},
  };
  return all;
}

}  // namespace

std::optional<ir::Guard::Step> guard_function(std::string_view name, int operands) {
  for (const std::string_view prefix : {"math.", "torch.sym_", "torch._sym_", "OpaqueUnaryFn_"})
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  const auto [first, end] = entries().equal_range(name);
  for (auto found = first; found != end; ++found) {
    const Entry& entry = found->second;
    if (entry.operands == operands || entry.operands == kAny)
      return {{.kind = entry.kind, .operands = operands, .function = entry.function}};
  }
  return {};
}

}  // namespace pumice::formats
