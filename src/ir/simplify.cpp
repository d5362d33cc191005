// Division, remainder, min and max of indices, simplified by what is known about their ranges.
// These rules make reshapes free and show which loads can be vectors.
#include <algorithm>
#include <numeric>

#include "ir/index.h"

namespace pumice::ir {
namespace {

using Kind = Atom::Kind;

Index make(Kind kind, const Index& a, const Index& b) {
  return Index(Atom{.kind = kind, .a = a, .b = b});
}

/// dividend = quotient * divisor + remainder, with no promise about the remainder's range.
struct Split {
  Index quotient;
  Index remainder;
};

Split split_constant(const Index& dividend, int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  for (const Term& term : dividend.terms())
    if (term.coefficient % divisor == 0)
      whole.push_back({term.coefficient / divisor, term.factors});
    else
      rest.push_back(term);
  return {{std::move(whole), floor_div(dividend.offset(), divisor)},
          {std::move(rest), floor_mod(dividend.offset(), divisor)}};
}

std::optional<Index> divide_terms(Term dividend, const Term& divisor) {
  if (dividend.coefficient % divisor.coefficient != 0) return {};
  dividend.coefficient /= divisor.coefficient;
  for (const AtomPtr& factor : divisor.factors) {
    const auto found = std::ranges::find(dividend.factors, factor->hash, &Atom::hash);
    if (found == dividend.factors.end()) return {};
    dividend.factors.erase(found);
  }
  return Index({std::move(dividend)}, 0);
}

int length(const Index& index) { return count(index.terms()) + (index.offset() != 0 ? 1 : 0); }

// Long division by the divisor's highest term, taking only the steps that shorten the remainder.
Split split(const Index& dividend, const Index& divisor) {
  if (divisor.is_constant()) return split_constant(dividend, divisor.offset());
  const auto terms = divisor.terms();
  const Term& leading =
      *std::ranges::max_element(terms, {}, [](const Term& term) { return term.factors.size(); });
  Split parts{0, dividend};
  for (const Term& term : dividend.terms()) {
    const auto step = divide_terms(term, leading);
    if (!step) continue;
    const Index rest = parts.remainder - *step * divisor;
    if (length(rest) < length(parts.remainder)) parts = {parts.quotient + *step, rest};
  }
  return parts;
}

bool within(const Index& index, const Index& extent) {
  return provably_le(0, index) && provably_lt(index, extent);
}

/// A factor of the divisor with x = quotient * factor + remainder and 0 <= remainder < factor.
struct Factored {
  int64_t factor;
  Split parts;
};

std::optional<Factored> common_factor(const Index& x, const Index& divisor) {
  const int64_t whole = std::gcd(divisor.terms_gcd(), divisor.offset());
  for (const Term& term : x.terms()) {
    const int64_t factor = std::gcd(whole, term.coefficient);
    if (factor <= 1) continue;
    Split parts = split_constant(x, factor);
    if (within(parts.remainder, factor)) return Factored{factor, std::move(parts)};
  }
  return {};
}

std::optional<Index> exact_quotient(const Index& dividend, const Index& divisor) {
  const Split parts = split(dividend, divisor);
  return parts.remainder.is(0) ? std::optional(parts.quotient) : std::nullopt;
}

void check_divisor(const Index& divisor) {
  if (divisor.range().hi <= 0) fail("a size is divided by {}", divisor);
}

Index over_symbols(const Index& index);

// An expression of symbols alone that a non-negative atom never exceeds.
Index atom_ceiling(const AtomPtr& atom) {
  if (!atom->varies) return Index(atom);
  switch (atom->kind) {
    case Kind::FloorDiv:
      return atom->b.varies() ? over_symbols(atom->a) : (over_symbols(atom->a)) / atom->b;
    case Kind::Mod:
      return over_symbols(atom->b) - 1;
    case Kind::Min:
      return over_symbols(atom->a.varies() ? atom->b : atom->a);
    case Kind::Max:
      return max(over_symbols(atom->a), over_symbols(atom->b));
    default:
      return atom->a - 1;
  }
}

// An upper bound in which loop variables are replaced by their extents, where that can be done.
Index over_symbols(const Index& index) {
  Index bound = index.offset();
  for (const Term& term : index.terms()) {
    const bool grows = term.coefficient > 0 && std::ranges::all_of(term.factors, [](auto& atom) {
                         return atom->range.lo >= 0;
                       });
    Index part = term.coefficient;
    for (const AtomPtr& atom : term.factors)
      part = part * (grows ? atom_ceiling(atom) : Index(atom));
    bound = bound + part;
  }
  return bound;
}

bool has_symbols(const Index& index) {
  bool found = false;
  for_each_atom(index, [&](const Atom& atom) { found |= atom.kind == Kind::Symbol; });
  return found;
}

// x / n and (x / n) % m are what can stand beside x % n; `scale` multiplies the latter.
std::optional<Index> join(const Index& index, const Index& scale, const AtomPtr& low) {
  const Index high = low->a / low->b;
  const auto shorter = [&](const Index& part, const Index& joined) -> std::optional<Index> {
    const Index rest = index - scale * (Index(low) + low->b * part);
    if (count(rest.terms()) + 2 > count(index.terms())) return {};
    return rest + scale * joined;
  };
  if (auto whole = shorter(high, low->a)) return whole;
  for (const Term& term : index.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind != Kind::Mod || atom == low) continue;
      const Index part = high % atom->b;
      if (part != Index(atom)) continue;
      if (auto wider = shorter(part, low->a % (low->b * atom->b))) return wider;
    }
  }
  return {};
}

