// Wrong arguments to the public interface give an Error.
#include "data.h"
#include "tensors.h"

namespace pumice::testing {
namespace {

using Uses = std::initializer_list<std::function<void()>>;

void expect_errors(const std::string& part, Uses uses) {
  for (const auto& use : uses) {
    SCOPED_TRACE(&use - uses.begin());
    expect_error(use, part);
  }
}

template <typename T>
void move_away(T& object) {
  const T taker = std::move(object);
}

Graph doubling() {
  const Graph graph;
  graph.output(graph.input("x", DType::Float32, {2}) * 2);
  return graph;
}

Kernel idle() { return {"void main() {}", {{"x"}}}; }

LanguageModel stored_model(const Options& options = {}) {
  return LanguageModel::load(test_data() / "llm-format-1/int8", options);
}

TEST(Misuse, AnArrayIsReadAsItsOwnTypeOrAsBits) {
  const Array half = array_of<std::uint16_t>(DType::Float16, {2}, {0x3c00, 0xc000});
  const Array real = floats({2}, {1, -2});
  struct Half {
    std::uint16_t bits;
  };
  EXPECT_EQ(half.as<const std::int16_t>()[0], 0x3c00);
  EXPECT_EQ(half.as<Half>()[1].bits, 0xc000);
  EXPECT_EQ(real.as<std::uint32_t>()[0], 0x3f800000U);
  EXPECT_EQ(real.as<const float>()[1], -2);
  EXPECT_EQ(real.as<std::byte>().size(), 8);
  expect_errors("cannot be read as", {
                                         [&] { half.as<float>(); },
                                         [&] { half.as<std::int32_t>(); },
                                         [&] { real.as<const double>(); },
                                         [&] { real.as<std::int64_t>(); },
                                         [&] { real.as<std::uint8_t>(); },
                                         [] { Array(DType::Int32, {1}).as<float>(); },
                                         [] { Array(DType::Int64, {0}).as<double>(); },
                                         [] { Array(DType::UInt8, {1}).as<bool>(); },
                                     });
  expect_error([&] { Array::borrow(DType::Float32, {1}, &real.bytes()[1]).as<float>(); },
               "not aligned");
}

TEST(Misuse, NullPointers) {
  const std::span<const std::byte> nowhere(static_cast<const std::byte*>(nullptr), 4);
  expect_errors("null", {
                            [] { Array::borrow(DType::Float32, {}, nullptr); },
                            [&] { Array::copy_of(DType::Float32, {1}, nowhere); },
                            [] { Argument(static_cast<const char*>(nullptr)); },
                            [&] {
                              idle().run({Tensor(random_array({1}))},
                                         {.threads = {1}, .uniforms = {{"int a;", nowhere}}});
                            },
                        });
  EXPECT_EQ(Tensor(Array::borrow(DType::Float32, {0, 3}, nullptr)).read().sizes(), Sizes({0, 3}));
  static_assert(!std::is_convertible_v<const Tensor*, Argument>);
}

TEST(Misuse, NumbersThatAreNoValueOfTheirEnum) {
  const Tensor x(random_array({2}));
  const auto dtype = static_cast<DType>(42);
  expect_errors("42 is not a value of DType",
                {
                    [&] { item_size(dtype); },
                    [&] { dtype_name(dtype); },
                    [&] { Array(dtype, {1}); },
                    [&] { Array::borrow(dtype, {0}, nullptr); },
                    [&] { Tensor::empty(dtype, {1}); },
                    [&] { Tensor::unbound(dtype, {1}, kImage); },
                    [&] { x.to(dtype); },
                    [&] { call("zeros", {{1}, named("dtype", dtype)}); },
                    [&] { quantize(x, {dtype, {1}, {0}}); },
                    [&] { Graph().input("x", dtype, {1}); },
                });
  for (const Layout layout :
       {Layout{static_cast<Backing>(3)}, Layout{.packing = static_cast<Packing>(3)}}) {
    expect_errors("3 is not a value of",
                  {
                      [&] { Tensor::empty(DType::Float32, {1}, layout); },
                      [&] { x.to(layout); },
                      [&] { call("relu", {x}, {.layout = layout}); },
                      [&] { Kernel("", {{"x", Kernel::Use::Read, layout}}); },
                  });
  }
  expect_error([] { Kernel("", {{"x", static_cast<Kernel::Use>(3)}}); }, "value of Kernel::Use");
  for (const Options& options :
       {Options{.precision = static_cast<Precision>(9)},
        Options{.storage = static_cast<Storage>(9)}, Options{.weights = static_cast<Weights>(9)}}) {
    expect_errors("9 is not a value of",
                  {[&] { doubling().compile(options); }, [&] { stored_model(options); }});
  }
}

TEST(Misuse, SizesThatCannotBe) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 62;
  expect_error([] { Graph().input("x", DType::Float32, {2, -1}); }, "the size -1");
  expect_error([] { Array(DType::Float32, {kHuge, kHuge}); }, "overflows");
  expect_error([] { Size(kHuge) * 4; }, "overflows");
  expect_error([] { Size(1) / 0; }, "divided by 0");
}

TEST(MovedFrom, Arrays) {
  Array array = random_array({2});
  const Tensor x(array);
  move_away(array);
  expect_errors("Array was moved from", {
                                            [&] { array.dtype(); },
                                            [&] { array.sizes(); },
                                            [&] { array.bytes(); },
                                            [&] { array.as<float>(); },
                                            [&] { Array(array).as<std::byte>(); },
                                            [&] { array.save("never.npy"); },
                                            [&] { Tensor{array}; },
                                            [&] { x.write(array); },
                                            [&] { Graph().constant(array); },
                                            [&] { doubling().compile().run({array}); },
                                            [&] { doubling().compile().profile({array}); },
                                        });
  array = floats({1}, {3});
  EXPECT_EQ(values_of(array), Floats{3});
}

TEST(MovedFrom, TensorsAndAllocations) {
  const Tensor whole(random_array({2}));
  Tensor x = whole;
  Allocation allocation(x.requirements());
  move_away(x);
  expect_errors("Tensor was moved from", {
                                             [&] { x.dtype(); },
                                             [&] { x.read(); },
                                             [&] { x.has_memory(); },
                                             [&] { x.resize({1}); },
                                             [&] { x.reallocate({1}); },
                                             [&] { x.bind(allocation); },
                                             [&] { x.with_quantization({}); },
                                             [&] { relu(x); },
                                             [&] { whole + x; },
                                             [&] { cat({whole, x}); },
                                             [&] { idle().run({x}, {.threads = {1}}); },
                                             [&] { Graph().call("relu", {x}); },
                                             [&] { doubling().compile().run({x}); },
                                         });
  move_away(allocation);
  expect_errors("Allocation was moved from",
                {[&] { allocation.bytes(); }, [&] { whole.bind(allocation); }});
  x = whole;
  EXPECT_EQ(values_of(x), values_of(whole));
}

TEST(MovedFrom, Devices) {
  Device device = Device::open();
  move_away(device);
  expect_errors("Device was moved from", {
                                             [&] { device.info(); },
                                             [&] { device.synchronize(); },
                                             [&] { device.memory(); },
                                             [&] { Tensor(random_array({1}), device); },
                                             [&] { Allocation({.bytes = 64}, device); },
                                             [&] { call("zeros", {{1}}, {.device = device}); },
                                             [&] { doubling().compile(device); },
                                         });
}

TEST(MovedFrom, GraphsAndTheirParts) {
  const Graph whole;
  Graph graph = whole;
  Size size = whole.dimension(1, 4);
  const Value x = whole.input("x", DType::Float32, {size});
  Value value = x;
  Kernel kernel = idle();
  Argument axes = {0};
  move_away(graph);
  move_away(size);
  move_away(value);
  move_away(kernel);
  move_away(axes);
  expect_errors("Graph was moved from", {
                                            [&] { graph.dimension(1, 2); },
                                            [&] { graph.input("y", DType::Float32, {1}); },
                                            [&] { graph.constant(random_array({1})); },
                                            [&] { graph.call("relu", {x}); },
                                            [&] { graph.run(idle(), {x}, {.threads = {1}}); },
                                            [&] { graph.output(x); },
                                            [&] { graph.compile(); },
                                        });
  expect_errors("Size was moved from", {
                                           [&] { size.fixed(); },
                                           [&] { size + 1; },
                                           [&] { whole.input("y", DType::Float32, {size}); },
                                           [&] { whole.run(idle(), {x}, {.threads = {size}}); },
                                       });
  expect_errors("Value was moved from", {
                                            [&] { value.sizes(); },
                                            [&] { relu(value); },
                                            [&] { x + value; },
                                            [&] { whole.output(value); },
                                        });
  expect_errors("Kernel was moved from",
                {[&] { kernel.run({Tensor(random_array({1}))}, {.threads = {1}}); },
                 [&] { whole.run(kernel, {x}, {.threads = {1}}); }});
  expect_errors("Argument was moved from",
                {[&] { axes.list(); }, [&] { whole.call("sum", {x, axes}); },
                 [&] { call("sum", {Tensor(random_array({1})), axes}); }});
}

TEST(MovedFrom, ProgramsAndLanguageModels) {
  Program program = doubling().compile();
  LanguageModel model = stored_model();
  TokenStream stream = model.generate({7}, 1);
  move_away(program);
  move_away(model);
  move_away(stream);
  expect_errors("Program was moved from", {
                                              [&] { program.run({random_array({2})}); },
                                              [&] { program.run(std::vector<Tensor>{}); },
                                              [&] { program.profile({}); },
                                              [&] { program.inputs(); },
                                              [&] { program.describe(); },
                                              [&] { program.draw(); },
                                          });
  expect_errors("LanguageModel was moved from", {
                                                    [&] { model.generate({7}, 1); },
                                                    [&] { model.logits({7}); },
                                                    [&] { model.save("never"); },
                                                    [&] { model.stats(); },
                                                });
  expect_error([&] { stream.next(); }, "TokenStream was moved from");
}

}  // namespace
}  // namespace pumice::testing
