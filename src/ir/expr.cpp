// Constructors of expressions. They check types and fold what is plain to see.
#include "ir/expr.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace pumice::ir {
namespace {

/// Passes walk expressions by recursion. Builders and fusion stay far below this.
constexpr int kMaxDepth = 2000;

int64_t wrap(int64_t value, DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return value != 0 ? 1 : 0;
    case DType::UInt8:
      return static_cast<std::uint8_t>(value);
    case DType::Int8:
      return static_cast<std::int8_t>(value);
    case DType::Int16:
      return static_cast<std::int16_t>(value);
    case DType::UInt16:
      return static_cast<std::uint16_t>(value);
    case DType::Int32:
      return static_cast<std::int32_t>(value);
    case DType::UInt32:
      return static_cast<std::uint32_t>(value);
    default:
      return value;
  }
}

double round_to_16_bits(double value, DType dtype) {
  if (!std::isfinite(value) || value == 0) return value;
  const bool half = dtype == DType::Float16;
  const int exponent = std::max(std::ilogb(value), half ? -14 : -126);
  const double unit = std::ldexp(1.0, exponent - (half ? 10 : 7));
  const double rounded = std::nearbyint(value / unit) * unit;
  return std::abs(rounded) < (half ? 0x1p16 : 0x1p128) ? rounded : std::copysign(HUGE_VAL, value);
}

/// Lavapipe gives zero for a quotient with a zero that it can see on either side. So zeros are
/// worked out here, where they can be kept away from divisions.
std::optional<Expr> simplify_floats(const Function& function, const Expr& a, const Expr& b) {
  if (a->op == Op::Constant && b->op == Op::Constant) {
    const double x = a->real;
    const double y = b->real;
    if (&function == &fn::add) return constant(x + y, a->dtype);
    if (&function == &fn::sub) return constant(x - y, a->dtype);
    if (&function == &fn::mul) return constant(x * y, a->dtype);
    if (&function == &fn::div) return constant(x / y, a->dtype);
    if (&function == &fn::min) return x < y || std::isnan(x) ? a : b;
    if (&function == &fn::max) return x > y || std::isnan(x) ? a : b;
  }
  // Drivers take x - x for zero, even if x is infinite.
  if (&function == &fn::sub && a.same(b)) return call(fn::abs, {a}) * 0;
  if (function.name.ends_with("div") && b.is(0)) return a * (1 / b->real);
  if (function.name.ends_with("div") && a.is(0)) return a * (1 / b);
  return {};
}

std::optional<Expr> simplify_call(const Function& function, const std::vector<Expr>& args) {
  const DType dtype = args[0]->dtype;
  if (&function == &fn::bit_not && dtype == DType::Bool && args[0]->op == Op::Constant)
    return boolean(args[0].is(0));
  if (args.size() != 2) return {};
  if (is_float(dtype)) {
    if (auto simple = simplify_floats(function, args[0], args[1])) return simple;
  }
  if (&function == &fn::div && args[1].is(1)) return args[0];
  // -0.0 less -0.0 is 0.0.
  if (&function == &fn::sub && args[1].is(0) && !std::signbit(args[1]->real)) return args[0];
  for (const int side : {0, 1}) {
    const Expr& known = args[side];
    const Expr& other = args[1 - side];
    if (known->op != Op::Constant) continue;
    if (&function == &fn::mul && known.is(1)) return other;
    if (&function == &fn::add && known.is(0) && !is_float(dtype)) return other;
    if (dtype != DType::Bool) continue;
    if (&function == &fn::bit_and) return known.is(1) ? other : known;
    if (&function == &fn::bit_or) return known.is(1) ? known : other;
  }
  return {};
}

Expr select(Op op, const Expr& condition, const Expr& yes, const Expr& no) {
  if (condition->dtype != DType::Bool || yes->dtype != no->dtype)
    fail("internal: a choice by {} between {} and {}", condition->dtype, yes->dtype, no->dtype);
  if (condition->op == Op::Constant) return condition.is(1) ? yes : no;
  return Expr(ExprNode{.op = op, .dtype = yes->dtype, .args = {condition, yes, no}});
}

}  // namespace

