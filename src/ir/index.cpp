// The canonical form of an Index, and what can be read off it.
#include "ir/index.h"

#include <algorithm>
#include <numeric>

#include "ir/expr.h"

namespace pumice::ir {
namespace {

using Kind = Atom::Kind;
constexpr int64_t kUnbounded = Range::kUnbounded;

int64_t saturate(std::optional<int64_t> exact, bool is_negative) {
  return std::clamp(exact.value_or(is_negative ? -kUnbounded : kUnbounded), -kUnbounded,
                    kUnbounded);
}

int64_t saturate(int64_t value) { return saturate(value, value < 0); }

Range operator+(Range a, Range b) {
  const auto sum = [](int64_t x, int64_t y) { return saturate(exact_sum(x, y), x < 0); };
  return {std::min(a.lo, b.lo) == -kUnbounded ? -kUnbounded : sum(a.lo, b.lo),
          std::max(a.hi, b.hi) == kUnbounded ? kUnbounded : sum(a.hi, b.hi)};
}

Range operator*(Range a, Range b) {
  const auto times = [](int64_t x, int64_t y) {
    return saturate(exact_product(x, y), (x < 0) != (y < 0));
  };
  const auto [lo, hi] =
      std::minmax({times(a.lo, b.lo), times(a.lo, b.hi), times(a.hi, b.lo), times(a.hi, b.hi)});
  return {lo, hi};
}

Range range_of(Kind kind, Range a, Range b) {
  b.lo = kind == Kind::FloorDiv || kind == Kind::Mod ? std::max<int64_t>(b.lo, 1) : b.lo;
  b.hi = std::max(b.lo, b.hi);
  switch (kind) {
    case Kind::FloorDiv:
      return {a.lo == -kUnbounded ? a.lo : std::min(floor_div(a.lo, b.lo), floor_div(a.lo, b.hi)),
              a.hi == kUnbounded ? a.hi : std::max(floor_div(a.hi, b.lo), floor_div(a.hi, b.hi))};
    case Kind::Mod: {
      const int64_t top = b.hi == kUnbounded ? b.hi : b.hi - 1;
      return {0, a.lo >= 0 ? std::min(a.hi, top) : top};
    }
    case Kind::Min:
      return {std::min(a.lo, b.lo), std::min(a.hi, b.hi)};
    case Kind::Max:
      return {std::max(a.lo, b.lo), std::max(a.hi, b.hi)};
    default:
      return {0, a.hi == kUnbounded ? a.hi : std::max<int64_t>(a.hi - 1, 0)};
  }
}

template <typename AtomRange>
Range range_of_sum(std::span<const Term> terms, int64_t constant, const AtomRange& atom_range) {
  Range sum{saturate(constant), saturate(constant)};
  for (const Term& term : terms) {
    Range range{term.coefficient, term.coefficient};
    for (const AtomPtr& factor : term.factors) range = range * atom_range(*factor);
    sum = sum + range;
  }
  return sum;
}

// The order is by structure, not by hash, so that equal layers print as equal shaders.
std::strong_ordering compare(const AtomPtr& x, const AtomPtr& y) {
  if (x->hash == y->hash) return std::strong_ordering::equal;
  if (const auto order = x->kind <=> y->kind; order != 0) return order;
  if (const auto order = x->id <=> y->id; order != 0) return order;
  if (const auto order = x->a <=> y->a; order != 0) return order;
  if (const auto order = x->b <=> y->b; order != 0) return order;
  return x->hash <=> y->hash;
}

std::strong_ordering compare_factors(const Term& x, const Term& y) {
  return std::lexicographical_compare_three_way(x.factors.begin(), x.factors.end(),
                                                y.factors.begin(), y.factors.end(), compare);
}

AtomPtr finish(Atom atom) {
  if (atom.kind != Kind::Symbol) atom.range = range_of(atom.kind, atom.a.range(), atom.b.range());
  atom.hash = hash_mix(hash_mix(static_cast<int>(atom.kind) + 1, atom.id),
                       hash_mix(atom.a.hash(), atom.b.hash()));
  if (atom.data) atom.hash = hash_mix(atom.hash, atom.data->hash);
  atom.has_data = atom.data || atom.a.has_data() || atom.b.has_data();
  atom.varies = atom.data || atom.kind == Kind::Var || atom.a.varies() || atom.b.varies();
  return std::make_shared<const Atom>(std::move(atom));
}

Range range_within(const Index& size, std::span<const Range> symbols) {
  return range_of_sum(size.terms(), size.offset(), [&](const Atom& atom) {
    if (atom.kind == Kind::Symbol) return symbols[atom.id];
    return range_of(atom.kind, range_within(atom.a, symbols), range_within(atom.b, symbols));
  });
}

int64_t evaluate_atom(const Atom& atom, std::span<const int64_t> symbols) {
  if (atom.kind == Kind::Symbol) return symbols[atom.id];
  if (atom.varies) fail("internal: a size depends on a loop variable");
  const int64_t a = evaluate(atom.a, symbols);
  const int64_t b = evaluate(atom.b, symbols);
  if (atom.kind == Kind::Min) return std::min(a, b);
  if (atom.kind == Kind::Max) return std::max(a, b);
  if (b <= 0) return 0;  // Only an empty tensor divides by an empty size.
  return atom.kind == Kind::FloorDiv ? floor_div(a, b) : floor_mod(a, b);
}

}  // namespace

struct Index::Terms {
  std::vector<Term> list;
  Range range;
  std::uint64_t hash = 0;
  bool varies = false;
  bool has_data = false;
};

Index::Index(Atom atom) : Index(finish(std::move(atom))) {}

Index::Index(const AtomPtr& atom) : Index({Term{1, {atom}}}, 0) {}

Index::Index(std::vector<Term> terms, int64_t constant) : constant_(constant) {
  std::ranges::sort(terms, [](const Term& x, const Term& y) { return compare_factors(x, y) < 0; });
  Terms merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (!merged.list.empty() && compare_factors(merged.list.back(), term) == 0) {
      int64_t& sum = merged.list.back().coefficient;
      sum = checked_add(sum, term.coefficient);
    } else {
      merged.list.push_back(std::move(term));
    }
  }
  std::erase_if(merged.list, [](const Term& term) { return term.coefficient == 0; });
  if (merged.list.empty()) return;
  merged.range = range_of_sum(merged.list, 0, [](const Atom& atom) { return atom.range; });
  for (const Term& term : merged.list) {
    merged.hash = hash_mix(merged.hash + 1, term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      merged.hash = hash_mix(merged.hash, factor->hash);
      merged.varies |= factor->varies;
      merged.has_data |= factor->has_data;
    }
  }
  terms_ = std::make_shared<const Terms>(std::move(merged));
}

