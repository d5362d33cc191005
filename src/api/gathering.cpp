#include "api/gathering.h"

#include <algorithm>

#include "api/strided.h"

namespace pumice::api {

void Gathering::order_before(const Compiled& compiled, const Operands& operands) {
  const auto for_each_touch = [&](const auto& visit) {
    for (int i = 0; i < count(operands.tensors()); ++i) {
      const gpu::Slice& memory = Access::impl(*operands.tensors()[i]).memory;
      visit(touched_[gpu::memory_key(*memory.resource)],
            Touch{memory.offset, memory.offset + memory.bytes,
                  std::ranges::count(compiled.mutated, i) != 0});
    }
  };
  bool conflict = compiled.asks;
  for_each_touch([&](const std::vector<Touch>& earlier, const Touch& next) {
    conflict = conflict || std::ranges::any_of(earlier, [&](const Touch& one) {
                 return (one.writes || next.writes) && one.begin < next.end && next.begin < one.end;
               });
  });
  if (conflict) launch();
  for_each_touch([](std::vector<Touch>& earlier, const Touch& next) {
    // All calls may read one scalar, such as the rate of learning.
    const bool is_known = !earlier.empty() && !next.writes && earlier.back().begin == next.begin &&
                          earlier.back().end == next.end;
    if (!is_known) earlier.push_back(next);
  });
}

void Gathering::add(runtime::Job job) {
  job.launcher->add_temporaries(job);
  jobs_.push_back(std::move(job));
}

void Gathering::launch() {
  touched_.clear();
  std::vector<runtime::StatusPtr> statuses;
  for (const runtime::Job& job : jobs_)
    if (job.status) statuses.push_back(job.status);
  runtime::enqueue_together(std::exchange(jobs_, {}));
  for (runtime::StatusPtr& status : statuses) device_.watcher.watch(std::move(status));
}

void call_together(const Device& device, const std::function<void(Gathering*)>& calls) {
  Gathering gathering(Access::impl(device));
  try {
    calls(&gathering);
  } catch (...) {
    // As on the CPU, the calls before the one that failed have their effect.
    gathering.launch();
    throw;
  }
  gathering.launch();
}

}  // namespace pumice::api
