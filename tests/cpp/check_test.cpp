// Devices whose drivers get a fast path wrong.
#include <filesystem>
#include <glslang/SPIRV/spirv.hpp11>
#include <numeric>

#include "base/platform.h"
#include "failing_driver.h"
#include "tensors.h"

namespace pumice::testing {
namespace {

namespace fs = std::filesystem;
using Words = std::span<std::uint32_t>;

/// Has the driver compile each instruction `op` after `change`.
void miscompile(spv::Op op, void (*change)(Words instruction)) {
  FailingDriver::change_shaders([=](Words module) {
    constexpr std::size_t kHeader = 5;
    for (Words rest = module.subspan(kHeader); !rest.empty(); rest = rest.subspan(rest[0] >> 16U))
      if (static_cast<spv::Op>(rest[0] & 0xffffU) == op) change(rest);
  });
}

class BrokenDriver : public ::testing::Test {
 public:
  BrokenDriver() {
    Device::open();
    set_cache_directory(folder_);
  }
  ~BrokenDriver() override {
    FailingDriver::change_shaders({});
    const std::string usual = environment("PUMICE_CACHE_DIR");
    set_cache_directory(usual.empty() ? default_cache_directory() : fs::path(usual));
    fs::remove_all(folder_);
  }

 protected:
  /// Leaves in `printed_` what that has written to standard error.
  Device open() {
    ::testing::internal::CaptureStderr();
    const std::shared_ptr<void> stop(
        nullptr, [&](void*) { printed_ = ::testing::internal::GetCapturedStderr(); });
    return FailingDriver::open();
  }

  static void expect_right_sums(const Device& device) {
    Floats ramp(2000);
    std::iota(ramp.begin(), ramp.end(), 0);
    const Tensor x(floats({2, 1000}, ramp), device);
    EXPECT_EQ(values_of(call("sum", {x, 1})[0]), Floats({499500, 1499500}));
  }

  fs::path folder_ = fs::path(::testing::TempDir()) / std::to_string(std::random_device{}());
  std::string printed_;
};

TEST_F(BrokenDriver, LosesItsSubgroupsWithOneWarningAndGivesRightResults) {
  // Each lane gets the value of the lane that has the mask as its number.
  miscompile(spv::Op::OpGroupNonUniformShuffleXor, [](Words instruction) {
    instruction[0] = (instruction[0] & 0xffff0000U) |
                     static_cast<std::uint32_t>(spv::Op::OpGroupNonUniformShuffle);
  });
  const Device first = open();
  EXPECT_EQ(std::ranges::count(printed_, '\n'), 1) << printed_;
  EXPECT_NE(printed_.find("subgroups failed a check"), std::string::npos) << printed_;
  EXPECT_EQ(gpu_of(first).caps().subgroup, 0);
  EXPECT_EQ(first.info().kernel_path, "portable");
  EXPECT_EQ(gpu_of(first).caps().float16, gpu_of(Device::open()).caps().float16);
  expect_right_sums(first);

  // The outcome is remembered, even though this driver would pass.
  FailingDriver::change_shaders({});
  const Device second = open();
  EXPECT_EQ(printed_, "");
  EXPECT_EQ(gpu_of(second).caps().subgroup, 0);
}

TEST_F(BrokenDriver, LosesAPathOnWhichProcessesEnd) {
  const auto crash_on_shuffles = [](Words) { FailingDriver::lose_device(); };
  for (int process = 0; process < 2; ++process) {
    miscompile(spv::Op::OpGroupNonUniformShuffleXor, crash_on_shuffles);
    expect_error([&] { open(); }, "the device is lost");
    FailingDriver::heal();
  }
  const Device device = open();
  EXPECT_NE(printed_.find("an earlier process ended"), std::string::npos) << printed_;
  EXPECT_EQ(gpu_of(device).caps().subgroup, 0);
  EXPECT_EQ(gpu_of(device).caps().float16, gpu_of(Device::open()).caps().float16);
  expect_right_sums(device);
}

}  // namespace
}  // namespace pumice::testing