Index Index::symbol(int id, Range range) {
  return Index(Atom{.kind = Kind::Symbol, .id = id, .range = range});
}

Index Index::var(int id, const Index& extent) {
  return extent.is(1) ? Index(0) : Index(Atom{.kind = Kind::Var, .id = id, .a = extent});
}

std::span<const Term> Index::terms() const {
  return terms_ ? terms_->list : std::span<const Term>{};
}

int64_t Index::value() const {
  if (terms_) unsupported("a fixed size is needed here, but {} varies", *this);
  return constant_;
}

const Atom* Index::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

Range Index::range() const {
  const Range constant{saturate(constant_), saturate(constant_)};
  return terms_ ? terms_->range + constant : constant;
}

std::uint64_t Index::hash() const { return hash_mix(terms_ ? terms_->hash : 0, constant_); }

bool Index::varies() const { return terms_ && terms_->varies; }

bool Index::has_data() const { return terms_ && terms_->has_data; }

int64_t Index::terms_gcd() const {
  int64_t divisor = 0;
  for (const Term& term : terms()) divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

bool Index::multiple_of(int64_t divisor) const {
  return terms_gcd() % divisor == 0 && constant_ % divisor == 0;
}

Index operator+(const Index& a, const Index& b) {
  const int64_t constant = checked_add(a.constant_, b.constant_);
  if (a.is_constant() || b.is_constant()) {
    Index sum = a.is_constant() ? b : a;
    sum.constant_ = constant;
    return sum;
  }
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {std::move(terms), constant};
}

Index operator*(const Index& a, const Index& b) {
  if (a.is(1) || b.is(0)) return b;
  if (b.is(1) || a.is(0)) return a;
  if (a.terms().size() * b.terms().size() > 4096) fail("a size expression is too large");
  std::vector<Term> terms;
  const auto scale = [&](const Index& index, int64_t by) {
    if (by == 0) return;
    for (const Term& term : index.terms())
      terms.push_back({checked_mul(term.coefficient, by), term.factors});
  };
  scale(a, b.constant_);
  scale(b, a.constant_);
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      if (x.factors.size() + y.factors.size() > 64) fail("a size expression is too large");
      Term& term = terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors),
                         [](const AtomPtr& p, const AtomPtr& q) { return compare(p, q) < 0; });
    }
  }
  return {std::move(terms), checked_mul(a.constant_, b.constant_)};
}

std::strong_ordering operator<=>(const Index& a, const Index& b) {
  if (a.terms_ == b.terms_) return a.constant_ <=> b.constant_;
  const auto order = std::lexicographical_compare_three_way(
      a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
      [](const Term& x, const Term& y) {
        const auto factors = compare_factors(x, y);
        return factors != 0 ? factors : x.coefficient <=> y.coefficient;
      });
  return order != 0 ? order : a.constant_ <=> b.constant_;
}

bool operator==(const Index& a, const Index& b) { return a.hash() == b.hash() && (a <=> b) == 0; }

void for_each_atom(const Index& index, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : index.terms()) {
    for (const AtomPtr& factor : term.factors) {
      visit(*factor);
      for_each_atom(factor->a, visit);
      for_each_atom(factor->b, visit);
    }
  }
}

int64_t evaluate(const Index& size, std::span<const int64_t> symbols) {
  int64_t sum = size.offset();
  for (const Term& term : size.terms()) {
    int64_t value = term.coefficient;
    for (const AtomPtr& factor : term.factors)
      value = checked_mul(value, evaluate_atom(*factor, symbols));
    sum = checked_add(sum, value);
  }
  return sum;
}

int64_t upper_bound(const Index& size, std::span<const Range> symbols) {
  return range_within(size, symbols).hi;
}

Index product(std::span<const Index> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Index(1), std::multiplies<>());
}

Index flatten(std::span<const Index> coords, std::span<const Index> sizes) {
  Index flat;
  for (int axis = 0; axis < count(sizes); ++axis) flat = flat * sizes[axis] + coords[axis];
  return recombine(flat);
}

Coords unflatten(Index flat, std::span<const Index> sizes) {
  Coords coords(sizes.size());
  if (product(sizes).is(0)) return coords;
  int outermost = 0;
  while (outermost < count(sizes) && sizes[outermost].is(1)) ++outermost;
  for (int axis = count(sizes) - 1; axis > outermost; --axis) {
    coords[axis] = flat % sizes[axis];
    flat = flat / sizes[axis];
  }
  if (outermost < count(sizes)) coords[outermost] = flat;
  return coords;
}

Coords axes_of(std::span<const Index> sizes) {
  Coords axes;
  for (int axis = 0; axis < count(sizes); ++axis) axes.push_back(Index::var(axis, sizes[axis]));
  return axes;
}

}  // namespace pumice::ir
