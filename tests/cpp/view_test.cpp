// Views that alias, and programs that write into the caller's tensors.
#include "tensors.h"

namespace pumice::testing {
namespace {

PUMICE_SUITE(Views);

Floats counting(int size) {
  Floats values(size);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

TEST_P(Views, HaveTheElementsThatPyTorchsHave) {
  for (const Layout layout : {Layout{}, Layout{.packing = Packing::Channels}, kVolume}) {
    const Tensor x(floats({2, 3, 4}, counting(24)), Device::open(), layout);
    EXPECT_EQ(values_of(x.slice(-1, 1, 100, 2).select(0, -1)), Floats({13, 15, 17, 19, 21, 23}));
    EXPECT_EQ(values_of(x.region({1, 1, 2}, {1, 2, 2})), Floats({18, 19, 22, 23}));
    EXPECT_EQ(values_of(x.permuted({2, 0, 1}).select(0, 1) * 2), Floats({2, 10, 18, 26, 34, 42}));
    EXPECT_EQ(values_of(x.view({-1, 6}).transposed(0, 1).select(0, 5)), Floats({5, 11, 17, 23}));
    EXPECT_EQ(x.slice(1, 2, 1).read().sizes(), Sizes({2, 0, 4}));
    EXPECT_EQ(x.transposed(0, 2).strides(), Sizes({1, 4, 12}));
    EXPECT_TRUE(x.view({24}).is_view() && !x.is_view());
  }
}

TEST_P(Views, ChangeOnlyTheirOwnElementsOfTheBase) {
  std::mt19937 generator(3);
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(generator() % limit);
  };
  const Sizes whole{3, 5, 7};
  for (const DType dtype : {DType::Float32, DType::UInt8}) {
    for (const Layout layout : {Layout{}, kImage}) {
      Floats expected = counting(105);
      const Tensor x = Tensor(floats(whole, expected)).to(dtype).to(layout);
      for (int round = 0; round < 3; ++round) {
        // The last box is a row, which has no gaps.
        Sizes first{below(3), below(5), round == 2 ? 0 : below(7)};
        Sizes sizes{1, 1, 7};
        for (int axis = 0; axis < 3 && round < 2; ++axis)
          sizes[axis] = 1 + below(whole[axis] - first[axis]);
        const Floats patch =
            mapped(counting(static_cast<int>(numel(sizes))), [](float v) { return 250 - v; });
        const Tensor box = x.region(first, sizes);
        const Tensor source(floats(sizes, patch));
        round == 0 ? box.copy_from(source) : box.write(source.to(dtype).read());
        box += 1;
        for (std::int64_t i = 0; i < std::ssize(patch); ++i) {
          const Sizes at{i / sizes[2] / sizes[1], i / sizes[2] % sizes[1], i % sizes[2]};
          expected[((first[0] + at[0]) * 5 + first[1] + at[1]) * 7 + first[2] + at[2]] =
              patch[i] + 1;
        }
        ASSERT_EQ(values_of(x.to(DType::Float32)), expected) << dtype_name(dtype) << round;
      }
    }
  }
}

TEST_P(Views, SeeLaterWritesOutliveTheirBaseAndMayOverlap) {
  std::optional<Tensor> x(floats({6}, counting(6)));
  const Tensor front = x->slice(0, 0, 5);
  const Tensor back = x->slice(0, 1, 6);
  *x *= 10;
  x.reset();
  Device::open().trim();
  back.copy_from(front);
  EXPECT_EQ(values_of(back), Floats({0, 10, 20, 30, 40}));
  EXPECT_EQ(values_of(front), Floats({0, 0, 10, 20, 30}));
}

TEST_P(Views, KeepTheScalesOfTheirChannels) {
  const Tensor integers(array_of<std::int8_t>(DType::Int8, {2, 3}, {1, 2, 3, 4, 5, 6}));
  const Tensor q = integers.with_quantization({{DType::Int8, {1, 10, 100}, {0, 0, 1}, 1}});
  EXPECT_EQ(values_of(dequantize(q.transposed(0, 1).slice(0, 1, 3))), Floats({20, 50, 200, 500}));
  EXPECT_EQ(values_of(dequantize(q.select(1, 1))), Floats({20, 50}));
}

TEST_P(Views, GoToKernels) {
  const Kernel add(
      "void main() { int i = int(gl_GlobalInvocationID.x); y_store_flat(i, y_load_flat(i) + "
      "x_load_flat(i)); }",
      {{"x"}, {"y", Kernel::Use::ReadWrite}});
  const Tensor x(floats({2, 3}, counting(6)));
  add.run({x.select(1, 2), x.select(1, 0)}, {.threads = {2}});
  add.run({x.select(0, 1), x.select(0, 0)}, {.threads = {3}});
  EXPECT_EQ(values_of(x), Floats({10, 5, 7, 8, 4, 5}));
}

TEST_P(Views, RefuseWhatDoesNotFit) {
  const Tensor x(random_array({2, 3}));
  constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();
  expect_error([&] { x.view({4, -1}); }, "no view");
  expect_error([&] { x.view({-1, -1}); }, "no view");
  expect_error([&] { x.transposed(0, 1).view({6}); }, "reshape() makes a copy");
  expect_error([&] { x.region({1, 0}, {kHuge, 1}); }, "does not lie within");
  expect_error([&] { x.select(1, 3); }, "out of range");
  expect_error([&] { x.slice(0, 0, 1, 0); }, "must be positive");
  expect_error([&] { x.permuted({0, 0}); }, "no order");
  expect_error([&] { x.view({6}).resize({5}); }, "a view has the sizes");
  EXPECT_EQ(x.slice(1, -kHuge - 1, kHuge, kHuge).sizes(), Sizes({2, 1}));
}

TEST_P(Views, TakeTheOutputsOfAProgram) {
  const Graph graph;
  const Value in = graph.input("x", DType::Float32, {graph.dimension(1, 8), 3});
  graph.output(graph.call("flip", {in, Sizes{0, 1}})[0]);
  graph.output(in * 2);
  const Program program = graph.compile();
  const Tensor x(floats({2, 3}, counting(6)));
  const Tensor sheet(floats({3, 5}, Floats(15, -1)));
  const Tensor picture = Tensor::empty(DType::Float32, {2, 3}, kImage);

  program.run({x}, {sheet.region({1, 1}, {2, 3}), picture});
  EXPECT_EQ(values_of(sheet), Floats({-1, -1, -1, -1, -1, -1, 5, 4, 3, -1, -1, 2, 1, 0, -1}));
  EXPECT_EQ(values_of(picture), Floats({0, 2, 4, 6, 8, 10}));
  const Tensor row = sheet.view({15});
  program.run({x}, {x, row.slice(0, 1, 7).view({2, 3})});
  EXPECT_EQ(values_of(x), Floats({5, 4, 3, 2, 1, 0}));
  EXPECT_EQ(values_of(row.slice(0, 0, 8)), Floats({-1, 0, 2, 4, 6, 8, 10, 4}));

  expect_error([&] { program.run({x}, {picture}); }, "2 outputs");
  expect_error([&] { program.run({x}, {picture, sheet}); }, "[2, 3]");
  expect_error([&] { program.run({x}, {picture, x.to(DType::Int32)}); }, "int32");
  EXPECT_EQ(values_of(picture), Floats({0, 2, 4, 6, 8, 10}));
}

}  // namespace
}  // namespace pumice::testing
