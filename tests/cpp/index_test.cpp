#include "ir/index.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "formats/size_expression.h"
#include "ir/bijection.h"

namespace pumice::ir {
namespace {

TEST(Index, ReshapesCancel) {
  const Index batch = Index::symbol(0, {1, 8});
  for (const Shape& sizes : {Shape{2, 7, 7, 96}, Shape{batch, 7, 96}, Shape{3, batch, 64}}) {
    const Index flat = Index::var(0, product(sizes));
    EXPECT_EQ(flatten(unflatten(flat, sizes), sizes), flat) << to_string(sizes);
    EXPECT_EQ(unflatten(flatten(axes_of(sizes), sizes), sizes), axes_of(sizes)) << to_string(sizes);
  }
}

TEST(Index, LanesOfAVectorShareTheirRow) {
  const Index i = Index::var(0, 800);
  EXPECT_EQ((i * 8 + 5) / 64, i / 8);
  EXPECT_EQ((i * 8 + 5) % 64, i % 8 * 8 + 5);
}

TEST(Index, OnlyBijectionsHaveAnInverse) {
  const Shape sizes{4, 6};
  const Coords at = axes_of(sizes);
  const Coords back = axes_of(Shape{6, 4});
  EXPECT_EQ(invert({at[1], at[0]}, sizes, {6, 4}), (Coords{back[1], back[0]}));
  EXPECT_FALSE(invert({at[0], 0}, sizes, sizes));
  EXPECT_FALSE(invert({at[0], at[0]}, sizes, sizes));
}

// Builds a random expression and its plain value side by side.
class RandomIndex {
 public:
  explicit RandomIndex(unsigned seed) : random_(seed), symbol_value_(1 + below(6)) {
    values_ = {below(12), below(static_cast<int>(symbol_value_)), below(5)};
  }

  std::pair<Index, int64_t> make(int depth) {
    if (depth == 0) {
      const int which = below(5);
      const int64_t number = below(20) - 4;
      if (which < 3) return {Index::var(which, Shape{12, symbol_, 5}[which]), values_.at(which)};
      return which == 3 ? std::pair(symbol_, symbol_value_) : std::pair(Index(number), number);
    }
    const auto [a, x] = make(depth - 1);
    const auto [b, y] = make(below(depth));
    const int64_t scale = 1 + below(8);
    const bool symbolic = below(3) == 0;
    const Index d = symbolic ? symbol_ * scale : Index(scale);
    const int64_t z = symbolic ? symbol_value_ * scale : scale;
    const std::array<std::pair<Index, int64_t>, 7> forms{
        {{a * d + b, x * z + y},
         {a - b, x - y},
         {a / d, floor_div(x, z)},
         {a % d, floor_mod(x, z)},
         {min(a, b), std::min(x, y)},
         {max(a, b), std::max(x, y)},
         {recombine(a / d * d + a % d + b), x + y}}};
    return forms.at(below(count(forms)));
  }

  int64_t value_of(const Index& index) const {
    const Index fixed = substitute(index, [&](const Atom& atom) {
      return atom.kind == Atom::Kind::Var ? std::optional<Index>(values_.at(atom.id))
                                          : std::nullopt;
    });
    return evaluate(fixed, {&symbol_value_, 1});
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }

  std::mt19937 random_;
  Index symbol_ = Index::symbol(0, {1, 6});
  int64_t symbol_value_;
  std::array<int64_t, 3> values_{};
};

TEST(Index, SimplifyingKeepsValuesAndRanges) {
  for (unsigned seed = 0; seed < 4000; ++seed) {
    RandomIndex random(seed);
    const auto [index, expected] = random.make(4);
    ASSERT_EQ(random.value_of(index), expected) << "seed " << seed << ": " << to_string(index);
    ASSERT_LE(index.range().lo, expected) << to_string(index);
    ASSERT_GE(index.range().hi, expected) << to_string(index);
    ASSERT_FALSE(provably_lt(index, expected) || provably_lt(expected, index)) << to_string(index);
  }
}

TEST(SizeExpression, ReadsBothOfSympysForms) {
  const Index s = Index::symbol(0, {1, 99});
  const auto parse = [&](std::string_view text) {
    return formats::parse_size(text, [&](std::string_view) { return Index(s); });
  };
  EXPECT_EQ(parse("Add(FloorDiv(Add(Symbol('s7', positive=True, integer=True), Integer(-1)), "
                  "Integer(2)), Integer(1))"),
            (s + 1) / 2);
  EXPECT_EQ(parse("2*s7**2 - (s7//3)"), s * s * 2 - s / 3);
  EXPECT_THROW(parse("Add(Integer(1)"), Error);
  EXPECT_THROW(parse("s7//0"), Error);
  EXPECT_THROW(parse(std::string(10000, '(')), Error);
}

}  // namespace
}  // namespace pumice::ir
