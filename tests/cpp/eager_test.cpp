#include "tensors.h"

namespace pumice::testing {
namespace {

PUMICE_SUITE(Eager);

using Longs = std::vector<std::int64_t>;

Tensor matrix() { return Tensor(floats({2, 3}, {1, -2, 3, 6, 5, -4})); }

Tensor longs(const Longs& values) {
  return Tensor(array_of(DType::Int64, {std::ssize(values)}, values));
}

TEST_P(Eager, ComplexNumbersAndFloat8) {
  const Tensor x(floats({4}, {1, 2, 0, -1}));
  const Tensor spectrum = call("fft_rfft", {x})[0];
  EXPECT_EQ(spectrum.dtype(), DType::Complex64);
  const Tensor turned = call("mul", {spectrum, std::complex(0.0, 1.0)})[0];
  EXPECT_EQ(values_of<std::complex<float>>(turned),
            (std::vector<std::complex<float>>{{0, 2}, {3, 1}, {0, 0}}));
  expect_near(values_of(call("fft_irfft", {spectrum})[0]), {1, 2, 0, -1});
  EXPECT_EQ(values_of<std::uint8_t>(call("to", {x, DType::Float8E4M3FN})[0]),
            (std::vector<std::uint8_t>{0x38, 0x40, 0, 0xb8}));
}

TEST_P(Eager, OperatorsAndFunctions) {
  const Tensor x = matrix();
  expect_near(values_of(1 - x * x / 2 + -x), {-0.5, 1, -6.5, -23, -16.5, -3});
  expect_near(values_of(matmul(x, permute(x, {1, 0}))), {14, -16, -16, 77});
  expect_near(values_of(linear(x, x, Tensor(floats({2}, {1, 2})))), {15, -14, -15, 79});
  expect_near(values_of(sum(relu(x), {1})), {4, 11});
  expect_near(values_of(mean(abs(x))), {3.5});
  expect_near(values_of(clamp(x, {}, 2)), {1, -2, 2, 2, 2, -4});
  expect_near(values_of(where(call("gt", {x, 0})[0], x, 0.25)), {1, 0.25, 3, 6, 5, 0.25});
  expect_near(values_of(sum(softmax(x, -1), {1})), {1, 1});
  expect_near(values_of(mean(layer_norm(x) * layer_norm(x), {1})), {1, 1}, 1e-4);
  expect_near(values_of(max_pool2d(reshape(x, {1, 2, 3}), {2, 1})), {6, 5, 3});
  const Tensor ones(floats({1, 1, 2, 2}, {1, 1, 1, 1}));
  expect_near(values_of(conv2d(reshape(x, {1, 1, 2, 3}), ones)), {10, 2});
  EXPECT_EQ(values_of<std::int64_t>(argmax(x, 1)), Longs({2, 0}));
  EXPECT_EQ(cat({x, repeat(x, {2, 1})}).sizes(), Sizes({6, 3}));
  EXPECT_EQ(values_of<std::int8_t>(x.to(DType::Int8))[5], -4);
}

TEST_P(Eager, ArgumentsChooseTheOverload) {
  const Tensor x = matrix();
  EXPECT_EQ(values_of(call("max", {x})[0]), Floats{6});
  EXPECT_EQ(values_of<std::int64_t>(call("max", {x, 1}).at(1)), Longs({2, 0}));
  EXPECT_EQ(values_of(call("aten::max", {x, -x})[0]), Floats({1, 2, 3, 6, 5, 4}));
  EXPECT_EQ(call("std", {x, 1})[0].sizes(), Sizes{2});
  EXPECT_EQ(call("std", {x, false})[0].sizes(), Sizes{});
  EXPECT_EQ(call("sum", {x, {0}, named("keepdim", true)})[0].sizes(), Sizes({1, 3}));
  EXPECT_EQ(values_of<std::int64_t>(call("arange", {2, 9, 3})[0]), Longs({2, 5, 8}));
  EXPECT_EQ(values_of(call("div", {x, 2, named("rounding_mode", "floor")})[0])[2], 1);
  EXPECT_EQ(call("split", {x, 1, 1}).size(), 3);
  EXPECT_EQ(values_of(call("aten.add.Tensor", {x, x, named("alpha", 2)})[0])[0], 3);
}

TEST_P(Eager, FloatsMayChangeFromCallToCall) {
  const Tensor x = matrix();
  const Floats given = values_of(x);
  for (const float number : {0.1F, 7.25F, 2.0F, -0.3F}) {
    expect_near(values_of(x * number), mapped(given, [&](float v) { return v * number; }));
    expect_near(values_of(call("softplus", {x, number})[0]), mapped(given, [&](float v) {
                  return v * number > 20 ? v : std::log1p(std::exp(v * number)) / number;
                }));
  }
  const Tensor exact = call("full", {Sizes{1}, 16777217.0, named("dtype", DType::Int32)})[0];
  EXPECT_EQ(values_of<int>(exact)[0], 16777217);
}

TEST_P(Eager, InPlaceInEveryLayout) {
  for (const Layout layout : all_layouts()) {
    const Tensor x = matrix().to(layout);
    x += x;
    x *= 0.25;
    call("cumsum_", {x, 1});
    call("index_put_", {x, {longs({1}), longs({0})}, Tensor(floats({}, {9}))});
    EXPECT_EQ(values_of(x), Floats({0.5, -0.5, 1, 9, 5.5, 3.5}));
    call("neg", {matrix(), named("out", x)})[0] -= 1;
    EXPECT_EQ(values_of(x), Floats({-2, 1, -4, -7, -6, 3}));
  }
}

TEST_P(Eager, AViewIsACopy) {
  const Tensor x = matrix();
  reshape(x, {2, 3}) += 1;
  EXPECT_EQ(values_of(x), values_of(matrix()));
  expect_error([&] { call("t_", {x}); }, "leave out the last _");
}

TEST_P(Eager, ResultsTakeTheLayoutOfTheFirstTensorWhereItFits) {
  const Tensor x = matrix().to(kVolume);
  EXPECT_EQ((x + matrix()).layout(), kVolume);
  EXPECT_EQ(call("relu", {x}, {.layout = kImage})[0].layout(), kImage);
  EXPECT_EQ(repeat(x, {1, 30000}).layout(), Layout{});
  expect_error([&] { call("repeat", {x, {1, 30000}}, {.layout = kVolume}); }, "texels");
}

TEST_P(Eager, TakesMoreTensorsThanAKernelHasBindings) {
  for (const Layout layout : {Layout{}, kImage}) {
    const Floats all = random_floats(70);
    std::vector<Tensor> parts;
    for (const float value : all) parts.emplace_back(floats({1}, {value}), Device::open(), layout);
    EXPECT_EQ(values_of(cat(parts)), all);
  }
}

TEST_P(Eager, SizesMayDependOnData) {
  for (const Layout layout : {Layout{}, kImage}) {
    const Tensor x = matrix().to(layout);
    const Tensor mask = call("gt", {x, 2.2})[0];
    EXPECT_EQ(values_of(call("masked_select", {x, mask})[0]), Floats({3, 6, 5}));
    const Tensor found = call("nonzero", {mask}, {.layout = kVolume})[0];
    EXPECT_EQ(found.layout(), kVolume);
    EXPECT_EQ(values_of<std::int64_t>(found), Longs({0, 2, 1, 0, 1, 1}));
    call("index_put_", {x, {mask}, Tensor(floats({3}, {7, 8, 9}))});
    EXPECT_EQ(values_of(x), Floats({1, -2, 7, 8, 9, -4}));
  }
}

TEST_P(Eager, RandomNumbersDifferFromCallToCall) {
  const Floats first = values_of(call("rand", {Sizes{4096}})[0]);
  const Floats second = values_of(call("rand", {Sizes{4096}})[0]);
  EXPECT_NE(first, second);
  EXPECT_NEAR(std::reduce(second.begin(), second.end()) / 4096, 0.5, 0.03);
}

TEST_P(Eager, ABadIndexFailsWhatFollowsFromIt) {
  const Tensor x = matrix();
  const Tensor bad = relu(call("index_select", {x, 0, longs({2})})[0]);
  const Tensor good = call("index_select", {x, 0, longs({1})})[0];
  EXPECT_EQ(values_of(good), Floats({6, 5, -4}));
  expect_error([&] { bad.read(); }, "out of range");
  bad.write(floats({1, 3}, {1, 2, 3}));
  EXPECT_EQ(values_of(bad), Floats({1, 2, 3}));

  call("index_select", {x, 0, longs({-9})});
  expect_error([] { synchronize(); }, "out of range");
}

TEST_P(Eager, BadCallsNameTheirCause) {
  const Tensor x = matrix();
  expect_error([&] { call("frobnicate", {x}); }, "no operator frobnicate");
  expect_error([&] { matmul(x, x); }, "aten.matmul.default");
  expect_error([&] { call("relu", {x, 1}); }, "2 arguments, but it takes 1");
  expect_error([&] { call("softmax", {x}); }, "dim is missing");
  expect_error([&] { call("relu", {"x"}); }, "must be a tensor");
  expect_error([&] { call("add", {named("self", x), x}); }, "without a name");
  expect_error([&] { call("add", {x, x, named("other", x)}); }, "given twice");
  expect_error([&] { x + Graph().input("y", DType::Float32, {1}); }, "Graph::call");
  expect_error([&] { reshape(x, {1, 1, 1, 1, 1, 1, 1, 2, 3}); }, "9 dimensions");
}

}  // namespace
}  // namespace pumice::testing
