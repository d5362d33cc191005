// The Vulkan objects of one open device. Only files in this folder may include this header.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/capabilities.h"
#include "base/error.h"
#include "vk/budget.h"
#include "vk/features.h"
#include "vk/vulkan.h"

namespace pumice::vulkan {
struct DeviceHandles;
}

namespace pumice::gpu {

/// Runs `body`, and turns Vulkan's exceptions into ours. `doing` completes "cannot ...".
template <typename Body>
auto vulkan_call(std::string_view doing, const Body& body) {
  try {
    return body();
  } catch (const vk::DeviceLostError&) {
    fail(
        "cannot {}: the device is lost, as after a reset of its driver or work that took too "
        "long; only a new process can use it again",
        doing);
  } catch (const vk::SystemError& error) {
    const auto result = static_cast<vk::Result>(error.code().value());
    throw_as<Error>(fmt::format("cannot {}: {}", doing, error.what()),
                    result == vk::Result::eErrorOutOfDeviceMemory ||
                        result == vk::Result::eErrorOutOfHostMemory);
  }
}

struct Instance {
  vk::raii::Context loader;
  vk::raii::Instance handle{nullptr};
  vk::raii::DebugUtilsMessengerEXT messenger{nullptr};
  bool labels = false;

  Instance() = default;
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  /// Only an application's instance is ever let go of.
  ~Instance() { handle.release(); }

  /// Loads Vulkan's library, but has no handle yet.
  static std::unique_ptr<Instance> load();
  /// The one instance of the process, which is created on first use and never destroyed.
  static const Instance& get();
};

/// The messages that the validation layer has given since the last call.
std::vector<std::string> take_messages();

/// Tells whether the dispatch that this thread records next has Launch::shares_writes. The layer
/// knows only which ranges are bound, so recent versions would take that for a hazard.
void expect_shared_writes(bool expected);

/// What a physical device offers, found without opening it.
struct Survey {
  vk::raii::PhysicalDevice physical{nullptr};
  vk::PhysicalDeviceProperties properties;
  std::string driver;
  std::optional<vk::DriverId> driver_id;
  std::uint32_t queue_family = 0;
  std::uint32_t timestamp_bits = 0;
  std::uint32_t tensor_heaps = 0;  ///< a bit for each memory heap in which tensors may lie
  std::uint64_t memory_bytes = 0;  ///< of those, or PUMICE_MEMORY_LIMIT
  bool is_limited = false;         ///< by that variable
  bool tells_budget = false;
  bool tells_statistics = false;
  bool pins_subgroups = false;   ///< there are several sizes, and a pipeline can name one
  bool fills_subgroups = false;  ///< and can ask for full ones
  bool subgroups_vary = true;    ///< under SPIR-V 1.6, the driver may choose among sizes
  bool mixed_integer_dot = false;
  Capabilities caps;  ///< after quirks and PUMICE_CAPS

  /// What to enable: the features behind `caps`, and with Vulkan 1.3 the types and operations that
  /// users' kernels commonly ask for.
  Features features() const;
  /// Those that have no features.
  std::vector<const char*> plain_extensions() const;
  /// Differs for each model of GPU and each build of its driver.
  std::string identity() const;
};

/// The devices with Vulkan 1.1 and a compute queue.
std::vector<Survey> survey_devices();
/// What a device offers within `features`; nothing if that is not enough.
std::optional<Survey> survey_device(const vk::raii::PhysicalDevice& physical,
                                    const Features& features);

/// What is known about the device from elsewhere. This is the only place that names vendors.
void apply_quirks(Survey& survey);

struct Core {
  explicit Core(Survey chosen);
  explicit Core(const vulkan::DeviceHandles& handles);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  ~Core();

  std::unique_ptr<Instance> adopted;  ///< null unless the application owns the device
  const Instance& instance;
  Survey survey;
  Features enabled;
  vk::raii::Device device{nullptr};
  vk::raii::Queue queue{nullptr};
  vk::raii::Queue side_queue{nullptr};      ///< null if there is no second one
  std::array<std::uint32_t, 2> families{};  ///< of those two; the same twice without a second
  std::mutex* queue_mutex = nullptr;
  bool has_timelines = false;
  VmaAllocator allocator = nullptr;
  std::atomic<std::int64_t> allocations_made = 0;
  Budget budget{*this};

  /// Against the other threads of an application that has lent them.
  std::unique_lock<std::mutex> lock_queues() const {
    return queue_mutex != nullptr ? std::unique_lock(*queue_mutex) : std::unique_lock<std::mutex>();
  }

  /// Names an object for debuggers and validation messages.
  template <typename Handle>
  void label(const Handle& handle, const std::string& name) const {
    if (!instance.labels) return;
    device.setDebugUtilsObjectNameEXT({.objectType = Handle::objectType,
                                       .objectHandle = std::bit_cast<std::uint64_t>(handle),
                                       .pObjectName = name.c_str()});
  }

 private:
  void create_allocator();
};

}  // namespace pumice::gpu
