#include "ir/coding.h"

namespace pumice::ir {
namespace {

constexpr Function kNibble{"nibble", Function::Class::Bits, "", "code_at({0}, {1}, 4)"};
constexpr Function kByte{"byte", Function::Class::Bits, "", "code_at({0}, {1}, 8)"};

// A step has the upper four bits of a float32's significand, and exponents from -40 to 23.
constexpr int kStepUnit = 1 << 19;
constexpr int kLeastStep = (127 - 40) << 4;

}  // namespace

Shape Coding::scale_sizes() const {
  if (given_group != 0) return {rows, depth / given_group * (zero_points ? 2 : 1)};
  return {rows, bits == 4 ? ceil_div(depth, kGroup) : 1};
}

int64_t Coding::code_bytes() const { return checked_mul(product(code_sizes()).value(), 4); }

int64_t Coding::scale_bytes() const {
  return checked_mul(product(scale_sizes()).value(),
                     static_cast<int64_t>(item_size(scale_dtype())));
}

Coords Coding::coords_of(const Index& flat) const {
  return transposed ? Coords{flat % rows, flat / rows} : Coords{flat / depth, flat % depth};
}

Expr Coding::step(const Expr& scale) const {
  if (bits == 8) return scale;
  return call(fn::from_bits, {((scale & ((1 << kStepBits) - 1)) + kLeastStep) * kStepUnit});
}

Expr Coding::zero(const Expr& scale) const {
  if (bits == 8) return constant(128, DType::Float32);
  return cast(scale & ((kZeroPoints - 1) << kStepBits), DType::Float32) * (0.25 / (1 << kStepBits));
}

Expr Coding::step_bits(const Expr& real) {
  return call(fn::to_bits, {real}) / kStepUnit - kLeastStep;
}

Expr Coding::scale_at(ValueId scales, const Coords& at) const {
  return load(scales, scale_dtype(), {at[0], bits == 4 ? at[1] / kGroup : 0});
}

Expr Coding::decode(ValueId codes, ValueId scales, const Coords& at) const {
  const Expr word = load(codes, DType::Int32, {at[0], at[1] / per_word()});
  const Expr code = call(bits == 4 ? kNibble : kByte, {word, from_index(at[1] % per_word())});
  if (given_group != 0) {
    const Index first = at[1] / given_group * (zero_points ? 2 : 1);
    const auto given = [&](int i) { return load(scales, DType::Float32, {at[0], first + i}); };
    return (code - (zero_points ? given(1) : constant(1 << (bits - 1), DType::Float32))) * given(0);
  }
  const Expr scale = scale_at(scales, at);
  return (code - zero(scale)) * step(scale);
}

int coded_bits(const Expr& expr) {
  int bits = 0;
  for_each_node(expr, [&](const Expr& node) {
    if (node->function == &kNibble) bits = 4;
    if (node->function == &kByte) bits = 8;
  });
  return bits;
}

std::optional<CodedRun> as_coded_run(std::span<const Expr> elements) {
  CodedRun run{.bits = coded_bits(elements[0])};
  if (run.bits == 0) return {};
  const int per_word = 32 / run.bits;
  for (int i = 0; i < count(elements); ++i) {
    const Expr& element = elements[i];
    if (element->function != &fn::mul || element->args[0]->function != &fn::sub) return {};
    const Expr& code = run.codes.emplace_back(element->args[0]->args[0]);
    if (code->function != (run.bits == 4 ? &kNibble : &kByte) || !code->args[1].is(i % per_word))
      return {};
    if (i % per_word == 0) run.words.push_back(code->args[0]);
    if (i == 0) run.zero = element->args[0]->args[1];
    if (i == 0) run.step = element->args[1];
    if (!code->args[0].same(run.words.back()) || !element.same((code - run.zero) * run.step))
      return {};
  }
  return run;
}

}  // namespace pumice::ir
