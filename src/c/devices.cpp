#include <fmt/ranges.h>

#include "base/platform.h"
#include "c/handles.h"

using namespace pumice;     // NOLINT(*-using-namespace)
using namespace pumice::c;  // NOLINT(*-using-namespace)

namespace {

pumice_device_info info_of(const DeviceInfo& device) {
  pumice_device_info info{.index = device.index, .memory_bytes = device.memory_bytes};
  copy_text(device.name, info.name);
  copy_text(device.kind, info.kind);
  copy_text(device.driver, info.driver);
  copy_text(device.kernel_path, info.kernel_path);
  copy_text(fmt::to_string(fmt::join(device.features, " ")), info.features);
  return info;
}

}  // namespace

pumice_status pumice_set_cache_directory(const char* folder) {
  return guarded([&] { set_cache_directory(path_of(text_at(folder, "folder"))); });
}

pumice_status pumice_devices(pumice_device_info* infos, size_t capacity, size_t* count) {
  return guarded([&] {
    std::vector<pumice_device_info> all;
    for (const DeviceInfo& device : devices()) all.push_back(info_of(device));
    give_list(all, infos, capacity, count, "infos");
  });
}

pumice_status pumice_device_open(const char* selector, pumice_device* device) {
  return created(device, [&] { return Device::open(selector != nullptr ? selector : ""); });
}

pumice_status pumice_device_get_info(pumice_device device, pumice_device_info* info) {
  return guarded([&] { at(info, "info") = info_of(get<Device>(device).info()); });
}

pumice_status pumice_device_flush(pumice_device device) {
  return guarded([&] { get<Device>(device).flush(); });
}

pumice_status pumice_device_synchronize(pumice_device device) {
  return guarded([&] { get<Device>(device).synchronize(); });
}

pumice_status pumice_device_memory(pumice_device device, pumice_memory_stats* stats) {
  return guarded([&] {
    const auto [used, cached, reserved, free, allocations, blocks, made] =
        get<Device>(device).memory();
    at(stats, "stats") = {used, cached, reserved, free, allocations, blocks, made};
  });
}

pumice_status pumice_device_trim(pumice_device device) {
  return guarded([&] { get<Device>(device).trim(); });
}
