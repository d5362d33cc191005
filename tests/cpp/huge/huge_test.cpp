// This needs a GPU with 20 GB, so it is a program of its own: pumice_huge_tests.
#include "../tensors.h"

namespace pumice::testing {
namespace {

TEST(HugeTensors, WorkBeyond4GiB) {
  constexpr std::int64_t kRows = 300'000;
  constexpr std::int64_t kColumns = 4096;
  const auto element = [](std::int64_t i) { return static_cast<float>(i % 1009); };
  const Array array(DType::Float32, {kRows, kColumns});
  for (std::int64_t i = 0; i < kRows * kColumns; ++i) array.as<float>()[i] = element(i);
  const Tensor x(array);
  x += 1;

  const Array back = (x * 2).read();
  std::int64_t wrong = 0;
  for (std::int64_t i = 0; i < kRows * kColumns; ++i)
    wrong += back.as<float>()[i] == (element(i) + 1) * 2 ? 0 : 1;
  EXPECT_EQ(wrong, 0);

  const Graph graph;
  const Value input = graph.input("x", DType::Float32, {kRows, kColumns});
  graph.output(sum(input, {1}));
  graph.output(matmul(input, graph.call("ones", {{kColumns, 16}})[0]));
  const std::vector<Tensor> outputs = graph.compile().run({x});
  const Floats sums = values_of(outputs[0]);
  const Floats products = values_of(outputs[1]);
  for (std::int64_t row = kRows - 1; row >= 0; row -= 997) {
    float expected = 0;
    for (std::int64_t i = 0; i < kColumns; ++i) expected += element(row * kColumns + i) + 1;
    ASSERT_EQ(sums[row], expected) << row;
    ASSERT_EQ(products[row * 16 + 15], expected) << row;
  }
}

}  // namespace
}  // namespace pumice::testing
