#include "torch_devices.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "api/strided.h"
#include "api/timeline.h"

namespace pumice::python {
namespace {

/// It is never destroyed, since tensors may be freed while the process exits.
struct Devices {
  std::vector<DeviceInfo> found;
  std::map<int, Device> open;
  bool timing = false;
};

Devices& all() {
  static auto* const one = new Devices;
  return *one;
}

const std::vector<DeviceInfo>& found() {
  if (all().found.empty()) all().found = api::devices_by_preference();
  return all().found;
}

thread_local int current = 0;  // NOLINT(*-non-const-global-variables)

void bind_timing(nb::module_& m) {
  nb::class_<api::Event>(m, "Event")
      .def("__init__", [](api::Event* self, int index,
                          bool timed) { new (self) api::Event(torch_device(index), timed); })
      .def("is_reached", &api::Event::is_reached, WithoutGil())
      .def("wait", &api::Event::wait, Interruptibly())
      .def("microseconds_since", &api::Event::microseconds_since, Interruptibly());
  nb::class_<api::TimedWork>(m, "TimedWork")
      .def_ro("asked_at", &api::TimedWork::asked_at)
      .def_ro("begin", &api::TimedWork::begin)
      .def_ro("microseconds", &api::TimedWork::microseconds);
  m.def("is_idle", [](int index) {
    const Device& device = torch_device(index);
    const nb::gil_scoped_release released;
    return api::is_idle(device);
  });
  m.def("start_timing", [] {
    for (const auto& entry : all().open) api::start_timing(entry.second);
    all().timing = true;
  });
  m.def("stop_timing", [] {
    all().timing = false;
    std::map<int, std::vector<api::TimedWork>> work;
    for (const auto& [index, device] : all().open) work[index] = api::stop_timing(device);
    return work;
  });
}

}  // namespace

const Device& torch_device(int index) {
  std::map<int, Device>& open = all().open;
  if (const auto known = open.find(index); known != open.end()) return known->second;
  if (index < 0 || index >= std::ssize(found()))
    throw Error("there is no vulkan:" + std::to_string(index) + "; the count of devices is " +
                std::to_string(found().size()));
  const Device device = Device::open(index == 0 ? "" : std::to_string(found()[index].index));
  api::keep_memory_for_repeats(device);
  if (all().timing) api::start_timing(device);
  return open.emplace(index, device).first->second;
}

int torch_index_of(const Device& device) {
  const auto known = std::ranges::find(found(), device.info().index, &DeviceInfo::index);
  if (known == found().end())
    throw Error(device.info().name + " is not among PyTorch's vulkan devices");
  return static_cast<int>(known - found().begin());
}

int current_index() { return current; }

void bind_torch_devices(nb::module_& m) {
  bind_timing(m);
  m.def("torch_devices", found, nb::rv_policy::copy);
  m.def("open_torch_devices", [] {
    std::vector<int> indices;
    for (const auto& entry : all().open) indices.push_back(entry.first);
    return indices;
  });
  m.def("current_index", current_index);
  m.def("set_current_index", [](int index) { current = index; });
  m.def("torch_device_info", [](int index) { return torch_device(index).info(); });
  m.def("torch_memory", [](int index, bool resets_peaks) {
    return api::memory_of(torch_device(index), resets_peaks);
  });
  m.def("limit_memory",
        [](int index, double share) { api::limit_memory(torch_device(index), share); });
  m.def("counters", [] { return api::counters_of(torch_device(current)); });
  m.def("wait_for_device", [](int index) {
    const Device& device = torch_device(index);
    interruptibly([&] { device.synchronize(); });
  });
  m.def("trim", [](int index) { torch_device(index).trim(); });
}

}  // namespace pumice::python
