#include "tensors.h"

namespace pumice::testing {
namespace {

PUMICE_SUITE(Graphs);

TEST_P(Graphs, ServeEverySizeInRangeAsEagerOperatorsDo) {
  const Tensor weight(random_array({6, 3, 3, 3}));
  const Tensor head(random_array({5, 6}));
  const auto model = [&](const auto& x) {
    return softmax(linear(mean(relu(conv2d(x, weight, {}, {.padding = {1}})), {2, 3}), head), 1);
  };
  const Graph graph;
  const Size batch = graph.dimension(1, 8);
  const Value x = graph.input("image", DType::Float32, {batch, 3, 9, 7});
  graph.output(model(x));
  graph.output(reshape(x, {batch * 3, -1}));
  for (const Storage storage : {Storage::Buffer, Storage::Texture}) {
    const Program program = graph.compile({.storage = storage});
    EXPECT_EQ(program.inputs()[0].shape, "[s0, 3, 9, 7]");
    for (const std::int64_t size : {3, 1, 8}) {
      const Tensor input(random_array({size, 3, 9, 7}), Device::open(), kImage);
      const std::vector<Tensor> outputs = program.run({input});
      expect_near(values_of(outputs[0]), values_of(model(input)), 2e-5);
      EXPECT_EQ(outputs[1].sizes(), Sizes({size * 3, 63}));
    }
    expect_error([&] { program.run({random_array({9, 3, 9, 7})}); }, "from 1 to 8");
  }
}

TEST_P(Graphs, ATensorTooLargeForATextureGoesToABuffer) {
  const Graph graph;
  const Value x = graph.input("x", DType::Float32, {2, 300000});
  const Value twice = x + x;
  graph.output(twice - mean(twice, {0}) * call("flip", {Tensor(floats({2, 1}, {0, 0})), {0}})[0]);
  const Array input = random_array({2, 300000});
  expect_near(values_of(graph.compile({.storage = Storage::Texture}).run({input})[0]),
              mapped(values_of(input), [](float v) { return v * 2; }));
}

TEST_P(Graphs, WriteToInputsAndKeepState) {
  const Graph graph;
  const Value x = graph.input("x", DType::Float32, {2, 2});
  const Value total = graph.constant(floats({2}, {100, 200}));
  graph.call("select", {x, 0, 1})[0] *= 2;
  total += sum(x, {0});
  graph.output(total);
  const Program program = graph.compile();
  const Tensor input(floats({2, 2}, {1, 2, 3, 4}), Device::open(), kVolume);
  EXPECT_EQ(values_of(program.run({input})[0]), Floats({107, 210}));
  EXPECT_EQ(values_of(program.run({input})[0]), Floats({120, 228}));
  EXPECT_EQ(values_of(input), Floats({1, 2, 12, 16}));
  EXPECT_EQ(values_of(graph.compile().run({floats({2, 2}, {1, 1, 1, 1})})[0]), Floats({103, 203}));
}

TEST_P(Graphs, MayHaveSizesThatDependOnData) {
  const Graph graph;
  const Value x = graph.input("x", DType::Float32, {graph.dimension(0, 10)});
  graph.output(graph.call("masked_select", {x, graph.call("gt", {x, 0})[0]})[0] * 2);
  EXPECT_EQ(values_of(graph.compile().run({floats({4}, {1, -1, 0, 3})})[0]), Floats({2, 6}));
}

TEST_P(Graphs, TakeQuantizedTensors) {
  const Quantization q{DType::Int8, {0.5}, {1}};
  const Graph graph;
  graph.output(graph.input("x", DType::Float32, {2}) * quantize(Tensor(floats({2}, {2, -3})), q));
  EXPECT_EQ(values_of(graph.compile().run({quantize(Tensor(floats({2}, {4, 5})), q)})[0]),
            Floats({8, -15}));
}

TEST_P(Graphs, SurviveBadCalls) {
  const Graph graph;
  const Size length = graph.dimension(1, 9);
  const Value x = graph.input("x", DType::Float32, {length, 2});
  expect_error([&] { x + graph.constant(random_array({1, 3})); }, "broadcast");
  expect_error([&] { cat({x, graph.constant(random_array({4, 3})), reshape(x, {-1})}, 1); }, "cat");
  expect_error([&] { x + Graph().input("y", DType::Float32, {1}); }, "another graph");
  expect_error([&] { Graph().input("y", DType::Float32, {length}); }, "another graph");
  expect_error([&] { graph.dimension(5, 2); }, "from 5 to 2");
  graph.output(-x);
  EXPECT_EQ(values_of(graph.compile().run({floats({1, 2}, {1, 2})})[0]), Floats({-1, -2}));
  graph.dimension(1, 5);
  expect_error([&] { graph.compile(); }, "no input has the dimension s1");
}

void register_operators() {
  [[maybe_unused]] static const bool done = [] {
    register_operator("test::affine(self, factor=2.0, offsets=None)",
                      [](const Graph& graph, const Arguments& arguments) {
                        const Value scaled = arguments[0].value() * arguments[1].real();
                        if (!arguments[2].is_none())
                          return std::vector{scaled + arguments[2].value()};
                        return std::vector{scaled + graph.constant(floats({2}, {10, 20}))};
                      });
    return true;
  }();
}

TEST_P(Graphs, OperatorsThatUsersAddRunEagerlyAndInGraphs) {
  register_operators();
  const Tensor x(floats({2}, {1, 2}), Device::open(), kImage);
  EXPECT_EQ(values_of(call("test::affine", {x})[0]), Floats({12, 24}));
  EXPECT_EQ(values_of(call("test.affine", {x, 0.25, x})[0]), Floats({1.25, 2.5}));
  call("test::affine_", {x, named("factor", 3)});
  EXPECT_EQ(values_of(x), Floats({13, 26}));
  EXPECT_TRUE(supports_operator("test.affine.default"));

  const Graph graph;
  graph.output(relu(graph.call("test::affine", {graph.input("x", DType::Float32, {2}), -0.75})[0]));
  const Program program = graph.compile();
  EXPECT_EQ(values_of(program.run({x})[0]), Floats({0.25, 0.5}));
  EXPECT_EQ(program.stats().dispatches, 1);
}

TEST_P(Graphs, BadOperatorsAreRefused) {
  register_operators();
  const Definition same = [](const Graph&, const Arguments& a) {
    return std::vector{a[0].value()};
  };
  expect_error([&] { register_operator("test::affine(self)", same); }, "twice");
  expect_error([&] { register_operator("aten::relu(self)", same); }, "built in");
  for (const char* schema : {"relu(self)", "a::b(self", "a::b(x=oops)", "a::b(x,)", "a::b(x y)"})
    expect_error([&] { register_operator(schema, same); }, "is not like");
  expect_error([] { call("test::affine", {Tensor(random_array({2})), "much"}); },
               "factor must be a fixed number");
}

}  // namespace
}  // namespace pumice::testing
