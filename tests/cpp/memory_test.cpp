// The budget, and copies on unified memory.
#include "api/impl.h"
#include "base/byte_size.h"
#include "tensors.h"

namespace pumice::testing {
namespace {

class Limit {
 public:
  explicit Limit(const char* text) { set_variable("PUMICE_MEMORY_LIMIT", text); }
  Limit(const Limit&) = delete;
  Limit& operator=(const Limit&) = delete;
  ~Limit() { set_variable("PUMICE_MEMORY_LIMIT", ""); }
};

Device open_with(const char* limit) {
  const int index = Device::open().info().index;
  const Limit set(limit);
  return Access::wrap<Device>(std::make_shared<Device::Impl>(index));
}

TEST(MemoryLimit, IsBytesOrHasAUnit) {
  const auto parsed = [](const char* text) {
    const Limit set(text);
    return bytes_in_environment("PUMICE_MEMORY_LIMIT");
  };
  EXPECT_EQ(parsed(""), std::nullopt);
  EXPECT_EQ(parsed("1234"), 1234);
  EXPECT_EQ(parsed("8GiB"), 8LL << 30);
  EXPECT_EQ(parsed(" 1.5 gib "), 3LL << 29);
  EXPECT_EQ(parsed("512MB"), 512'000'000);
  EXPECT_EQ(parsed("2G"), 2LL << 30);
  for (const char* text : {"lots", "-1", "0", "8GiBs", "1,5GiB", "8 GiB each", "1e30", "8iB"})
    expect_error([&] { parsed(text); }, "PUMICE_MEMORY_LIMIT is '");
}

TEST(MemoryLimit, BindsTensorsAndGivesUpCachedOnes) {
  const Device device = open_with("10MiB");
  EXPECT_EQ(device.info().memory_bytes, 10 << 20);
  const auto megabytes = [&](std::int64_t size) {
    return Tensor::empty(DType::UInt8, {size << 20}, {}, device);
  };
  std::optional<Tensor> first = megabytes(6);
  EXPECT_EQ(device.memory().free, 4 << 20);
  expect_error([&] { megabytes(5); }, "4.2 MB free of 10.5 MB under PUMICE_MEMORY_LIMIT");
  first.reset();
  EXPECT_EQ(megabytes(9).sizes(), Sizes{9 << 20});
}

TEST(MemoryLimit, CountsTheArena) {
  const Device device = open_with("10MiB");
  const Graph graph;
  const Value x = graph.input("x", DType::Float32, {2048, 8});
  graph.output(graph.call("cumsum", {linear(x, x), 1})[0]);
  expect_error([&] { graph.compile(device); }, "the model's activations take");
}

TEST(Trim, FreesAllThatIsUnused) {
  const Device device = open_with("1GiB");
  device.trim();
  const MemoryStats before = device.memory();
  {
    const Graph graph;
    graph.output(linear(graph.input("x", DType::Float32, {2, 300}),
                        graph.constant(random_array({300, 300}))));
    const Tensor x(random_array({2, 300}), device);
    graph.compile(device).run({x})[0].to(kImage).read();
    call("index_select", {x, 0, Tensor(array_of<int>(DType::Int32, {1}, {1}), device)});
    const Tensor large = Tensor::empty(DType::Float32, {1 << 22}, {}, device);
    EXPECT_GT(device.memory().allocations, before.allocations);
    EXPECT_GT(device.memory().allocations_made, before.allocations_made);
  }
  device.trim();
  const MemoryStats after = device.memory();
  EXPECT_EQ(std::tuple(after.used, after.cached, after.reserved, after.allocations, after.blocks),
            std::tuple(0, 0, 0, 0, 0));
}

TEST(UnifiedMemory, TakesUploadsWithoutStagingAndKeepsTheirOrder) {
  const Device device = open_with("");
  gpu::Gpu& gpu = gpu_of(device);
  const Floats ones(1 << 16, 1);
  const gpu::Ticket before = gpu.stream().wait_idle();
  Tensor x(floats({1 << 16}, ones), device);
  EXPECT_EQ(gpu.stream().wait_idle() == before, gpu.caps().unified_memory);
  // Queued work still reads what was there.
  const Tensor y = -x;
  x.write(floats({1 << 16}, Floats(1 << 16, 5)));
  EXPECT_EQ(values_of(y), Floats(1 << 16, -1));
  EXPECT_EQ(values_of(x), Floats(1 << 16, 5));
}

}  // namespace
}  // namespace pumice::testing
