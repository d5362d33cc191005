#pragma once

#include <pumice/export.h>
#include <pumice/handle.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace pumice {

struct DeviceInfo {
  int index = 0;  ///< in devices(); -1 for a device that an application made
  std::string name;
  std::string kind;                ///< "discrete", "integrated", "virtual", "software" or "other"
  std::uint64_t memory_bytes = 0;  ///< of all heaps that tensors may lie in, or PUMICE_MEMORY_LIMIT
  std::string driver;
  std::string kernel_path;            ///< "portable", "khr-matrix" or "nv-matrix2"
  std::vector<std::string> features;  ///< the optional features that Pumice uses
};

/// The devices that offer Vulkan 1.1. Throws Error if there is no Vulkan loader or driver.
PUMICE_API std::vector<DeviceInfo> devices();

/// In bytes. Staging memory on the host counts too.
struct MemoryStats {
  std::int64_t used = 0;      ///< by tensors, allocations, programs and queued work
  std::int64_t cached = 0;    ///< kept for later tensors
  std::int64_t reserved = 0;  ///< taken from the driver, in blocks that hold the other two
  std::int64_t free = 0;      ///< what is left of the budget for tensors, beside what is cached
  // These are counts.
  std::int64_t allocations = 0;       ///< of the buffers, images and Allocations, used or cached
  std::int64_t blocks = 0;            ///< of the VkDeviceMemory objects that hold them
  std::int64_t allocations_made = 0;  ///< since the device was opened; reuse does not count
};

/// How one of a device's fast paths, such as cooperative matrices, did beside its plain twin.
struct PathCheck {
  enum class Outcome : std::uint8_t {
    Passed,
    TwinFailed,  ///< both are wrong in the same elements, so turning it off would not help
    Failed,      ///< it is turned off
    Unusable,    ///< it is off because it needs one that failed, or is laid out otherwise
  };
  std::string name;
  Outcome outcome = Outcome::Passed;
  int problems = 0;   ///< how many it was given
  std::string fault;  ///< one on which it was wrong
};

/// An open GPU. Copies refer to the same device, and threads may share them.
class PUMICE_API Device {
 public:
  /// `selector` is an index or part of a name. If it is empty, PUMICE_DEVICE or else the best GPU
  /// is taken. Opening a device again returns the same one.
  static Device open(std::string_view selector = {});

  const DeviceInfo& info() const;

  /// Submits the queued work to the GPU without waiting for it.
  void flush() const;

  /// Waits for all queued work, and throws if a call failed on the GPU and nobody has seen it.
  void synchronize() const;

  /// Tries each fast path on more problems than the device's first use did. Later processes do
  /// without those that fail.
  std::vector<PathCheck> check() const;

  MemoryStats memory() const;
  /// Waits for all queued work, and gives the driver back all memory that no tensor, allocation,
  /// program or language model uses.
  void trim() const;

  struct Impl;

 private:
  friend struct Access;
  explicit Device(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "Device"> impl_;
};

/// Device::synchronize() on every device from Device::open().
PUMICE_API void synchronize();

/// Sets the folder of the shader and pipeline caches, in place of PUMICE_CACHE_DIR and the default.
/// An empty path turns them off. Call it before the first device is opened.
PUMICE_API void set_cache_directory(const std::filesystem::path& folder);

}  // namespace pumice
