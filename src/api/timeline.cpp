#include "api/timeline.h"

#include "api/impl.h"

namespace pumice::api {

Event::Event(Device device, bool timed)
    : device_(std::move(device)), mark_(gpu_of(device_).stream().mark(timed)) {}

bool Event::is_reached() const {
  if (!gpu_of(device_).stream().has_reached(mark_->ticket)) return false;
  wait();
  return true;
}

void Event::wait() const {
  gpu_of(device_).stream().wait(*mark_);
  Access::impl(device_).watcher.check(mark_->ticket);
}

double Event::microseconds_since(const Event& other) const {
  if (&gpu_of(device_) != &gpu_of(other.device_)) fail("the events are on different devices");
  if (!mark_->time || !other.mark_->time)
    fail("both events must be created with enable_timing=True");
  wait();
  other.wait();
  return mark_->time->microseconds_since(*other.mark_->time);
}

bool is_idle(const Device& device) {
  if (!gpu_of(device).stream().is_idle()) return false;
  device.synchronize();
  return true;
}

void start_timing(const Device& device) { gpu_of(device).stream().start_timing(); }

std::vector<TimedWork> stop_timing(const Device& device) {
  const std::vector<gpu::Span> spans = gpu_of(device).stream().stop_timing();
  std::vector<TimedWork> all;
  for (const auto& [asked, begin, end] : spans) {
    all.push_back({std::chrono::nanoseconds(asked.time_since_epoch()).count(),
                   begin.microseconds_since(spans[0].begin), end.microseconds_since(begin)});
  }
  return all;
}

}  // namespace pumice::api
