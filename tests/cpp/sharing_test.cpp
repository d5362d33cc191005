// The device's weight store, by what it has allocated.
#include <future>

#include "tensors.h"

namespace pumice::testing {
namespace {

constexpr std::int64_t kWidth = 512;

class Sharing : public ::testing::TestWithParam<Options> {
 protected:
  /// Applies the weights in turn.
  static Program chain(const std::vector<Array>& weights, std::int64_t rows) {
    const Graph graph;
    Value x = graph.input("x", DType::Float32, {rows, kWidth});
    for (const Array& weight : weights)
      x = relu(graph.call("linear", {x, graph.constant(weight)})[0]);
    graph.output(x);
    return graph.compile(GetParam());
  }

  /// Since the test began, in units of one packed matrix.
  double matrices() const {
    const Options& options = GetParam();
    const double bytes =
        options.weights == Weights::Int4 ? 0.5625 : (options.precision == Precision::Fp16 ? 2 : 4);
    return static_cast<double>(used() - start_) / (bytes * kWidth * kWidth);
  }

 private:
  std::int64_t used() const {
    device_.synchronize();
    return device_.memory().used;
  }

  Device device_ = Device::open();
  std::int64_t start_ = used();
};

INSTANTIATE_TEST_SUITE_P(, Sharing,
                         ::testing::Values(Options{}, Options{.precision = Precision::Fp16},
                                           Options{.weights = Weights::Int4}));

TEST_P(Sharing, AConstantIsHeldOnceAndFreedWithItsLastProgram) {
  const Array common = random_array({kWidth, kWidth});
  const Array x = random_array({1, kWidth});
  const Floats alone = values_of(chain({common}, 1).run({x})[0]);
  EXPECT_NEAR(matrices(), 0, 0.2);
  std::optional first = chain({random_array({kWidth, kWidth}), common}, 2);
  EXPECT_NEAR(matrices(), 2, 0.2);
  std::optional second = chain({common}, 1);
  EXPECT_NEAR(matrices(), 2, 0.2);
  first.reset();
  EXPECT_NEAR(matrices(), 1, 0.2);
  EXPECT_EQ(values_of(second->run({x})[0]), alone);
  second.reset();
  EXPECT_NEAR(matrices(), 0, 0.2);
}

TEST_P(Sharing, ProgramsThatLoadAtTheSameTimeEndUpWithOneCopy) {
  const Array weight = random_array({kWidth, kWidth});
  auto other = std::async(std::launch::async, [&] { return chain({weight}, 1); });
  const std::array programs{chain({weight}, 1), other.get()};
  EXPECT_NEAR(matrices(), 1, 0.2);
}

}  // namespace
}  // namespace pumice::testing
