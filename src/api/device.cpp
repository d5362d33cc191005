#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "api/calls.h"
#include "api/eager.h"
#include "api/strided.h"
#include "base/error.h"
#include "base/log.h"
#include "base/platform.h"

namespace pumice {
namespace {

/// Devices stay open until the process ends, since opening one takes up to half a second.
struct OpenDevices {
  std::mutex mutex;
  /// By PUMICE_CAPS and the index, or the selector that led there.
  std::map<std::pair<std::string, int>, Device> by_index;
  std::map<std::pair<std::string, std::string>, Device> by_selector;

  std::vector<Device> all() {
    gpu::refuse_bad_fork();
    const std::scoped_lock lock(mutex);
    std::vector<Device> devices;
    for (const auto& entry : by_index) devices.push_back(entry.second);
    return devices;
  }
};

OpenDevices& open_devices() {
  static auto* const devices = new OpenDevices;
  return *devices;
}

/// A driver's threads must not be at work while its library is torn down.
void finish_work_at_exit() {
  if (gpu::is_in_bad_fork()) return;
  for (const Device& device : open_devices().all()) {
    try {
      gpu_of(device).stream().wait_idle();
      gpu_of(device).pipelines().save();
    } catch (const Error& error) {
      log_line(error.what());
    }
  }
}

/// The validation layer makes some statics on first use, so they are gone before any handler of
/// ours runs. The objects of the exiting thread are destroyed earlier still.
void finish_work_before_statics_go() {
  struct Finisher {
    ~Finisher() { finish_work_at_exit(); }
  };
  thread_local const Finisher finisher;
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

auto merit_of(const DeviceInfo& info) {
  return std::tuple(info.kind == "discrete", info.kind != "software", info.memory_bytes);
}

int choose(const std::vector<DeviceInfo>& all, const std::string& selector) {
  if (all.empty()) fail("no device offers Vulkan 1.1; install or update your GPU's driver");
  if (selector.empty()) return std::ranges::max(all, {}, merit_of).index;
  auto found = std::ranges::find(all, selector,
                                 [](const DeviceInfo& info) { return fmt::to_string(info.index); });
  // Three digits or more are a model number, as in "4090".
  const bool is_index =
      selector.size() < 3 && selector.find_first_not_of("0123456789") == std::string::npos;
  if (!is_index) {
    found = std::ranges::find_if(all, [&](const DeviceInfo& info) {
      return lower_case(info.name).find(lower_case(selector)) != std::string::npos;
    });
  }
  if (found != all.end()) return found->index;
  std::vector<std::string> names;
  for (const DeviceInfo& info : all) names.push_back(fmt::format("{}: {}", info.index, info.name));
  fail("no device matches '{}'; the devices are {}", selector, fmt::join(names, ", "));
}

}  // namespace

std::vector<DeviceInfo> devices() { return gpu::list_devices(); }

std::vector<DeviceInfo> api::devices_by_preference() {
  std::vector<DeviceInfo> all = devices();
  const int first = choose(all, environment("PUMICE_DEVICE"));
  const bool has_gpu = std::ranges::max(all, {}, merit_of).kind != "software";
  std::erase_if(all, [&](const DeviceInfo& one) {
    return has_gpu && one.kind == "software" && one.index != first;
  });
  std::ranges::stable_sort(all, std::greater{}, [&](const DeviceInfo& one) {
    return std::pair(one.index == first, merit_of(one));
  });
  return all;
}

bool api::is_in_bad_fork() { return gpu::is_in_bad_fork(); }

Device Device::open(std::string_view selector) {
  gpu::refuse_bad_fork();
  const std::string mask = environment("PUMICE_CAPS");
  const std::string wanted =
      selector.empty() ? environment("PUMICE_DEVICE") : std::string(selector);
  OpenDevices& open = open_devices();
  const std::scoped_lock lock(open.mutex);
  if (const auto found = open.by_selector.find({mask, wanted}); found != open.by_selector.end())
    return found->second;
  const std::vector<DeviceInfo> all = devices();
  const int index = choose(all, wanted);
  if (wanted.empty() && all[index].kind == "software")
    log_line(fmt::format("warning: no GPU found; {} runs on the CPU and is slow", all[index].name));
  if (!open.by_index.contains({mask, index})) {
    const Device device(std::make_shared<Impl>(index));
    open.by_index.emplace(std::pair(mask, index), device);
    // Handlers run last to first, so this comes before those of the driver that was just loaded.
    call_at_exit(finish_work_at_exit);
    if (!environment("PUMICE_VALIDATE").empty()) finish_work_before_statics_go();
    const DeviceInfo& info = device.info();
    if (debugging(Debug::Device)) {
      log_line(fmt::format("{} ({}), {} kernels; {}", info.name, info.driver, info.kernel_path,
                           fmt::join(info.features, ", ")));
    }
  }
  return open.by_selector.emplace(std::pair(mask, wanted), open.by_index.at({mask, index}))
      .first->second;
}

const DeviceInfo& Device::info() const { return impl_->gpu.info(); }

void Device::flush() const { impl_->gpu.stream().hand_back(); }

void Device::synchronize() const {
  flush();
  impl_->watcher.synchronize();
}

std::vector<PathCheck> Device::check() const {
  return check::check_thoroughly(gpu_of(*this), impl_->offered);
}

MemoryStats Device::memory() const { return gpu_of(*this).memory().stats(); }

void Device::trim() const {
  gpu::Gpu& gpu = gpu_of(*this);
  flush();
  impl_->watcher.settle_all();
  // Those without constants hold no memory, and would only have to be planned again.
  for (auto* plans : {&impl_->compiled, &impl_->size_classes})
    plans->erase_if([](const api::Compiled& plan) { return !plan.weights.empty(); });
  gpu.stream().trim();
  gpu.memory().trim();
  gpu.memory().free_empty_blocks();
}

void synchronize() {
  for (const Device& device : open_devices().all()) device.synchronize();
}

}  // namespace pumice
