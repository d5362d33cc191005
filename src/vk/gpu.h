// The Vulkan layer as the rest of Pumice sees it, with no Vulkan type in sight.
#pragma once

#include <pumice/device.h>

#include <memory>
#include <vector>

#include "base/capabilities.h"
#include "base/workers.h"
#include "vk/memory.h"
#include "vk/pipelines.h"
#include "vk/stream.h"

namespace pumice::vulkan {
struct DeviceHandles;
}

namespace pumice::gpu {

std::vector<DeviceInfo> list_devices();

/// An open device. It must outlive every resource, pipeline and command buffer that it gave out.
class Gpu {
 public:
  explicit Gpu(int index);
  explicit Gpu(const vulkan::DeviceHandles& handles);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  const DeviceInfo& info() const { return info_; }
  const Capabilities& caps() const;
  /// Gives up some of the capabilities. No other thread may be using the device.
  void narrow_to(const Capabilities& caps);
  /// Differs for each model of GPU and each build of its driver.
  std::string identity() const;
  Core& core() { return *core_; }
  Memory& memory() { return memory_; }
  Pipelines& pipelines() { return pipelines_; }
  Stream& stream() { return stream_; }
  /// For copies between host memory and staging memory. A few cores keep up with any bus.
  Workers& copiers() { return copiers_; }
  /// For shaders that compile while the host runs ahead.
  Workers& compilers() { return compilers_; }

 private:
  Gpu(std::unique_ptr<Core> core, int index);

  std::unique_ptr<Core> core_;
  DeviceInfo info_;
  Memory memory_;
  Pipelines pipelines_;
  Workers compilers_{32};
  Stream stream_;
  Workers copiers_{7};
};

}  // namespace pumice::gpu
