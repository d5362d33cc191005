#include "ir/quantization.h"

#include <algorithm>
#include <array>

namespace pumice::ir {
namespace {

constexpr Function kNibble{"nibble", Function::Class::Bits, "", "quantized_at({0}, {1}, 4)"};
constexpr Function kByte{"byte", Function::Class::Bits, "", "quantized_at({0}, {1}, 8)"};

// An int4 scale has the upper four bits of a float32's significand, and exponents from -40 to 23.
constexpr int kScaleUnit = 1 << 19;
constexpr int kLeastScale = (127 - 40) << 4;

using Parameters = std::span<const Expr>;

template <int ZeroPoint>
Expr symmetric(const Expr& quantized, Parameters p) {
  return (quantized - ZeroPoint) * p[0];
}

Expr affine(const Expr& quantized, Parameters p) { return (quantized - p[1]) * p[0]; }

Expr packed_affine(const Expr& quantized, Parameters p) {
  return (quantized - int4::zero_point(p[0])) * int4::scale(p[0]);
}

// clang-format off
constexpr std::array<QuantFormat, 6> kFormats{{
    // name       bits  block                   parameters         decode
    // What the option `weights` makes.
    {"int8",       8,   QuantFormat::kWholeRow, DType::Float32, 1, symmetric<128>},
    {"int4",       4,   32,                     DType::Int16,   1, packed_affine},
    // Weights that torchao has quantized, with the model's own scales and zero points.
    {"symmetric8", 8,   QuantFormat::kAnyBlock, DType::Float32, 1, symmetric<128>},
    {"symmetric4", 4,   QuantFormat::kAnyBlock, DType::Float32, 1, symmetric<8>},
    {"affine8",    8,   QuantFormat::kAnyBlock, DType::Float32, 2, affine},
    {"affine4",    4,   QuantFormat::kAnyBlock, DType::Float32, 2, affine},
}};
// clang-format on

}  // namespace

const QuantFormat& quant_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &QuantFormat::name);
  if (found == kFormats.end()) fail("there is no quantization format {}", name);
  return *found;
}

Expr int4::scale(const Expr& parameter) {
  return call(fn::from_bits, {((parameter & ((1 << kScaleBits) - 1)) + kLeastScale) * kScaleUnit});
}

Expr int4::zero_point(const Expr& parameter) {
  return cast(parameter & ((kZeroPoints - 1) << kScaleBits), DType::Float32) *
         (0.25 / (1 << kScaleBits));
}

Expr int4::scale_bits(const Expr& real) {
  return call(fn::to_bits, {real}) / kScaleUnit - kLeastScale;
}

Index QuantizedMatrix::block_of(const Index& column) const {
  if (format->block == QuantFormat::kWholeRow) return 0;
  return column / (format->block == QuantFormat::kAnyBlock ? own_block : format->block);
}

Shape QuantizedMatrix::parameter_sizes() const {
  return {rows, (block_of(columns - 1) + 1) * format->parameters};
}

int64_t QuantizedMatrix::word_bytes() const {
  return checked_mul(product(word_sizes()).value(), 4);
}

int64_t QuantizedMatrix::parameter_bytes() const {
  return checked_mul(product(parameter_sizes()).value(),
                     static_cast<int64_t>(item_size(format->parameter_dtype)));
}

Coords QuantizedMatrix::coords_of(const Index& flat) const {
  return transposed ? Coords{flat % rows, flat / rows} : Coords{flat / columns, flat % columns};
}

std::vector<Expr> QuantizedMatrix::parameters_at(ValueId parameters, const Coords& at) const {
  std::vector<Expr> loads;
  for (int i = 0; i < format->parameters; ++i) {
    loads.push_back(load(parameters, format->parameter_dtype,
                         {at[0], block_of(at[1]) * format->parameters + i}));
  }
  return loads;
}

Expr QuantizedMatrix::decode(ValueId words, ValueId parameters, const Coords& at) const {
  const Expr word = load(words, DType::Int32, {at[0], at[1] / format->per_word()});
  return format->decode(
      call(format->bits == 4 ? kNibble : kByte, {word, from_index(at[1] % format->per_word())}),
      parameters_at(parameters, at));
}

Expr QuantizedMatrix::packed_word(const std::function<Expr(const Coords&)>& quantized) const {
  const Coords at = axes_of(word_sizes());
  Expr word = integer_constant(0, DType::Int32);
  for (int i = 0; i < format->per_word(); ++i)
    word = word + quantized({at[0], at[1] * format->per_word() + i}) * (1 << format->shift_of(i));
  return word;
}

int quantized_bits(const Expr& expr) {
  int bits = 0;
  for_each_node(expr, [&](const Expr& node) {
    if (node->function == &kNibble) bits = 4;
    if (node->function == &kByte) bits = 8;
  });
  return bits;
}

std::optional<QuantizedRun> as_quantized_run(std::span<const Expr> elements) {
  QuantizedRun run{.bits = quantized_bits(elements[0])};
  if (run.bits == 0) return {};
  const int per_word = 32 / run.bits;
  for (int i = 0; i < count(elements); ++i) {
    const Expr& element = elements[i];
    if (element->function != &fn::mul || element->args[0]->function != &fn::sub) return {};
    const Expr& value = run.values.emplace_back(element->args[0]->args[0]);
    if (value->function != (run.bits == 4 ? &kNibble : &kByte) || !value->args[1].is(i % per_word))
      return {};
    if (i % per_word == 0) run.words.push_back(value->args[0]);
    if (i == 0) run.zero_point = element->args[0]->args[1];
    if (i == 0) run.scale = element->args[1];
    if (!value->args[0].same(run.words.back()) ||
        !element.same((value - run.zero_point) * run.scale))
      return {};
  }
  return run;
}

}  // namespace pumice::ir
