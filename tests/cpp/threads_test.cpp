// What docs/cpp.md says that threads may share. `./dev tsan` runs this under ThreadSanitizer.
#include <future>

#include "api/strided.h"
#include "data.h"
#include "tensors.h"
#include "vk/backlog.h"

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

TEST(Threads, ShareTheBatchOfALanguageModel) {
  constexpr int kThreads = 5;
  constexpr int kTokens = 20;
  const auto reply = [](const LanguageModel& model, int id) {
    TokenStream stream = model.generate({3 + id, 4, 5}, kTokens, {.stop_ids = TokenIds{}});
    TokenIds tokens;
    while (const auto token = stream.next()) tokens.push_back(*token);
    return tokens;
  };
  const std::filesystem::path folder = test_data() / "llm-format-2/windows-int4";
  const LanguageModel model = LanguageModel::load(folder, {.max_batch = 3});
  std::vector<std::future<TokenIds>> threads;
  for (int id = 0; id < kThreads; ++id)
    threads.push_back(std::async(std::launch::async, reply, model, id));
  TokenStream endless = model.generate({9}, model.max_length(), {.stop_ids = TokenIds{}});
  while (!endless.ready()) model.step({&endless, 1});
  EXPECT_GT(model.cache_bytes(), 0);
  endless.close();
  EXPECT_FALSE(endless.next());
  const LanguageModel alone = LanguageModel::load(folder);
  for (int id = 0; id < kThreads; ++id) EXPECT_EQ(threads[id].get(), reply(alone, id));
}

TEST(Threads, KeepTheOrderOfTheirCallsInTheBackground) {
  const Device device = Device::open();
  const auto work = [&](int size) {
    Tensor sum(array_of<float>(DType::Float32, {size}, std::vector<float>(size)), device);
    for (int round = 1; round <= 200; ++round) {
      sum = api::call("add.Tensor", {sum, round}, device, {})[0];
      if (round % 50 != 0) continue;
      EXPECT_EQ(values_of(sum).back(), round * (round + 1) / 2);
    }
  };
  std::vector<std::future<void>> threads;
  for (const int size : {3, 3, 100, 1000})
    threads.push_back(std::async(std::launch::async, work, size));
  for (auto& thread : threads) thread.get();
}

TEST(Backlog, WaitsForWhatIsNotReadyAndTriesAgainWhatHasFailed) {
  gpu::Backlog backlog([] {}, [] {}, {});
  std::promise<void> shader;
  std::atomic<bool> fails = true;
  std::vector<int> done;
  backlog.add(shader.get_future(), [&] { done.push_back(1); });
  backlog.add({}, [&] { fails ? throw Error("no memory") : done.push_back(2); });
  backlog.add({}, [&] { done.push_back(3); });
  EXPECT_EQ(backlog.size(), 3);
  shader.set_value();
  EXPECT_THROW(backlog.catch_up(), Error);
  EXPECT_EQ(backlog.size(), 2);
  fails = false;
  backlog.catch_up();
  EXPECT_EQ(done, (std::vector{1, 2, 3}));
}

}  // namespace
}  // namespace pumice::testing
