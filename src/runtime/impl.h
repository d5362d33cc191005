// What lies behind the public Device and Tensor.
#pragma once

#include <pumice/pumice.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "vk/gpu.h"

namespace pumice {

/// The status word of a call whose kernels check their indices.
struct CallStatus {
  gpu::Ticket ticket = 0;
  gpu::ResourcePtr word;  ///< in download memory
  std::shared_ptr<const std::vector<std::string>> messages;
  std::atomic<bool> reported = false;
  std::atomic<bool> known_good = false;

  /// Once the call has ended: the number of the check that failed, from 1, or else 0.
  std::uint32_t code();
  void throw_if_failed();
};

struct Device::Impl {
  explicit Impl(int index) : gpu(index) {}

  /// Remembers a call, so that synchronize() reports its failure if nobody reads its outputs.
  void watch(std::shared_ptr<CallStatus> status);
  void synchronize();

  gpu::Gpu gpu;

 private:
  void settle_watched(gpu::Ticket up_to);

  std::mutex mutex_;
  std::vector<std::shared_ptr<CallStatus>> watched_;
  std::shared_ptr<CallStatus> failed_;
};

struct Tensor::Impl {
  Device device;
  DType dtype;
  Sizes sizes;
  gpu::Slice data;                                    ///< dense and row-major
  std::vector<std::shared_ptr<CallStatus>> statuses;  ///< of the calls that it comes from
};

/// The way in and out of the public classes.
struct Access {
  template <typename Public>
  static auto& impl(const Public& object) {
    return *object.impl_;
  }
  template <typename Public>
  static Public wrap(std::shared_ptr<typename Public::Impl> impl) {
    return Public(std::move(impl));
  }
};

inline gpu::Gpu& gpu_of(const Device& device) { return Access::impl(device).gpu; }

/// A new upload buffer with these bytes in it.
gpu::Slice stage(gpu::Gpu& gpu, std::span<const std::byte> bytes);

}  // namespace pumice