Expr::Expr(ExprNode node) {
  std::uint64_t hash = hash_mix(static_cast<int>(node.op) + 1, static_cast<int>(node.dtype));
  hash = hash_mix(hash_mix(hash, node.value), static_cast<int>(node.target));
  hash = hash_mix(hash_mix(hash, std::bit_cast<std::uint64_t>(node.real)), node.integer);
  if (node.function != nullptr)
    hash = hash_mix(hash, std::hash<std::string_view>{}(node.function->name));
  node.has_reduction = node.op == Op::Reduce;
  node.depth = 1;
  const auto absorb = [&](const ExprNode& operand) {
    node.has_reduction |= operand.has_reduction;
    node.depth = std::max(node.depth, operand.depth + 1);
  };
  for (const Expr& arg : node.args) {
    hash = hash_mix(hash, arg->hash);
    absorb(*arg.node());
  }
  for (const Index& index : node.indices) {
    hash = hash_mix(hash, index.hash());
    if (!index.has_data()) continue;
    for_each_atom(index, [&](const Atom& atom) {
      if (atom.data) absorb(*atom.data);
    });
  }
  if (node.depth > kMaxDepth) unsupported("an expression nests over {} deep", kMaxDepth);
  node.hash = hash;
  node_ = std::make_shared<const ExprNode>(std::move(node));
}

bool Expr::is(double value) const {
  if (node_->op != Op::Constant) return false;
  return (is_float(node_->dtype) ? node_->real : static_cast<double>(node_->integer)) == value;
}

bool Expr::same(const Expr& other) const { return node_->hash == other->hash; }

void refuse_complex() { unsupported("it does not take complex numbers"); }

Expr constant(double value, DType dtype) {
  if (is_float(dtype)) {
    const double real = dtype == DType::Float64 ? value : static_cast<float>(value);
    return Expr(ExprNode{.dtype = compute_type(dtype), .real = real});
  }
  if (dtype == DType::Bool) return boolean(value != 0);
  if (!(std::abs(value) < 0x1p63)) fail("{} cannot be converted to {}", value, dtype);
  return integer_constant(static_cast<int64_t>(value), dtype);
}

Expr integer_constant(int64_t value, DType dtype) {
  if (is_complex(dtype)) refuse_complex();
  if (is_float(dtype)) return constant(static_cast<double>(value), dtype);
  return Expr(ExprNode{.dtype = compute_type(dtype), .integer = wrap(value, dtype)});
}

Expr highest(DType dtype) {
  if (is_float(dtype)) return constant(std::numeric_limits<double>::infinity(), dtype);
  if (dtype == DType::Bool || is_unsigned(dtype)) return integer_constant(-1, dtype);
  const std::uint64_t sign = 1ULL << (item_size(dtype) * 8 - 1);
  return integer_constant(static_cast<int64_t>(sign - 1), dtype);
}

Expr lowest(DType dtype) {
  if (is_float(dtype)) return constant(-std::numeric_limits<double>::infinity(), dtype);
  if (dtype == DType::Bool || is_unsigned(dtype)) return integer_constant(0, dtype);
  return integer_constant(-highest(dtype)->integer - 1, dtype);
}

Expr from_index(const Index& index, DType dtype) {
  if (index.is_constant()) return integer_constant(index.offset(), dtype);
  return cast(Expr(ExprNode{.op = Op::FromIndex, .dtype = DType::Int32, .indices = {index}}),
              dtype);
}

Expr less(const Index& a, const Index& b) {
  if (provably_lt(a, b)) return boolean(true);
  if (provably_le(b, a)) return boolean(false);
  // Dividing by the common factor makes 8 * i + 3 < 64 and 8 * i + 4 < 64 the same test.
  const Index difference = a - b;
  return Expr(ExprNode{
      .op = Op::Negative, .dtype = DType::Bool, .indices = {difference / difference.terms_gcd()}});
}

