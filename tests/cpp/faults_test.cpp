// The validation layer reports any object that is left when a device closes.
#include "failing_driver.h"
#include "tensors.h"

namespace pumice::testing {
namespace {

constexpr int kAll = 1 << 30;

/// Eager work that is still queued, and then a program with a weight.
void run_model(const Device& device, std::optional<Tensor>& queued) {
  if (!queued) queued = -Tensor(floats({2, 4}, {1, -2, 3, -4, 5, -6, 7, -8}), device, kImage);
  const Graph graph;
  const Value x = graph.input("x", DType::Float32, {2, 4});
  graph.output(x * Tensor(floats({2, 1}, {2, 10}), device));
  const std::vector<Tensor> outputs = graph.compile(device).run({*queued});
  EXPECT_EQ(values_of(outputs[0]), Floats({-2, 4, -6, 8, -50, 60, -70, 80}));
}

/// The message, if there was an error.
std::string attempt(const std::function<void()>& work) {
  try {
    work();
    return "";
  } catch (const Error& error) {
    EXPECT_EQ(std::string(error.what()).find("validation"), std::string::npos) << error.what();
    return error.what();
  }
}

/// Returns whether the driver was called often enough to fail.
bool survive(int calls, int failures) {
  SCOPED_TRACE(calls);
  FailingDriver::fail_after(calls, failures);
  std::optional<Device> device;
  std::optional<Tensor> queued;
  const std::string first = attempt([&] { run_model(*(device = FailingDriver::open()), queued); });
  const bool failed = FailingDriver::has_failed();
  EXPECT_TRUE(first.empty() || first.find("OutOfDeviceMemory") != std::string::npos ||
              first.find("results are lost") != std::string::npos)
      << first;

  FailingDriver::heal();
  if (device) {
    const std::string second = attempt([&] {
      run_model(*device, queued);
      queued.reset();
      device->synchronize();
      EXPECT_EQ(device->memory().used, 0);
    });
    EXPECT_TRUE(second.empty() || second.find("results are lost") != std::string::npos) << second;
  }
  queued.reset();
  device.reset();
  EXPECT_EQ(gpu::take_messages(), std::vector<std::string>());
  return failed;
}

TEST(Faults, AnyAllocationMayFail) {
  for (const int failures : {1, kAll}) {
    int calls = 0;
    while (survive(calls, failures)) ++calls;
    EXPECT_GT(calls, 40);
  }
}

TEST(Faults, ALostDeviceGivesErrorsAndCloses) {
  std::optional<Device> device = FailingDriver::open();
  std::optional<Tensor> queued;
  run_model(*device, queued);
  queued = -*queued;
  FailingDriver::lose_device();
  expect_error([&] { queued->read(); }, "the device is lost");
  expect_error([&] { run_model(*device, queued); }, "the device is lost");
  expect_error([&] { device->synchronize(); }, "the device is lost");
  queued.reset();
  device.reset();
  FailingDriver::heal();
  EXPECT_EQ(gpu::take_messages(), std::vector<std::string>());
}

}  // namespace
}  // namespace pumice::testing
