// The host's time for one queued eager operator.
#include <fmt/format.h>
#include <pumice/pumice.h>

#include <algorithm>
#include <chrono>
#include <functional>

namespace {

using Clock = std::chrono::steady_clock;
using pumice::Tensor;

/// Fewer than may be in flight, so that the host never waits for the GPU.
constexpr int kCalls = 1024;
constexpr int kRounds = 31;

void measure(const char* name, Tensor x, const std::function<Tensor(const Tensor&, int)>& step) {
  std::vector<double> queued;
  std::vector<double> finished;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = Clock::now();
    const auto each = [&] {
      return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / kCalls;
    };
    for (int i = 0; i < kCalls; ++i) x = step(x, i);
    x.device().flush();
    queued.push_back(each());
    x.device().synchronize();
    finished.push_back(each());
  }
  std::ranges::sort(queued);
  std::ranges::sort(finished);
  fmt::print("{:<28} {:>8.2f} {:>10.2f}\n", name, queued[kRounds / 2], finished[kRounds / 2]);
}

}  // namespace

int main() {
  try {
    const Tensor x = pumice::call("rand", {{64, 64}})[0];
    const Tensor weight = softmax(x, 1);
    const Tensor texture = x.to({pumice::Backing::Texture2D});
    fmt::print("{}, microseconds a call\n{:<28} {:>8} {:>10}\n", x.device().info().name, "",
               "queued", "finished");
    measure("relu(x)", x, [](const Tensor& y, int) { return relu(y); });
    measure("x + y", x, [&](const Tensor& y, int) { return y + weight; });
    measure("x += y", x, [&](const Tensor& y, int) { return y += weight; });
    measure("x * a new float", x, [](const Tensor& y, int i) { return y * (0.9 + i * 1e-5); });
    measure("x + y in textures", texture, [&](const Tensor& y, int) { return y + texture; });
    measure("softmax(x, 1)", x, [](const Tensor& y, int) { return softmax(y, 1); });
    measure("matmul(x, y)", weight, [&](const Tensor& y, int) { return matmul(y, weight); });
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