Expr in_range(const Index& index, const Index& extent) {
  return less(-1, index) & less(index, extent);
}

Index to_index(const Expr& value, const Index& extent) {
  const Expr narrow = cast(value, DType::Int32);
  if (narrow->op == Op::Constant) return max(0, min(narrow->integer, extent - 1));
  if (narrow->op == Op::FromIndex) return max(0, min(narrow->indices[0], extent - 1));
  return Index(Atom{.kind = Atom::Kind::Data, .a = extent, .data = narrow.node()});
}

Expr load(ValueId value, DType dtype, Coords coords) {
  return Expr(ExprNode{
      .op = Op::Load, .dtype = compute_type(dtype), .indices = std::move(coords), .value = value});
}

Expr result(DType dtype) { return Expr(ExprNode{.op = Op::Result, .dtype = compute_type(dtype)}); }

Expr second_result() { return Expr(ExprNode{.op = Op::Result, .integer = -2}); }

Expr call(const Function& function, std::vector<Expr> args) {
  const DType dtype = args.at(0)->dtype;
  for (const Expr& arg : args)
    if (arg->dtype != dtype) fail("internal: {} of {} and {}", function.name, dtype, arg->dtype);
  if (function.form_for(dtype).empty()) fail("{} is not defined for {}", function.name, dtype);
  if (dtype == DType::Float64 && function.kind == Function::Class::Transcendental &&
      function.for_double.empty())
    unsupported("there is no {} in float64", function.name);
  if (auto simple = simplify_call(function, args)) return *std::move(simple);
  return Expr(ExprNode{.op = Op::Call,
                       .dtype = function.result_for(dtype),
                       .args = std::move(args),
                       .function = &function});
}

Expr cast(const Expr& x, DType dtype) {
  if (x->dtype == dtype || (x->op == Op::Cast && x->target == dtype)) return x;
  if (is_complex(dtype)) refuse_complex();
  if (is_float8(dtype))
    return Expr(ExprNode{.op = Op::Cast, .args = {cast(x, DType::Float32)}, .target = dtype});
  if (x->op == Op::Constant && !is_float(x->dtype) && !is_float(dtype))
    return integer_constant(x->integer, dtype);
  if (x->op == Op::Constant && is_float(dtype)) {
    const Expr wide =
        is_float(x->dtype) ? constant(x->real, dtype) : integer_constant(x->integer, dtype);
    return item_size(dtype) == 2 ? constant(round_to_16_bits(wide->real, dtype), dtype) : wide;
  }
  // Python's floats are doubles, and must not make a shader need float64.
  if (x->op == Op::Constant && std::abs(x->real) < 0x1p63) return constant(x->real, dtype);
  if (x->op == Op::Constant && x->dtype == DType::Float64)
    return cast(constant(x->real, DType::Float32), dtype);
  // Positions pass through int64 in PyTorch; the round trip changes nothing.
  if (x->op == Op::Cast && x->target == DType::Int64 && !is_float(x->args[0]->dtype))
    return cast(x->args[0], dtype);
  return Expr(ExprNode{.op = Op::Cast, .dtype = compute_type(dtype), .args = {x}, .target = dtype});
}

Expr where(const Expr& condition, const Expr& yes, const Expr& no) {
  return select(Op::Where, condition, yes, no);
}

Expr guard(const Expr& condition, const Expr& inside, const Expr& outside) {
  return select(Op::Guard, condition, inside, outside);
}

Expr check(const Expr& condition, int error) {
  if (condition.is(1)) return condition;
  return Expr(
      ExprNode{.op = Op::Check, .dtype = DType::Bool, .args = {condition}, .integer = error});
}

Expr reduce(const Function& function, const Index& var, const Expr& element, const Expr& initial) {
  if (var.is(0)) return element;
  if (var.as_atom()->a.is(0)) return initial;
  call(function, {element, initial});  // Checks the types.
  return Expr(ExprNode{.op = Op::Reduce,
                       .dtype = element->dtype,
                       .args = {element, initial},
                       .indices = {var},
                       .function = &function});
}

}  // namespace pumice::ir
