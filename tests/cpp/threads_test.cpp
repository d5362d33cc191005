// What docs/cpp.md says that threads may share. `./dev tsan` runs this under ThreadSanitizer.
#include <future>

#include "tensors.h"

namespace pumice::testing {
namespace {

TEST(Threads, ShareADeviceAProgramAKernelAndTensorsThatTheyOnlyRead) {
  const Device device = Device::open();
  const Array array = random_array({4, 6, 8});
  const Tensor shared(array, device, kImage);
  const Tensor order(array_of<int>(DType::Int32, {4}, {0, 1, 2, 3}), device);
  const Graph graph;
  graph.output(graph.input("x", DType::Float32, {graph.dimension(1, 4), 6, 8}) * 2);
  const Program program = graph.compile(device);
  const Kernel add(
      "void main() { int i = int(gl_GlobalInvocationID.x);"
      "  x_store_flat(i, x_load_flat(i) + amount); }",
      {{"x", Kernel::Use::ReadWrite}});

  const auto work = [&](int id) {
    const std::string name = "threads::negate" + std::to_string(id);
    register_operator(name + "(self)", [](const Graph&, const Arguments& arguments) {
      return std::vector{-arguments[0].value()};
    });
    for (int round = 0; round < 40; ++round) {
      const auto amount = static_cast<float>(id * 100 + round);
      const Tensor own = program.run({call("index_select", {shared, 0, order})[0]})[0];
      add.run({own}, {.threads = {192}, .push = {{"amount", amount}}});
      own += shared;
      const Tensor result = call(name, {own}, {.layout = all_layouts()[round % 9]})[0];
      expect_near(values_of(result),
                  mapped(values_of(shared), [&](float v) { return -(3 * v + amount); }));
      if (round % 8 == id) {
        device.trim();
        device.synchronize();
        EXPECT_GT(device.memory().used, 0);
      }
    }
  };
  std::vector<std::future<void>> threads;
  for (int id = 0; id < 4; ++id) threads.push_back(std::async(std::launch::async, work, id));
  for (auto& thread : threads) thread.get();
}

}  // namespace
}  // namespace pumice::testing
