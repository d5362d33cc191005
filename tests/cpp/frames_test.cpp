// Work in flight. A semaphore holds the later work back, so that nothing depends on time.
#include <future>

#include "application.h"

namespace pumice::testing {
namespace {

using namespace std::chrono_literals;

class Frames : public Application {
 protected:
  /// No work that is queued after this starts before let_go().
  void hold() { vulkan::wait(device(), *gate_, ++held_); }
  void let_go() { own_.signalSemaphore({.semaphore = gate_, .value = held_}); }

  /// Fails if `work` waits for what is held back, which then goes on.
  void while_held(const std::function<void()>& work) {
    std::future<void> done = std::async(std::launch::async, work);
    EXPECT_EQ(done.wait_for(60s), std::future_status::ready) << "it waits for later work";
    let_go();
    done.get();
  }

  Program add_one(std::int64_t size) const {
    const Graph graph;
    graph.output(graph.input("x", DType::Float32, {size}) + 1);
    return graph.compile(device());
  }

  void TearDown() override {
    device().synchronize();
    Application::TearDown();
  }

  const vk::SemaphoreTypeCreateInfo timeline_{.semaphoreType = vk::SemaphoreType::eTimeline};
  vk::raii::Semaphore gate_ = own_.createSemaphore({.pNext = &timeline_});
  std::uint64_t held_ = 0;
};

Floats plus(const Floats& values, float more) {
  return mapped(values, [more](float v) { return v + more; });
}

TEST_F(Frames, AReadWaitsOnlyForTheWorkThatMakesItsTensor) {
  for (const std::int64_t size : {3, 70'000}) {
    const Floats values = random_floats(size);
    const Program program = add_one(size);
    const Tensor x(floats({size}, values), device());
    const Tensor first = program.run({x})[0];
    const Tensor eager = x - 1;
    const Fence before(device());
    hold();
    const Tensor later = program.run({first})[0] * 2;
    const Fence after(device());
    while_held([&] {
      EXPECT_EQ(values_of(first), plus(values, 1));
      EXPECT_EQ(values_of(eager.slice(0, 1, 3)), plus({values[1], values[2]}, -1));
      before.wait();
      EXPECT_TRUE(first.ready() && before.ready());
      EXPECT_FALSE(later.ready() || after.ready() || after.wait_for(1ms));
    });
    EXPECT_TRUE(after.wait_for(60s));
    EXPECT_TRUE(later.ready());
    EXPECT_EQ(values_of(later), mapped(values, [](float v) { return (v + 1 + 1) * 2; }));
  }
}

TEST_F(Frames, AReadbackHasTheElementsOfItsOwnTime) {
  const Floats values = random_floats(24);
  for (const Layout layout : {Layout{}, kVolume}) {
    const Tensor x(floats({2, 3, 4}, values), device(), layout);
    const Readback first = x.read_async();
    hold();
    x += 1;
    const Readback second = x.read_async();
    x *= 0;
    while_held([&] {
      EXPECT_EQ(values_of(first.get()), values);
      EXPECT_TRUE(first.ready());
      EXPECT_FALSE(second.ready());
    });
    EXPECT_EQ(values_of(second.get()), plus(values, 1));
    EXPECT_EQ(values_of(first.get()), values);
  }
}

TEST_F(Frames, GoThroughStagingMemoryAndAllocateNothing) {
  const Program program = add_one(500);
  const Staging in(DType::Float32, {500}, device());
  const Staging out(DType::Float32, {500}, device());
  const Tensor x = Tensor::empty(DType::Float32, {500}, {}, device());
  const Tensor y = Tensor::empty(DType::Float32, {500}, {}, device());
  std::int64_t made = 0;
  for (int frame = 0; frame < 4; ++frame) {
    if (frame == 1) made = device().memory().allocations_made;
    const Floats values = random_floats(500);
    std::ranges::copy(values, in.array().as<float>().begin());
    x.upload(in);
    program.run({x}, {y});
    const Fence done = y.download(out);
    hold();
    program.run({y}, {x});
    while_held([&] { done.wait(); });
    EXPECT_EQ(values_of(out.array()), plus(values, 1));
    device().synchronize();
  }
  EXPECT_EQ(device().memory().allocations_made, made);
  expect_error([&] { x.slice(0, 0, 3).upload(in); }, "but the tensor is float32 [3]");
  expect_error([&] { x.download(Staging(DType::Float32, {500})); }, "another device");
}

TEST_F(Frames, EachWayToWaitReportsAFailedCall) {
  const Tensor table(random_array({3, 2}), device());
  const Tensor wild(array_of<int>(DType::Int32, {1}, {7}), device());
  const auto failed = [&] { return call("index_select", {table, 0, wild})[0]; };
  expect_error([&] { failed().read_async().get(); }, "index_select");
  expect_error([&] { failed().select(0, 0).read(); }, "index_select");
  expect_error([&] { failed().download(Staging(DType::Float32, {1, 2}, device())).wait(); },
               "index_select");
  failed();
  expect_error([&] { Fence(device()).wait(); }, "index_select");
}

}  // namespace
}  // namespace pumice::testing
