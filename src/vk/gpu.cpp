#include "vk/gpu.h"

#include <fmt/ranges.h>

#include "base/log.h"
#include "base/math.h"
#include "vk/core.h"
#include "vk/fork.h"

namespace pumice::gpu {
namespace {

std::string kind_of(vk::PhysicalDeviceType type) {
  switch (type) {
    case vk::PhysicalDeviceType::eDiscreteGpu:
      return "discrete";
    case vk::PhysicalDeviceType::eIntegratedGpu:
      return "integrated";
    case vk::PhysicalDeviceType::eVirtualGpu:
      return "virtual";
    case vk::PhysicalDeviceType::eCpu:
      return "software";
    default:
      return "other";
  }
}

DeviceInfo describe(const Survey& survey, int index) {
  const Capabilities& caps = survey.caps;
  DeviceInfo info{index,
                  survey.properties.deviceName,
                  kind_of(survey.properties.deviceType),
                  survey.memory_bytes,
                  survey.driver,
                  std::string(caps.kernel_path())};
  const auto note = [&](bool present, std::string_view name) {
    if (present) info.features.emplace_back(name);
  };
  note(caps.float16, "float16");
  note(caps.float64, "float64");
  note(caps.int64, "int64");
  note(caps.subgroup != 0, fmt::format("subgroups of {}", fmt::join(caps.subgroup_sizes(), "/")));
  note(caps.has_matrix(),
       fmt::format("matrices of {}x{}x{}", caps.matrix.m, caps.matrix.n, caps.matrix.k));
  note(caps.rounds_halves, "float16 rounding");
  note(caps.half_dot,
       caps.emulates_half_dot ? "emulated float16 dot products" : "float16 dot products");
  note(caps.integer_dot != IntegerDot::None, caps.integer_dot == IntegerDot::Mixed
                                                 ? "int8 dot products of mixed signs"
                                                 : "int8 dot products");
  note(caps.integer_matrix.m != 0, "int8 matrices");
  note(caps.matrix_reductions, "matrix reductions");
  note(caps.bfloat16_matrix, "bfloat16 matrices");
  note(caps.fragments, "matrix fragments");
  note(caps.emulates_fragments, "emulated matrix fragments");
  note(caps.buffer_address, "buffer addresses");
  note(caps.unified_memory, "unified memory");
  return info;
}

std::unique_ptr<Core> open(int index) {
  return vulkan_call("open the device",
                     [&] { return std::make_unique<Core>(survey_devices().at(index)); });
}

}  // namespace

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> infos;
  for (const Survey& survey : survey_devices()) infos.push_back(describe(survey, count(infos)));
  return infos;
}

Gpu::Gpu(int index) : Gpu(open(index), index) {}

Gpu::Gpu(const vulkan::DeviceHandles& handles)
    : Gpu(vulkan_call("adopt the device", [&] { return std::make_unique<Core>(handles); }), -1) {}

Gpu::Gpu(std::unique_ptr<Core> core, int index)
    : core_(std::move(core)),
      info_(describe(core_->survey, index)),
      memory_(*core_, [this] { stream_.wait_idle(); }),
      pipelines_(*core_),
      stream_(*core_) {}

void Gpu::narrow_to(const Capabilities& caps) {
  core_->survey.caps = caps;
  info_ = describe(core_->survey, info_.index);
}

std::string Gpu::identity() const { return core_->survey.identity(); }

Gpu::~Gpu() {
  if (is_in_bad_fork()) {
    std::ignore = core_.release();
    copiers_.abandon();
    compilers_.abandon();
    return;
  }
  try {
    pipelines_.save();
  } catch (const Error& error) {
    log_line(error.what());
  }
}

const Capabilities& Gpu::caps() const { return core_->survey.caps; }

}  // namespace pumice::gpu
