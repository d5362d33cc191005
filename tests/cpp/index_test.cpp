// Random index expressions, simplified, against the same arithmetic on plain integers.
#include "ir/index.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

namespace pumice::ir {
namespace {

constexpr int kPoints = 12;
constexpr int kSymbols = 2;
constexpr int kVariables = 3;
using Values = std::array<int64_t, kPoints>;

/// An index, and what it must come to at each of a few points.
struct Tracked {
  Index index;
  Values values{};
};

class RandomIndices {
 public:
  explicit RandomIndices(int seed) : random_(seed) {
    for (int id = 0; id < kSymbols; ++id) {
      const Range range{between(1, 3), id == 0 ? between(4, 40) : Range::kUnbounded};
      Tracked& symbol = symbols_.emplace_back(Index::symbol(id, range));
      for (int64_t& value : symbol.values)
        value = between(range.lo, std::min<int64_t>(range.hi, 40));
    }
    for (int id = 0; id < kVariables; ++id) {
      const Tracked extent = size();
      Tracked& variable = variables_.emplace_back(Index::var(id, extent.index));
      // Rules go wrong at the ends of ranges.
      for (int p = 0; p < kPoints; ++p) {
        const int64_t last = extent.values[p] - 1;
        variable.values[p] = std::clamp<int64_t>(between(-last / 2, last + last / 2), 0, last);
      }
    }
  }

  Tracked expression(int depth) {
    if (depth == 0) return between(0, 4) == 0 ? size() : variables_[between(0, kVariables - 1)];
    const Tracked a = expression(depth - 1);
    const Tracked n = size();
    const auto other = [&] { return expression(static_cast<int>(between(0, depth - 1))); };
    switch (between(0, 8)) {
      case 0:
        return add(multiply(a, n), other());
      case 1:
        return add(a, constant(between(-9, 9)));
      case 2:
        return add(multiply(a, constant(between(-3, 3))), other());
      case 3:
        return divide(a, n);
      case 4:
        return modulo(a, n);
      case 5:
        return add(multiply(divide(a, n), n), modulo(a, n));
      case 6:
        return add(multiply(modulo(divide(a, n), size()), n), modulo(a, n));
      case 7:
        return combine(a, other(), ir::min, [](int64_t x, int64_t y) { return std::min(x, y); });
      default:
        return combine(a, other(), ir::max, [](int64_t x, int64_t y) { return std::max(x, y); });
    }
  }

  int64_t value_at(const Index& index, int point) const {
    const auto fix = [&](const Atom& atom) -> std::optional<Index> {
      if (atom.kind == Atom::Kind::Symbol) return symbols_[atom.id].values[point];
      if (atom.kind == Atom::Kind::Var) return variables_[atom.id].values[point];
      return {};
    };
    return substitute(index, fix).value();
  }

 private:
  int64_t between(int64_t lo, int64_t hi) {
    return lo + static_cast<int64_t>(random_() % (hi - lo + 1));
  }

  static Tracked constant(int64_t value) {
    Tracked result{value};
    result.values.fill(value);
    return result;
  }

  template <typename OnIndices, typename OnIntegers>
  static Tracked combine(const Tracked& a, const Tracked& b, OnIndices on_indices,
                         OnIntegers on_integers) {
    Tracked result{on_indices(a.index, b.index)};
    std::ranges::transform(a.values, b.values, result.values.begin(), on_integers);
    return result;
  }
  static Tracked add(const Tracked& a, const Tracked& b) {
    return combine(a, b, std::plus{}, std::plus{});
  }
  static Tracked multiply(const Tracked& a, const Tracked& b) {
    return combine(a, b, std::multiplies{}, std::multiplies{});
  }
  static Tracked divide(const Tracked& a, const Tracked& b) {
    return combine(a, b, std::divides{}, floor_div);
  }
  static Tracked modulo(const Tracked& a, const Tracked& b) {
    return combine(a, b, std::modulus{}, floor_mod);
  }

  /// Something positive that uses no variable.
  Tracked size() {
    constexpr std::array<int64_t, 8> kSizes{1, 2, 3, 4, 4, 6, 8, 12};
    Tracked fixed = constant(kSizes.at(between(0, kSizes.size() - 1)));
    const Tracked& symbol = symbols_[between(0, kSymbols - 1)];
    switch (between(0, 9)) {
      case 0:
        return symbol;
      case 1:
        return multiply(symbol, fixed);
      case 2:
        return add(symbol, fixed);
      case 3:
        return add(divide(symbol, fixed), constant(1));
      case 4:
        return multiply(symbol, symbols_[0]);
      default:
        return fixed;
    }
  }

  std::mt19937_64 random_;
  std::vector<Tracked> symbols_;
  std::vector<Tracked> variables_;
};

TEST(Index, SimplifyingKeepsValuesAndBounds) {
  for (int seed = 0; seed < 20000; ++seed) {
    RandomIndices random(seed);
    const Tracked a = random.expression(1 + seed % 4);
    const Tracked b = random.expression(seed % 3);
    const Index joined = recombine(a.index);
    const bool ordered = provably_le(a.index, b.index);
    const Range range = a.index.range();
    for (int p = 0; p < kPoints; ++p) {
      const int64_t value = a.values[p];
      const auto context = [&] { return fmt::format("seed {}: {}", seed, a.index); };
      ASSERT_EQ(random.value_at(a.index, p), value) << context();
      ASSERT_EQ(random.value_at(joined, p), value) << context();
      ASSERT_TRUE(range.lo <= value && value <= range.hi) << context();
      ASSERT_TRUE(!ordered || value <= b.values[p]) << context() << " <= " << to_string(b.index);
    }
  }
}

TEST(Index, AMultipleOfASymbolDividesEvenly) {
  const Index size = Index::symbol(0, {2, Range::kUnbounded});
  EXPECT_TRUE(ceil_div(size * 3, size).is(3));
}

}  // namespace
}  // namespace pumice::ir
