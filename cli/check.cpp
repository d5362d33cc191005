// `pumice check`: a report on a device, to paste into a bug.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <pumice/pumice.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "progress.h"

namespace pumice::cli {
namespace {

using Json = nlohmann::ordered_json;
using Work = std::function<void()>;

/// The least seconds of one call, over a third of a second, in which an idle GPU reaches its clock.
double seconds_of(const Device& device, const Work& work) {
  using Clock = std::chrono::steady_clock;
  work();
  device.synchronize();
  double least = HUGE_VAL;
  for (const auto end = Clock::now() + std::chrono::milliseconds(330); Clock::now() < end;) {
    // Short calls go several at a time, so that the wait does not count.
    const int calls = static_cast<int>(std::clamp(5e-3 / least, 1.0, 32.0));
    const auto start = Clock::now();
    for (int i = 0; i < calls; ++i) work();
    device.synchronize();
    least = std::min(least, std::chrono::duration<double>(Clock::now() - start).count() / calls);
  }
  return least;
}

Tensor noise(const Device& device, DType dtype, const Sizes& sizes) {
  return call("uniform", {Tensor::empty(DType::Float32, sizes, {}, device), -1.0, 1.0})[0].to(
      dtype);
}

/// In GB/s. The memory's counts what a kernel reads and what it writes.
Json bandwidths(const Device& device) {
  // Every device can bind 128 MiB.
  const std::int64_t most = device.info().kind == "discrete" ? 128 << 20 : 64 << 20;
  const std::int64_t elements = std::min(most, device.memory().free / 8) / 16 * 4;
  const Tensor x = noise(device, DType::Float32, {elements});
  const Array array = x.read();
  const double gigabytes = 4e-9 * static_cast<double>(elements);
  return {{"memory", 2 * gigabytes / seconds_of(device, [&] { call("neg", {x}); })},
          {"upload", gigabytes / seconds_of(device, [&] { std::ignore = Tensor(array, device); })},
          {"download", gigabytes / seconds_of(device, [&] { std::ignore = x.read(); })}};
}

/// Squares grow until one takes long, or has all that a large GPU needs.
Json matmul_rate(const Device& device, DType dtype) {
  constexpr std::int64_t kLargest = 4096;
  constexpr double kLong = 0.01;
  for (std::int64_t size = 256;; size *= 4) {
    const Tensor a = noise(device, dtype, {size, size});
    const Tensor b = noise(device, dtype, {size, size});
    const double seconds = seconds_of(device, [&] { call("linear", {a, b}); });
    const std::int64_t next_bytes = 16 * size * size * 4 * 6;
    if (size == kLargest || seconds > kLong || next_bytes > device.memory().free)
      return {{"size", size}, {"gflops", 2e-9 * std::pow(size, 3) / seconds}};
  }
}

Json report_on(const Device& device) {
  constexpr std::array kOutcomes = {"passed", "wrong without it too", "failed", "unusable"};
  const DeviceInfo& info = device.info();
  Json report{{"pumice", PUMICE_VERSION},
              {"device", info.name},
              {"kind", info.kind},
              {"driver", info.driver},
              {"kernel_path", info.kernel_path},
              {"features", info.features},
              {"memory_bytes", info.memory_bytes},
              {"free_bytes", device.memory().free},
              {"passed", true},
              {"paths", Json::array()}};
  for (const PathCheck& path : with_progress("checking", [&] { return device.check(); })) {
    report["paths"].push_back({{"name", path.name},
                               {"outcome", kOutcomes.at(static_cast<std::size_t>(path.outcome))},
                               {"problems", path.problems},
                               {"fault", path.fault}});
    if (!path.fault.empty()) report["passed"] = false;
  }
  with_progress("timing", [&] {
    report["gigabytes_per_second"] = bandwidths(device);
    for (const DType dtype : {DType::Float32, DType::Float16, DType::BFloat16})
      report["matmuls"][std::string(dtype_name(dtype))] = matmul_rate(device, dtype);
  });
  return report;
}

void print(const Json& report) {
  const auto text = [](const Json& field) { return field.get<std::string>(); };
  const auto gibibytes = [&](const char* name) { return report[name].get<double>() / (1 << 30); };
  fmt::print(
      "Pumice {} on {}\n  {}, {:.1f} of {:.1f} GiB free, {}\n  kernels: {}\n  features: {}\n",
      PUMICE_VERSION, text(report["device"]), text(report["kind"]), gibibytes("free_bytes"),
      gibibytes("memory_bytes"), text(report["driver"]), text(report["kernel_path"]),
      fmt::join(report["features"].get<std::vector<std::string>>(), ", "));
  fmt::print("Fast paths{}\n", report["paths"].empty() ? ": none" : "");
  for (const Json& path : report["paths"]) {
    const std::string fault = text(path["fault"]);
    fmt::print("  {:<22} {}{}\n", text(path["name"]), text(path["outcome"]),
               fault.empty() ? "" : fmt::format(" ({})", fault));
  }
  fmt::print("Rates\n");
  for (const auto& [name, rate] : report["gigabytes_per_second"].items())
    fmt::print("  {:<22} {:.1f} GB/s\n", name, rate.get<double>());
  for (const auto& [name, rate] : report["matmuls"].items()) {
    fmt::print("  {:<22} {:.1f} GFLOP/s, in squares of {}\n", name + " matmul",
               rate["gflops"].get<double>(), rate["size"].get<int>());
  }
}

}  // namespace

void check(const Request& request) {
  const auto chosen = request.settings.find("device");
  const Json report =
      report_on(Device::open(chosen != request.settings.end() ? chosen->second : ""));
  if (request.json)
    fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
  else
    print(report);
  if (!report["passed"].get<bool>())
    throw Error("the check found faults; from now on, the paths that failed are not used");
}

}  // namespace pumice::cli
