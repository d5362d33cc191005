#include "tensors.h"

namespace pumice::testing {
namespace {

PUMICE_SUITE(Quantized);

/// The real values after quantization, as PyTorch defines it. `inner` elements share a scale.
Floats rounded(Floats values, const Quantization& q, std::size_t inner = 1) {
  const float lowest = q.dtype == DType::Int8 ? -128 : 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::size_t channel = i / inner % q.scales.size();
    const auto zero = static_cast<float>(q.zero_points[channel]);
    const float integer = std::nearbyint(values[i] * (1 / q.scales[channel])) + zero;
    values[i] = (std::clamp(integer, lowest, lowest + 255) - zero) * q.scales[channel];
  }
  return values;
}

Quantization unsigned_whole() { return {DType::UInt8, {0.013F}, {120}}; }
Quantization signed_by(int axis) { return {DType::Int8, {0.01F, 0.02F, 0.03F}, {0, -5, 9}, axis}; }

TEST_P(Quantized, RoundAndClampAsPyTorchDoes) {
  const Array array = random_array({2, 3, 5, 7});
  for (const Layout layout : all_layouts()) {
    const Tensor x(array, Device::open(), layout);
    for (const Quantization& q : {unsigned_whole(), signed_by(1)}) {
      const Tensor integers = quantize(x, q);
      EXPECT_EQ(integers.dtype(), q.dtype);
      EXPECT_EQ(integers.layout(), layout);
      EXPECT_EQ(*integers.to(Layout{}).quantization(), q);
      EXPECT_EQ(values_of(dequantize(integers)), rounded(values_of(array), q, 35));
    }
  }
  const Tensor ties =
      quantize(Tensor(floats({4}, {0.25, 0.75, -0.25, 900})), {DType::Int8, {0.5}, {1}});
  EXPECT_EQ(values_of<std::int8_t>(ties), (std::vector<std::int8_t>{1, 3, 1, 127}));
}

TEST_P(Quantized, MayBeInt32) {
  using Limits = std::numeric_limits<int>;
  const Tensor x(floats({5}, {0.25, 0.75, -70000.25, 1e12, -1e12}));
  const Tensor q = quantize(x, {DType::Int32, {0.5}, {-1000}});
  EXPECT_EQ(values_of<int>(q), (std::vector{-1000, -998, -141000, Limits::max(), Limits::min()}));
  EXPECT_EQ(values_of(q.slice(0, 0, 3) + 1), Floats({1, 2, -69999}));
  const Tensor bias(array_of<int>(DType::Int32, {2}, {100'000, -7}));
  EXPECT_EQ(values_of(dequantize(bias.with_quantization({{DType::Int32, {0.25, 2}, {0, 1}, 0}}))),
            Floats({25'000, -16}));
  EXPECT_EQ(values_of<int>(call("quantize_per_tensor", {x, 0.5, -1000, DType::Int32})[0]),
            values_of<int>(q));
}

TEST_P(Quantized, ArithmeticLinearAndConvolution) {
  // Sums of the inputs are whole thousandths, and none of those is halfway between two steps.
  constexpr float kStep = 0.1101F;
  const Quantization wide{DType::Int8, {kStep}, {-3}};
  for (const Layout layout : {Layout{}, kVolume}) {
    const auto random = [&](const Sizes& sizes, const Quantization& q) {
      return quantize(Tensor(random_array(sizes), Device::open(), layout), q);
    };
    const auto check = [&](std::string_view name, const std::vector<Tensor>& given) {
      Arguments real;
      for (const Tensor& tensor : given) real.emplace_back(dequantize(tensor));
      const Floats expected = values_of(call(name, real)[0]);
      const Arguments arguments(given.begin(), given.end());
      expect_near(values_of(call(name, arguments)[0]), expected);
      const Floats actual = values_of(dequantize(call(name, arguments, {.quantization = wide})[0]));
      const Floats nearest = rounded(expected, wide);
      // Sums in another order may fall on the other side of a half.
      int steps = 0;
      for (std::size_t i = 0; i < nearest.size(); ++i)
        steps += static_cast<int>(std::lround(std::abs(actual.at(i) - nearest[i]) / kStep));
      EXPECT_LE(steps, 1) << name;
    };
    const Tensor x = random({2, 3, 6, 5}, unsigned_whole());
    const Tensor bias(random_array({3}));
    for (const char* name : {"add", "sub", "mul"})
      check(name, {x, random({3, 1, 5}, signed_by(-3))});
    check("linear", {x, random({3, 5}, signed_by(0)), bias});
    check("conv2d", {x, random({3, 3, 2, 2}, signed_by(0)), bias});
  }
}

TEST_P(Quantized, KeepTheirParametersInPlace) {
  const Tensor integers(array_of<std::int8_t>(DType::Int8, {3}, {-4, 10, 120}));
  const Tensor real = integers.with_quantization(Quantization{DType::Int8, {0.5}, {2}});
  EXPECT_EQ(values_of(dequantize(real)), Floats({-3, 4, 59}));
  real += 5;
  EXPECT_EQ(values_of<std::int8_t>(integers), (std::vector<std::int8_t>{6, 20, 127}));
  EXPECT_EQ(real.with_quantization(std::nullopt).quantization(), nullptr);
}

TEST_P(Quantized, HaveAtensOperators) {
  const Tensor x(floats({2}, {1, -1}));
  const Tensor direct = call("quantize_per_tensor", {x, 0.25, 10, DType::UInt8})[0];
  EXPECT_EQ(values_of<std::uint8_t>(direct), (std::vector<std::uint8_t>{14, 6}));
  const Tensor scale(floats({1}, {0.5}));
  const Tensor zero(array_of<int>(DType::Int32, {1}, {3}));
  const Tensor by_tensors =
      call("aten::quantize_per_tensor.tensor_qparams", {x, scale, zero, DType::Int8})[0];
  EXPECT_EQ(values_of<std::int8_t>(by_tensors), (std::vector<std::int8_t>{5, 1}));
  EXPECT_EQ(values_of(call("dequantize.self", {by_tensors})[0]), Floats({1, -1}));
  const Tensor empty = call("_empty_affine_quantized",
                            {{2, 3}, named("dtype", DType::Int8), named("scale", 0.5)})[0];
  EXPECT_EQ(empty.sizes(), Sizes({2, 3}));
  EXPECT_EQ(*empty.quantization(), (Quantization{DType::Int8, {0.5}, {0}}));
}

TEST_P(Quantized, RefuseUnsoundParameters) {
  const Tensor x(random_array({4, 3}));
  expect_error([&] { quantize(x, {DType::Int8, {0}, {0}}); }, "cannot be a scale");
  expect_error([&] { quantize(x, {DType::UInt8, {1}, {-1}}); }, "zero point -1");
  expect_error([&] { quantize(x, {DType::Int16, {1}, {0}}); }, "not int16");
  expect_error([&] { quantize(x, {DType::Int8, {1, 2}, {0, 0}}); }, "no axis");
  expect_error([&] { quantize(x, signed_by(0)); }, "the scales");
  expect_error([&] { quantize(x, signed_by(2)); }, "no dimension 2");
  expect_error([&] { x.with_quantization(unsigned_whole()); }, "the tensor is float32");
  expect_error([&] { quantize(x, signed_by(1)).resize({3, 4}); }, "3 scales");
}

}  // namespace
}  // namespace pumice::testing
