// Interval arithmetic on what is known at load.
#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <limits>
#include <tuple>
#include <unordered_map>

#include "base/parallel.h"
#include "ir/analysis.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

using Known = std::optional<Bounds>;

/// Makes the bits of floats into integers in the same order, and back.
std::int32_t ordered(std::int32_t bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; }

/// `Word` holds the upper bits of a float32. Comparing integers lets the compiler use vectors.
template <typename Word>
Bounds scan(const Bytes& bytes) {
  constexpr std::uint32_t kExponent = 0x7f800000;
  std::int32_t lo = std::numeric_limits<std::int32_t>::max();
  std::int32_t hi = std::numeric_limits<std::int32_t>::min();
  std::int32_t specials = 0;
  bytes.for_each_piece([&](std::size_t, std::span<const std::byte> piece) {
    // Copies that no store can alias stay in registers.
    auto [least, greatest, found] = std::tuple(lo, hi, specials);
    for (std::size_t i = 0; i < piece.size() / sizeof(Word); ++i) {
      Word word = 0;
      std::memcpy(&word, piece.data() + i * sizeof(Word), sizeof(Word));
      const std::uint32_t bits = static_cast<std::uint32_t>(word) << (32 - 8 * sizeof(Word));
      const std::int32_t special = (bits & kExponent) == kExponent ? -1 : 0;
      const std::int32_t key = ordered(static_cast<std::int32_t>(bits)) & ~special;
      least = std::min(least, key);
      greatest = std::max(greatest, key);
      found |= special;
    }
    std::tie(lo, hi, specials) = std::tuple(least, greatest, found);
  });
  return {std::bit_cast<float>(ordered(lo)), std::bit_cast<float>(ordered(hi)), specials == 0};
}

Known spanning(std::initializer_list<double> ends, bool finite) {
  const Bounds bounds{std::min(ends), std::max(ends), finite};
  return bounds.magnitude() <= FLT_MAX ? Known(bounds) : std::nullopt;
}

Known hull(const Bounds& a, const Bounds& b) {
  return spanning({a.lo, a.hi, b.lo, b.hi}, a.finite && b.finite);
}

Known unary(const Function* function, const Bounds& x) {
  if (function == &fn::neg) return spanning({-x.lo, -x.hi}, x.finite);
  if (function == &fn::abs)
    return spanning({std::max({x.lo, -x.hi, 0.0}), x.magnitude()}, x.finite);
  if (function == &fn::sigmoid) return spanning({0, 1}, x.finite);
  if (function == &fn::tanh || function == &fn::erf) return spanning({-1, 1}, x.finite);
  if (!x.finite) return {};
  if (function == &fn::exp) return spanning({std::exp(x.lo), std::exp(x.hi)}, true);
  if (function == &fn::sqrt && x.lo >= 0) return spanning({std::sqrt(x.lo), std::sqrt(x.hi)}, true);
  if (function == &fn::rsqrt && x.lo >= FLT_MIN)
    return spanning({1 / std::sqrt(x.lo), 1 / std::sqrt(x.hi)}, true);
  return {};
}

Known binary(const Function* function, const Bounds& a, const Bounds& b) {
  const bool finite = a.finite && b.finite;
  if (function == &fn::add) return spanning({a.lo + b.lo, a.hi + b.hi}, finite);
  if (function == &fn::sub) return spanning({a.lo - b.hi, a.hi - b.lo}, finite);
  if (function == &fn::mul)
    return spanning({a.lo * b.lo, a.lo * b.hi, a.hi * b.lo, a.hi * b.hi}, finite);
  if (function == &fn::div && b.finite && (b.lo >= FLT_MIN || b.hi <= -FLT_MIN))
    return spanning({a.lo / b.lo, a.lo / b.hi, a.hi / b.lo, a.hi / b.hi}, finite);
  if (function != &fn::min && function != &fn::max) return {};
  if (!finite) return hull(a, b);
  return function == &fn::min ? spanning({std::min(a.lo, b.lo), std::min(a.hi, b.hi)}, true)
                              : spanning({std::max(a.lo, b.lo), std::max(a.hi, b.hi)}, true);
}

Known converted(const Graph& graph, const Expr& cast, const Known& source) {
  const Expr& x = cast->args[0];
  const DType dtype = x->op == Op::Load ? graph[x->value].dtype : x->dtype;
  if (is_float8(cast->target)) return {};
  if (item_size(dtype) == 1 && !is_float(dtype)) {
    return spanning(
        {static_cast<double>(lowest(dtype)->integer), static_cast<double>(highest(dtype)->integer)},
        true);
  }
  if (!source) return {};
  // Rounding keeps the order.
  const auto rounded = [&](double end) { return ir::cast(real(end), cast->target)->real; };
  return spanning({rounded(source->lo), rounded(source->hi)}, source->finite);
}

/// Which values kernels read as they are, or after arithmetic at load, and not as quantized values.
std::vector<bool> read_unquantized(const Graph& graph) {
  std::vector<bool> read(graph.size());
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    if (graph[id].quantized || (graph[id].is_constant() && !read[id])) continue;
    for (const ValueId source : graph[id].sources()) read[source] = true;
  }
  return read;
}

}  // namespace

std::optional<Bounds> bounds_of(const Graph& graph, const Expr& expr) {
  std::unordered_map<std::uint64_t, Known> known;
  const auto find = [&](const Expr& node) -> Known {
    const auto arg = [&](int i) { return known.at(node->args[i]->hash); };
    switch (node->op) {
      case Op::Constant:
        return std::isfinite(node->real) ? Bounds{node->real, node->real} : Bounds{0, 0, false};
      case Op::Load:
        return graph[node->value].bounds;
      case Op::Cast:
        return converted(graph, node, arg(0));
      case Op::Where:
      case Op::Guard:
        return arg(1) && arg(2) ? hull(*arg(1), *arg(2)) : std::nullopt;
      case Op::Call:
        if (!arg(0) || node->args.size() > 2) return {};
        if (node->args.size() == 1) return unary(node->function, *arg(0));
        return arg(1) ? binary(node->function, *arg(0), *arg(1)) : std::nullopt;
      default:
        return {};
    }
  };
  for_each_node(expr, [&](const Expr& node) {
    known[node->hash] = node->dtype == DType::Float32 ? find(node) : std::nullopt;
  });
  return known.at(expr->hash);
}

void bound_constants(Graph& graph, const Settings& settings) {
  const std::vector<bool> read = read_unquantized(graph);
  std::vector<ValueId> large;
  const auto measure = [&](ValueId id) {
    Value& value = graph[id];
    value.bounds = value.dtype == DType::Float32 ? scan<std::uint32_t>(value.as<Stored>()->bytes)
                                                 : scan<std::uint16_t>(value.as<Stored>()->bytes);
  };
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    if (!value.is<Stored>() || !read[id] || value.as<Stored>()->bytes.data.empty()) continue;
    if (value.dtype != DType::Float32 && value.dtype != DType::BFloat16) continue;
    if (value.as<Stored>()->bytes.data.size() <= kLargestVectorBytes)
      measure(id);
    else if (settings.narrows_range())
      large.push_back(id);
  }
  parallel_for(count(large), [&](int i) { measure(large[i]); });
  for (Value& value : graph.values)
    if (value.is_constant() && value.is<Map>()) value.bounds = bounds_of(graph, value.body());
}

}  // namespace pumice::passes
