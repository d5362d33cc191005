// Expressions and indices as GLSL.
#include "codegen/hook.h"

#include <fmt/args.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "ir/analysis.h"

namespace pumice::codegen {

using ir::Atom;
using ir::Expr;
using ir::Index;
using ir::Op;

namespace {

/// Above the ids of all variables of a graph.
constexpr int kFirstHookVar = 1 << 30;

/// Which argument of a product of floats is the constant zero.
std::optional<int> zero_factor(const Expr& call) {
  if (call->function != &ir::fn::mul || call->dtype != DType::Float32) return {};
  if (call->args[0].is(0)) return 0;
  return call->args[1].is(0) ? std::optional(1) : std::nullopt;
}

/// Whether it may end with arithmetic that a compiler can see.
bool is_computed(const Expr& expr) {
  if (expr->op == Op::Where || expr->op == Op::Guard)
    return is_computed(expr->args[1]) || is_computed(expr->args[2]);
  if (expr->op == Op::Cast) return expr->target == DType::Float32 && is_computed(expr->args[0]);
  return expr->dtype == DType::Float32 &&
         (expr->op == Op::Reduce ||
          (expr->op == Op::Call && expr->function->kind != ir::Function::Class::Bits));
}

}  // namespace

Hook::Hook(Shader& shader, std::string_view signature)
    : shader_(shader), text_(fmt::format("{} {{\n", signature)) {}

Index Hook::variable(std::string name, const Index& extent) {
  const int id = kFirstHookVar + count(variables_);
  variables_[id] = std::move(name);
  return Index::var(id, extent);
}

Expr Hook::named(std::string text, DType dtype) {
  named_.push_back(std::move(text));
  return Expr(
      ir::ExprNode{.op = Op::Result, .dtype = compute_type(dtype), .integer = count(named_)});
}

void Hook::line(std::string_view text) {
  text_ += fmt::format("{:{}}{}\n", "", 2 * scopes_.size(), text);
}

void Hook::open(std::string_view header) {
  line(fmt::format("{} {{", header));
  scopes_.emplace_back();
}

void Hook::close() {
  scopes_.pop_back();
  line("}");
}

void Hook::finish(std::string_view result) {
  if (!result.empty()) line(fmt::format("return {};", result));
  shader_.append(text_ + "}\n\n");
}

std::string Hook::let(std::string_view type, const std::string& text) {
  for (const Scope& scope : scopes_)
    if (const auto found = scope.by_text.find(text); found != scope.by_text.end())
      return found->second;
  const std::string name = fmt::format("v{}", next_name_++);
  line(fmt::format("{} {} = {};", type, name, text));
  return scopes_.back().by_text[text] = name;
}

std::string Hook::mutable_value(const Expr& initial) {
  const std::string start = value(initial);
  std::string name = fmt::format("total{}", next_name_++);
  line(fmt::format("{} {} = {};", shader_.type(initial->dtype), name, start));
  return name;
}

void Hook::watch_range(const Expr& element) {
  if (ir::fits_float16(shader_.graph(), element)) return;
  shader_.use_overflow();
  const std::string watched = value(element);
  // An early call computes with what has not been loaded yet.
  line(fmt::format("{}watch_range({});", holds_ ? "if (!early) " : "", watched));
}

std::string Hook::both(const std::string& a, const std::string& b) {
  return a.empty() ? b : let("bool", fmt::format("{} && {}", a, b));
}

std::string Hook::index(const Index& index) { return emit_index(index, ""); }

std::string Hook::emit_index(const Index& index, const std::string& guard) {
  if (index.is_constant()) return shader_.number(index.offset());
  std::vector<std::string> terms;
  for (const ir::Term& term : index.terms()) {
    std::vector<std::string> factors;
    for (const ir::AtomPtr& atom : term.factors) factors.push_back(emit_atom(atom, guard));
    if (term.coefficient != 1) factors.push_back(shader_.number(term.coefficient));
    terms.push_back(fmt::to_string(fmt::join(factors, " * ")));
  }
  // The constant comes last and apart, since that is all that lanes and taps differ in.
  const std::string sum = fmt::to_string(fmt::join(terms, " + "));
  std::string name = sum.find(' ') == std::string::npos ? sum : let("int", sum);
  if (index.offset() == 0) return name;
  return let("int", fmt::format("{} + {}", name, shader_.number(index.offset())));
}

std::string Hook::emit_atom(const ir::AtomPtr& atom, const std::string& guard) {
  const bool is_step = atom->kind == Atom::Kind::Var && atom->id == ir::kStepVar;
  if (!atom->varies || is_step) return shader_.uniform(Index(atom));
  if (atom->kind == Atom::Kind::Var) return variables_.at(atom->id);
  if (atom->data) {
    // An early call needs it at once, and the other has no use for it.
    const bool holds = std::exchange(holds_, false);
    const std::string data = emit(Expr(atom->data), guard);
    holds_ = holds;
    return let("int", fmt::format("max(min({}, {}), 0)", data, emit_index(atom->a - 1, guard)));
  }
  const bool natural = atom->a.range().lo >= 0;
  std::string_view function = atom->kind == Atom::Kind::Min ? "min" : "max";
  if (atom->kind == Atom::Kind::FloorDiv) function = natural ? "udiv" : "floor_div";
  if (atom->kind == Atom::Kind::Mod) function = natural ? "umod" : "floor_mod";
  const std::string a = emit_index(atom->a, guard);
  return let("int", fmt::format("{}({}, {})", function, a, emit_index(atom->b, guard)));
}

std::string Hook::literal(const Expr& constant) {
  const auto bits = static_cast<std::uint64_t>(constant->integer);
  const auto real_bits = std::bit_cast<std::uint64_t>(constant->real);
  shader_.type(constant->dtype);
  switch (constant->dtype) {
    case DType::Bool:
      return bits != 0 ? "true" : "false";
    case DType::Int32:
      return constant->integer < 0 ? fmt::format("int({:#x}u)", static_cast<std::uint32_t>(bits))
                                   : shader_.number(constant->integer);
    case DType::Int64:
      return fmt::format("i64_from_words({}u, {}u)", bits & 0xffffffffU, bits >> 32U);
    case DType::Float64:
      return fmt::format("packDouble2x32(uvec2({:#x}u, {:#x}u))", real_bits & 0xffffffffU,
                         real_bits >> 32U);
    default: {
      const auto real = static_cast<float>(constant->real);
      // Other whole numbers tend to be sizes, such as the divisor of a mean.
      constexpr float kSmall = 8;
      if (real > kSmall && real < 0x1p31F && real == std::floor(real) && shader_.passes_numbers())
        return fmt::format("float({})", shader_.number(static_cast<int64_t>(real)));
      if (!std::isnormal(real) && real != 0)
        return fmt::format("uintBitsToFloat({:#x}u)", std::bit_cast<std::uint32_t>(real));
      return std::signbit(real) ? fmt::format("({:#.9g})", real) : fmt::format("{:#.9g}", real);
    }
  }
}

std::string Hook::emit(const Expr& expr, const std::string& guard) {
  const std::uint64_t key = hash_mix(expr->hash, std::hash<std::string>{}(guard));
  for (const Scope& scope : scopes_)
    if (const auto found = scope.by_hash.find(key); found != scope.by_hash.end())
      return found->second;
  std::string name = emit_new(expr, guard);
  return scopes_.back().by_hash[key] = std::move(name);
}

std::string Hook::emit_new(const Expr& expr, const std::string& guard) {
  if (expr->op == Op::Guard) return emit_guard(expr, guard);
  if (expr->op == Op::Reduce) return emit_reduction(expr, guard);
  std::vector<std::string> args;
  for (const Expr& arg : expr->args) args.push_back(emit(arg, guard));
  switch (expr->op) {
    case Op::Constant:
      return literal(expr);
    case Op::FromIndex:
      return emit_index(expr->indices[0], guard);
    case Op::Negative: {
      const Index& index = expr->indices[0];
      const bool flipped = index.terms()[0].coefficient < 0;
      const std::string left = emit_index((index - index.offset()) * (flipped ? -1 : 1), guard);
      return let("bool", fmt::format("{} {} {}", left, flipped ? '>' : '<',
                                     shader_.number(flipped ? index.offset() : -index.offset())));
    }
    case Op::Load:
      return emit_load(expr, guard);
    case Op::Result:
      return named_.at(expr->integer - 1);
    case Op::Call:
      if (const auto zero = zero_factor(expr); zero) {
        return let("float", fmt::format("times_zero({}, floatBitsToUint({}))", args[1 - *zero],
                                        args[*zero]));
      }
      if (expr->function == &ir::fn::sub && expr->dtype == DType::Float32)
        return emit_difference(expr, args);
      return emit_call(*expr->function, expr->args[0]->dtype, args);
    case Op::Cast:
      return emit_cast(args[0], expr->args[0]->dtype, expr->target);
    case Op::Check:
      line(fmt::format("if ({0}) if ({1} < {2:#x}u) {1} = uint({3});", both(guard, "!" + args[0]),
                       shader_.status(), kOverflowBit, shader_.number(expr->integer + 1)));
      return args[0];
    default:
      return let(shader_.type(expr->dtype), fmt::format("{} ? {} : {}", args[0], args[1], args[2]));
  }
}

std::string Hook::emit_call(const ir::Function& function, DType dtype,
                            const std::vector<std::string>& args) {
  const std::string_view type = shader_.type(function.result_for(dtype));
  if (dtype == DType::Int64 && !shader_.caps().int64)
    return let(type, fmt::format("i64_{}({})", function.name, fmt::join(args, ", ")));
  fmt::dynamic_format_arg_store<fmt::format_context> store;
  for (const std::string& arg : args) store.push_back(arg);
  return let(type, fmt::vformat(function.form_for(dtype), store));
}

std::string Hook::settle(const Expr& expr, const std::string& text) {
  if (shader_.caps().precise_is_free || !is_computed(expr)) return text;
  return let("float", fmt::format("settled({})", text));
}

std::string Hook::emit_difference(const Expr& call, const std::vector<std::string>& args) {
  const auto& operands = call->args;
  const std::string text = emit_call(ir::fn::sub, DType::Float32,
                                     {settle(operands[0], args[0]), settle(operands[1], args[1])});
  // A compiler would join a constant with the next one.
  const bool constant = operands[0]->op == Op::Constant || operands[1]->op == Op::Constant;
  return constant ? settle(call, text) : text;
}

std::string Hook::emit_cast(const std::string& x, DType from, DType to) {
  const std::string_view type = shader_.type(to);
  std::string converted = x;
  if (from != compute_type(to)) {
    const char* prefix = from == DType::Int64 ? "i64_to_" : "";
    converted = compute_type(to) == DType::Int64 ? fmt::format("to_i64({})", x)
                                                 : fmt::format("{}{}({})", prefix, type, x);
    if (to == DType::Bool && is_float(from))
      converted = fmt::format("{0} != 0.0 || is_nan({0})", x);
  }
  if (to == compute_type(to)) return let(type, converted);
  return let(type, fmt::format("to_{}({})", to, converted));
}

std::string Hook::emit_guard(const Expr& expr, const std::string& guard) {
  const std::string condition = emit(expr->args[0], guard);
  const Expr& inside = expr->args[1];
  const Expr& outside = expr->args[2];
  // Nested guards with the same fallback are one guard.
  if (inside->op == Op::Guard && inside->args[2].same(outside) &&
      inside->args[0]->op == Op::Negative) {
    return emit(ir::guard(expr->args[0] & inside->args[0], inside->args[1], outside), guard);
  }
  std::string yes = emit(inside, both(guard, condition));
  // A load that is skipped gives zero by itself.
  if (inside->op == Op::Load && outside.is(0) && !std::signbit(outside->real)) return yes;
  const std::string no = outside->op == Op::Constant
                             ? literal(outside)
                             : emit(outside, both(guard, let("bool", "!" + condition)));
  return let(shader_.type(expr->dtype), fmt::format("{} ? {} : {}", condition, yes, no));
}

std::string Hook::emit_reduction(const Expr& reduction, const std::string& guard) {
  const Index& extent = ir::reduction_extent(reduction);
  const auto element = [&](const Index& position) {
    return emit(ir::bind(reduction->args[0], reduction->indices[0], position), guard);
  };
  // Windows within a window are unrolled only while that stays short.
  constexpr int64_t kMostUnrolled = 256;
  const auto multiplies = [&](const Expr& inner) {
    return ir::uses_var(inner, reduction->indices[0].as_atom()->id) &&
           ir::reduction_extent(inner).value() * extent.value() > kMostUnrolled;
  };
  if (ir::has_only_windows(reduction) && shader_.allowance().refusals < 3 &&
      std::ranges::none_of(ir::reductions_of(reduction->args[0]), multiplies)) {
    std::string total = element(0);
    for (int64_t i = 1; i < extent.value(); ++i)
      total = emit_call(*reduction->function, reduction->dtype, {total, element(i)});
    return total;
  }
  // Reductions within this one that do not depend on its variable are done once, before it.
  for (const Expr& inner : ir::independent_reductions(reduction))
    if (!inner.same(reduction)) emit(inner, guard);
  std::string total = mutable_value(reduction->args[1]);
  const std::string counter = fmt::format("k{}", next_name_++);
  open(fmt::format("{2}for (int {0} = 0; {0} < {1}; ++{0})", counter, emit_index(extent, guard),
                   shader_.loop_hint()));
  const std::string next = element(variable(counter, extent));
  line(fmt::format("{} = {};", total,
                   emit_call(*reduction->function, reduction->dtype, {total, next})));
  close();
  return total;
}

}  // namespace pumice::codegen
