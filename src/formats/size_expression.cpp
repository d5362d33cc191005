#include "formats/size_expression.h"

#include <cmath>
#include <numeric>

#include "formats/scanner.h"

namespace pumice::formats {
namespace {

using ir::Index;

constexpr int kMaxSizeNesting = 64;
constexpr int64_t kMaxPower = 8;
constexpr std::size_t kMaxLength = 1 << 16;

Index power(const Index& base, const Index& exponent) {
  if (exponent.value() < 0 || exponent.value() > kMaxPower)
    unsupported("a size is raised to the power {}", exponent);
  return ir::product(ir::Shape(exponent.value(), base));
}

Index call_function(std::string_view function, const ir::Shape& args) {
  const auto reduce = [&](auto combine) {
    return std::accumulate(args.begin() + 1, args.end(), args[0], combine);
  };
  if (function == "Integer" || function == "Identity") return args[0];
  if (function == "Add") return reduce(std::plus<>());
  if (function == "Mul") return reduce(std::multiplies<>());
  if (function == "Max") return reduce([](const Index& a, const Index& b) { return max(a, b); });
  if (function == "Min") return reduce([](const Index& a, const Index& b) { return min(a, b); });
  if (args.size() == 2) {
    if (function == "FloorDiv" || function == "CleanDiv") return args[0] / args[1];
    if (function == "CeilDiv") return ceil_div(args[0], args[1]);
    if (function == "Mod" || function == "PythonMod") return args[0] % args[1];
    if (function == "Pow" || function == "PowByNatural") return power(args[0], args[1]);
  }
  unsupported("sizes computed with {} are not supported", function);
}

class SizeParser final : Scanner {
 public:
  SizeParser(std::string_view text, const SymbolLookup& symbol) : Scanner(text), symbol_(symbol) {}

  Index whole() {
    Index value = sum();
    if (!rest_.empty()) malformed();
    return value;
  }

 private:
  [[noreturn]] void malformed() const override {
    fail("cannot read a size expression at '{}'", rest_.substr(0, 20));
  }

  Index sum() {
    if (++nesting_ > kMaxSizeNesting) fail("a size expression nests over {} deep", kMaxSizeNesting);
    Index value = term();
    while (true) {
      const bool plus = accept("+");
      if (!plus && !accept("-")) break;
      value = plus ? value + term() : value - term();
    }
    --nesting_;
    return value;
  }

  Index term() {
    Index value = accept("-") ? -factor() : factor();
    for (int factors = 1;; ++factors) {
      if (factors > kMaxSizeNesting) fail("a size expression has over {} factors", kMaxSizeNesting);
      const bool times = accept("*");
      if (!times && !accept("//")) return value;
      value = times ? value * factor() : value / factor();
    }
  }

  Index factor() {
    const Index base = primary();
    return accept("**") ? power(base, primary()) : base;
  }

  Index primary() {
    if (accept("(")) {
      Index value = sum();
      expect(")");
      return value;
    }
    if (is_at_digit()) return number<int64_t>();
    const std::string_view name = word();
    if (!accept("(")) return symbol_(name);
    if (name == "Symbol") return symbol_call();
    if (name == "TruncToInt" || name == "FloorToInt") return scaled_call();
    if (name == "Float" || name == "Rational") unsupported("a size is computed with fractions");
    ir::Shape args{sum()};
    while (accept(",")) args.push_back(sum());
    expect(")");
    return call_function(name, args);
  }

  // The rest of TruncToInt(Mul(Float('1.5', precision=53), ToFloat(size))), from a scale factor.
  Index scaled_call() {
    constexpr int64_t kDenominator = 1024;
    constexpr double kLargest = 0x1p40;
    if (!accept("Mul(") || !accept("Float('")) unsupported("a size is computed with fractions");
    const auto factor = number<double>();
    skip_arguments();
    // Only such a factor gives the same product in floats as in integers.
    const double numerator = factor * kDenominator;
    const bool exact = numerator > 0 && numerator < kLargest && numerator == std::floor(numerator);
    if (!exact || !accept(",") || !accept("ToFloat("))
      unsupported("a dynamic size is scaled by {}", factor);
    const Index size = sum();
    expect(")))");
    return size * static_cast<int64_t>(numerator) / kDenominator;
  }

  void skip_arguments() {
    const std::size_t close = rest_.find(')');
    if (close == std::string_view::npos) malformed();
    rest_.remove_prefix(close + 1);
  }

  // The rest of Symbol('s0', positive=True, integer=True).
  Index symbol_call() {
    expect("'");
    const std::string_view name = word();
    skip_arguments();
    return symbol_(name);
  }

  const SymbolLookup& symbol_;
  int nesting_ = 0;
};

}  // namespace

Index parse_size(std::string_view text, const SymbolLookup& symbol) {
  if (text.size() > kMaxLength) fail("a size expression has over {} characters", kMaxLength);
  return SizeParser(text, symbol).whole();
}

}  // namespace pumice::formats
