// The table of quantization formats.
#include <algorithm>

#include "ir/quantization.h"

namespace pumice::ir {
namespace {

using enum Coding::Table;

constexpr Function level(std::string_view name, std::string_view glsl) {
  return {name, Function::Class::Bits, "", glsl};
}

// clang-format off
constexpr Coding k2Bits{level("level2", "quantized_at({0}, {2}, 2)"), 2};
constexpr Coding k3Bits{level("level3", "quantized_at({0}, {2}, 2) + 4.0 * quantized_at({1}, {2}, 1)"), 2, 1};
constexpr Coding k4Bits{level("level4", "quantized_at({0}, {2}, 4)"), 4};
constexpr Coding k5Bits{level("level5", "quantized_at({0}, {2}, 4) + 16.0 * quantized_at({1}, {2}, 1)"), 4, 1};
constexpr Coding k6Bits{level("level6", "quantized_at({0}, {2}, 4) + 16.0 * quantized_at({1}, {2}, 2)"), 4, 2};
constexpr Coding k8Bits{level("level8", "quantized_at({0}, {2}, 8)"), 8};
constexpr Coding kNonLinear{level("nonlinear_level", "levels_nonlinear({0}, {2})"), 4, 0, NonLinear};
constexpr Coding kFloat4{level("float4_level", "levels_float4({0}, {2})"), 4, 0, Float4};
// clang-format on
constexpr std::array kCodings{&k2Bits, &k3Bits, &k4Bits,     &k5Bits,
                              &k6Bits, &k8Bits, &kNonLinear, &kFloat4};

constexpr Function kLowHalf = level("low_half", "unpackHalf2x16(uint({0})).x");
constexpr Function kHighHalf = level("high_half", "unpackHalf2x16(uint({0})).y");

// An int4 scale has the upper four bits of a float32's significand, and exponents from -40 to 23.
constexpr int kScaleUnit = 1 << 19;
constexpr int kLeastScale = (127 - 40) << 4;

Expr low_half(const Expr& word) { return call(kLowHalf, {word}); }
Expr high_half(const Expr& word) { return call(kHighHalf, {word}); }
Expr as_float(const Expr& integer) { return cast(integer, DType::Float32); }

/// Bits of the i-th byte, where the parameters have two bytes each.
Expr in_byte(const BlockPart& p, const Index& i, const Index& first, int bits) {
  return bits_of(p(i / 2), i % 2 * 8 + first, bits);
}

/// level * scale + least. Kernels that add in float16 lose less around the middle level.
template <int Middle>
Scaling from_least(const Expr& scale, const Expr& least) {
  return {scale, real(Middle), scale * Middle + least};
}

// The scalings.

template <int ZeroPoint>
Scaling symmetric(const BlockPart& p, const Index& /*i*/) {
  return {p(0), real(ZeroPoint)};
}

Scaling affine(const BlockPart& p, const Index& /*i*/) { return {p(0), p(1)}; }

Scaling packed_affine(const BlockPart& p, const Index& /*i*/) {
  return {int4::scale(p(0)), int4::zero_point(p(0))};
}

template <int ZeroPoint>
Scaling by_half(const BlockPart& p, const Index& /*i*/) {
  return {low_half(p(0)), real(ZeroPoint)};
}

template <int Middle>
Scaling by_halves(const BlockPart& p, const Index& /*i*/) {
  return from_least<Middle>(low_half(p(0)), high_half(p(0)));
}

/// The least exponent would stand for a float32 that is not normal, and gives zero.
Scaling by_exponent(const BlockPart& p, const Index& /*i*/) {
  return {call(fn::from_bits, {p(0) * (1 << 23)}), real(0)};
}

Scaling q2_k_scaling(const BlockPart& p, const Index& i) {
  return from_least<2>(low_half(p(8)) * as_float(in_byte(p, i / 16, 0, 4)),
                       -low_half(p(9)) * as_float(in_byte(p, i / 16, 4, 4)));
}

Scaling q3_k_scaling(const BlockPart& p, const Index& i) {
  const Index run = i / 16;
  const Expr factor =
      in_byte(p, run % 8, run / 8 * 4, 4) + in_byte(p, 8 + run % 4, run / 4 * 2, 2) * 16;
  return {low_half(p(6)) * as_float(factor - 32), real(4)};
}

/// Each 32 weights have a factor of 6 bits for either half. The last four pairs of those are cut
/// up.
template <int Middle>
Scaling q4_k_scaling(const BlockPart& p, const Index& i) {
  const Index byte = i / 32 % 4 * 8;
  const auto factor = [&](int which) {
    const Expr whole = p(1 + which);
    const Expr joined = bits_of(p(3), 4 * which, 28) & 0x0f0f0f0f;
    const Expr cut = joined | (bits_of(whole, 2, 30) & 0x30303030);
    return as_float(bits_of(where(less(i, 128), whole, cut), byte, 6));
  };
  return from_least<Middle>(low_half(p(0)) * factor(0), -high_half(p(0)) * factor(1));
}

Scaling q6_k_scaling(const BlockPart& p, const Index& i) {
  return {low_half(p(8)) * as_float(cast(in_byte(p, i / 16, 0, 8), DType::Int8)), real(32)};
}

Scaling iq4_xs_scaling(const BlockPart& p, const Index& i) {
  const Expr factor = bits_of(p(1), i / 32 * 4, 4) + bits_of(p(0), 16 + i / 32 * 2, 2) * 16;
  return {low_half(p(0)) * as_float(factor - 32), real(0)};
}

// The values in a file's block.

/// From `Start` on, each `Width` bytes have that many values in their lowest `Bits` bits, the next
/// values in the bits above those, and so on.
template <int Start, int Width, int Bits>
Expr layered(const BlockPart& byte, const Index& i) {
  constexpr int kLayers = 8 / Bits;
  return bits_of(byte(Start + i / (Width * kLayers) * Width + i % Width),
                 i / Width % kLayers * Bits, Bits);
}

template <auto Low, int LowBits, auto High>
Expr joined(const BlockPart& byte, const Index& i) {
  return Low(byte, i) + High(byte, i) * (1 << LowBits);
}

Expr signed_byte(const BlockPart& byte, const Index& i) { return byte(2 + i) ^ 128; }

constexpr int kWholeRow = QuantFormat::kWholeRow;
constexpr int kAnyBlock = QuantFormat::kAnyBlock;
using enum DType;

// clang-format off
constexpr auto kFormats = std::to_array<QuantFormat>({
    // name, coding, block, parameters, scaling; in a file: bytes, those of the parameters, value
    // What the option `weights` makes.
    {"int8",       &k8Bits,     kWholeRow, Float32, 1,  symmetric<128>},
    {"int4",       &k4Bits,     32,        Int16,   1,  packed_affine},
    // Weights that torchao has quantized, with the model's own scales and zero points.
    {"symmetric8", &k8Bits,     kAnyBlock, Float32, 1,  symmetric<128>},
    {"symmetric4", &k4Bits,     kAnyBlock, Float32, 1,  symmetric<8>},
    {"affine8",    &k8Bits,     kAnyBlock, Float32, 2,  affine},
    {"affine4",    &k4Bits,     kAnyBlock, Float32, 2,  affine},
    // GGUF's.
    {"Q8_0",       &k8Bits,     32,        Int16,   1,  by_half<128>,     {34,  {{{0, 2}}}, signed_byte}},
    {"Q4_0",       &k4Bits,     32,        Int16,   1,  by_half<8>,       {18,  {{{0, 2}}}, layered<2, 16, 4>}},
    {"Q4_1",       &k4Bits,     32,        Int32,   1,  by_halves<8>,     {20,  {{{0, 4}}}, layered<4, 16, 4>}},
    {"Q5_0",       &k5Bits,     32,        Int16,   1,  by_half<16>,      {22,  {{{0, 2}}}, joined<layered<6, 16, 4>, 4, layered<2, 1, 1>>}},
    {"Q5_1",       &k5Bits,     32,        Int32,   1,  by_halves<16>,    {24,  {{{0, 4}}}, joined<layered<8, 16, 4>, 4, layered<4, 1, 1>>}},
    {"Q2_K",       &k2Bits,     256,       Int16,   10, q2_k_scaling,     {84,  {{{0, 16}, {80, 4}}}, layered<16, 32, 2>}},
    {"Q3_K",       &k3Bits,     256,       Int16,   7,  q3_k_scaling,     {110, {{{96, 14}}}, joined<layered<32, 32, 2>, 2, layered<0, 32, 1>>}},
    {"Q4_K",       &k4Bits,     256,       Int32,   4,  q4_k_scaling<8>,  {144, {{{0, 16}}}, layered<16, 32, 4>}},
    {"Q5_K",       &k5Bits,     256,       Int32,   4,  q4_k_scaling<16>, {176, {{{0, 16}}}, joined<layered<48, 32, 4>, 4, layered<16, 32, 1>>}},
    {"Q6_K",       &k6Bits,     256,       Int16,   9,  q6_k_scaling,     {210, {{{192, 18}}}, joined<layered<0, 64, 4>, 4, layered<128, 32, 2>>}},
    {"IQ4_NL",     &kNonLinear, 32,        Int16,   1,  by_half<0>,       {18,  {{{0, 2}}}, layered<2, 16, 4>}},
    {"IQ4_XS",     &kNonLinear, 256,       Int32,   2,  iq4_xs_scaling,   {136, {{{0, 8}}}, layered<8, 16, 4>}},
    {"MXFP4",      &kFloat4,    32,        UInt8,   1,  by_exponent,      {17,  {{{0, 1}}}, layered<1, 16, 4>}},
    // The same in safetensors.
    {"MXFP4_APART", &kFloat4,   32,        UInt8,   1,  by_exponent,      {17,  {{{0, 1}}}, layered<1, 1, 4>, true}},
});
// clang-format on

}  // namespace

const QuantFormat& quant_format(std::string_view name) {
  const auto found = std::ranges::find(kFormats, name, &QuantFormat::name);
  if (found == kFormats.end()) fail("there is no quantization format {:?}", name);
  return *found;
}

std::span<const Coding* const> codings() { return kCodings; }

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

}  // namespace pumice::ir
