// Vulkan leaves it to each driver what it counts, and under which names.
#include "vk/statistics.h"

#include <algorithm>
#include <regex>

namespace pumice::gpu {
namespace {

int value_of(const vk::PipelineExecutableStatisticKHR& statistic) {
  using enum vk::PipelineExecutableStatisticFormatKHR;
  if (statistic.format == eBool32) return statistic.value.b32 != 0 ? 1 : 0;
  if (statistic.format == eFloat64) return static_cast<int>(statistic.value.f64);
  // NVIDIA's driver sets a bit far above the count.
  return static_cast<int>(statistic.value.u64 & 0x7fffffffU);
}

}  // namespace

ShaderStats statistics_of(const Core& core, vk::Pipeline pipeline) {
  const auto executables = core.device.getPipelineExecutablePropertiesKHR({.pipeline = pipeline});
  if (executables.empty()) return {};
  const Capabilities& caps = core.survey.caps;
  ShaderStats stats{.subgroup = static_cast<int>(executables[0].subgroupSize)};
  // How many of the narrowest subgroups this one is.
  const int width = caps.subgroup != 0 ? std::max(stats.subgroup / caps.subgroup, 1) : 1;
  // Memory that a thread has for itself holds spills, and arrays that did not get registers.
  // Scalar registers spill into vector ones, which are counted.
  static const std::regex counts_spills("spills|spill count|spilled vgprs|stp count",
                                        std::regex::icase);
  static const std::regex counts_bytes("scratch.*(size|usage).*|local memory size|tls size",
                                       std::regex::icase);
  int bytes = 0;
  for (const auto& statistic :
       core.device.getPipelineExecutableStatisticsKHR({.pipeline = pipeline})) {
    const std::string name = statistic.name;
    const int value = value_of(statistic);
    if (std::regex_match(name, counts_spills)) stats.spills += value;
    if (std::regex_match(name, counts_bytes)) bytes += value;
    if (name == "VGPRs" || name == "numUsedVgprs" || name == "Register Count")
      stats.registers = value;
    // Adreno's hold four words, and Intel's eight, which a subgroup's lanes share.
    if (name == "Registers used") stats.registers = 4 * value;
    if (name == "Max live registers") stats.registers = 8 * value / std::max(stats.subgroup, 8);
    // Radeon's are counted in the narrowest subgroups.
    if (name == "Subgroups per SIMD") stats.waves = value / width;
  }
  if (stats.spills == 0) stats.spills = bytes;
  return stats;
}

}  // namespace pumice::gpu
