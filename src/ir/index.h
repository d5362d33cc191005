// Integer expressions for sizes, coordinates and addresses.
#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/math.h"

namespace pumice::ir {

struct Atom;
struct ExprNode;
using AtomPtr = std::shared_ptr<const Atom>;

/// Both ends are included. An end at plus or minus kUnbounded means that nothing is known.
struct Range {
  static constexpr int64_t kUnbounded = 1LL << 62;
  int64_t lo = -kUnbounded;
  int64_t hi = kUnbounded;
};

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient = 0;
  std::vector<AtomPtr> factors;
};

/// A polynomial over atoms, always in canonical form, so that equal forms compare equal.
class Index {
 public:
  Index() = default;
  template <std::integral T>
  Index(T value) : constant_(static_cast<int64_t>(value)) {}  // NOLINT(*-explicit-*)
  explicit Index(Atom atom);
  explicit Index(const AtomPtr& atom);
  Index(std::vector<Term> terms, int64_t constant);

  /// A size that is given with each call.
  static Index symbol(int id, Range range);
  /// A loop variable that runs from 0 to `extent`, which is left out. With extent 1 it is 0.
  static Index var(int id, const Index& extent);

  std::span<const Term> terms() const;
  int64_t offset() const { return constant_; }
  bool is_constant() const { return !terms_; }
  bool is(int64_t value) const { return is_constant() && constant_ == value; }
  /// The value of a constant. Throws UnsupportedError for a dynamic size.
  int64_t value() const;
  /// The atom, if the index is nothing but one atom.
  const Atom* as_atom() const;

  Range range() const;
  std::uint64_t hash() const;
  /// Whether it depends on anything but symbols: on a loop variable or on data.
  bool varies() const;
  bool has_data() const;
  /// The greatest common divisor of the terms' coefficients; 0 for a constant.
  int64_t terms_gcd() const;
  /// Whether every value is known to be a multiple of `divisor`.
  bool multiple_of(int64_t divisor) const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& a, const Index& b);
  friend Index operator-(const Index& a) { return a * -1; }
  friend Index operator-(const Index& a, const Index& b) { return a + -b; }
  friend std::strong_ordering operator<=>(const Index& a, const Index& b);
  friend bool operator==(const Index& a, const Index& b);

 private:
  struct Terms;
  std::shared_ptr<const Terms> terms_;
  int64_t constant_ = 0;
};

struct Atom {
  enum class Kind : std::uint8_t {
    Symbol,    ///< `id`
    Var,       ///< `id`, below the extent `a`
    FloorDiv,  ///< `a` by `b`, which is positive
    Mod,       ///< `a` by `b`, which is positive
    Min,       ///< of `a` and `b`
    Max,       ///< of `a` and `b`
    Data,      ///< the int32 expression `data`, clamped to lie from 0 to below `a`
  };
  Kind kind = Kind::Symbol;
  int id = 0;
  Index a;
  Index b;
  std::shared_ptr<const ExprNode> data;
  Range range;

  // Filled in by Index.
  std::uint64_t hash = 0;
  bool varies = false;
  bool has_data = false;
};

using Shape = std::vector<Index>;
using Coords = std::vector<Index>;

/// Division and remainder that round toward minus infinity. The divisor must be positive.
Index operator/(const Index& a, const Index& b);
Index operator%(const Index& a, const Index& b);
Index ceil_div(const Index& a, const Index& b);
Index min(const Index& a, const Index& b);
Index max(const Index& a, const Index& b);
using pumice::ceil_div;

/// Whether `a <= b` for all values of all variables. False may mean that it is not known.
bool provably_le(const Index& a, const Index& b);
inline bool provably_lt(const Index& a, const Index& b) { return provably_le(a + 1, b); }

/// Puts `x / n * n + x % n` together again. Addresses of reshaped tensors are full of these.
Index recombine(Index index);

/// Replaces the atoms for which `replace` has an answer, and simplifies.
using AtomMap = std::function<std::optional<Index>(const Atom&)>;
Index substitute(const Index& index, const AtomMap& replace);

/// Calls `visit` on every atom, nested ones too. Does not enter data expressions.
void for_each_atom(const Index& index, const std::function<void(const Atom&)>& visit);

/// The value of a size, given the symbols' values by id.
int64_t evaluate(const Index& size, std::span<const int64_t> symbols);

/// A value that `size` cannot exceed while each symbol stays within its range.
int64_t upper_bound(const Index& size, std::span<const Range> symbols);

Index product(std::span<const Index> sizes);
/// Row-major position of `coords`, and its inverse.
Index flatten(std::span<const Index> coords, std::span<const Index> sizes);
Coords unflatten(Index flat, std::span<const Index> sizes);

/// How many values a loop variable takes.
inline Index extent_of(const Index& var) { return var.is(0) ? 1 : var.as_atom()->a; }

/// The loop variables 0, 1, ... of a tensor's axes.
Coords axes_of(std::span<const Index> sizes);

std::string to_string(const Index& index);
std::string to_string(std::span<const Index> indices);
inline std::string format_as(const Index& index) { return to_string(index); }

}  // namespace pumice::ir