std::optional<Index> join_any(const Index& index) {
  for (const Term& term : index.terms()) {
    for (int i = 0; i < count(term.factors); ++i) {
      if (term.factors[i]->kind != Kind::Mod) continue;
      Term scale = term;
      scale.factors.erase(scale.factors.begin() + i);
      if (auto joined = join(index, Index({scale}, 0), term.factors[i])) return joined;
    }
  }
  return {};
}

Index substitute_atom(const AtomPtr& atom, const AtomMap& replace) {
  if (auto replaced = replace(*atom)) return *std::move(replaced);
  if (atom->kind == Kind::Symbol || atom->kind == Kind::Var || atom->data) return Index(atom);
  const Index a = recombine(substitute(atom->a, replace));
  const Index b = substitute(atom->b, replace);
  if (a == atom->a && b == atom->b) return Index(atom);
  if (atom->kind == Kind::FloorDiv) return a / b;
  if (atom->kind == Kind::Mod) return a % b;
  return atom->kind == Kind::Min ? min(a, b) : max(a, b);
}

}  // namespace

Index operator/(const Index& a, const Index& b) {
  check_divisor(b);
  if (b.is(1)) return a;
  const auto [quotient, rest] = split(a, b);
  if (within(rest, b)) return quotient;
  if (!b.is_constant() && within(rest + b, b)) return quotient - 1;
  if (const Range range = rest.range(); b.is_constant() && range.hi != Range::kUnbounded) {
    const int64_t first = floor_div(range.lo, b.offset());
    if (first == floor_div(range.hi, b.offset())) return quotient + first;
  }
  if (const auto common = common_factor(rest, b))
    return quotient + common->parts.quotient / (b / common->factor);
  if (const Atom* inner = (rest - rest.offset()).as_atom()) {
    if (inner->kind == Kind::FloorDiv)
      return quotient + (inner->a + inner->b * rest.offset()) / (inner->b * b);
    if (inner->kind == Kind::Mod && rest.offset() == 0) {
      if (const auto times = exact_quotient(inner->b, b)) return quotient + inner->a / b % *times;
    }
  }
  return quotient + make(Kind::FloorDiv, rest, b);
}

Index operator%(const Index& a, const Index& b) {
  check_divisor(b);
  Index rest = split(a, b).remainder;
  if (within(rest, b)) return rest;
  if (!b.is_constant() && within(rest + b, b)) return rest + b;
  if (const Range range = rest.range(); b.is_constant() && range.hi != Range::kUnbounded) {
    const int64_t first = floor_div(range.lo, b.offset());
    if (first == floor_div(range.hi, b.offset())) return rest - b * first;
  }
  if (const auto common = common_factor(rest, b)) {
    const auto& [factor, parts] = *common;
    return parts.quotient % (b / factor) * factor + parts.remainder;
  }
  const Atom* inner = rest.as_atom();
  if (inner != nullptr && inner->kind == Kind::Mod && exact_quotient(inner->b, b))
    return inner->a % b;
  return make(Kind::Mod, rest, b);
}

Index ceil_div(const Index& a, const Index& b) { return (a + b - 1) / b; }

Index min(const Index& a, const Index& b) {
  if (provably_le(a, b)) return a;
  if (provably_le(b, a)) return b;
  return a < b ? make(Kind::Min, a, b) : make(Kind::Min, b, a);
}

Index max(const Index& a, const Index& b) {
  if (provably_le(b, a)) return a;
  if (provably_le(a, b)) return b;
  return a < b ? make(Kind::Max, a, b) : make(Kind::Max, b, a);
}

bool provably_le(const Index& a, const Index& b) {
  if (a.is_constant() && b.is_constant()) return a.offset() <= b.offset();
  if (a.range().hi != Range::kUnbounded && a.range().hi <= b.range().lo) return true;
  if (a.is_constant() && !has_symbols(b)) return false;
  const Index excess = a - b;
  if (excess.range().hi <= 0) return true;
  return excess.varies() && has_symbols(excess) && over_symbols(excess).range().hi <= 0;
}

Index recombine(Index index) {
  // Each join takes a remainder out, but may uncover others; the limit is only a backstop.
  for (int round = 0; round < 64 && index.terms().size() > 1; ++round) {
    auto joined = join_any(index);
    if (!joined) break;
    index = *std::move(joined);
  }
  return index;
}

Index substitute(const Index& index, const AtomMap& replace) {
  if (index.is_constant()) return index;
  std::vector<Term> terms;
  int64_t constant = index.offset();
  for (const Term& term : index.terms()) {
    Index part = term.coefficient;
    for (const AtomPtr& factor : term.factors) part = part * substitute_atom(factor, replace);
    terms.insert(terms.end(), part.terms().begin(), part.terms().end());
    constant = checked_add(constant, part.offset());
  }
  return {std::move(terms), constant};
}

}  // namespace pumice::ir
