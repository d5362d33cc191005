#include "runtime/run.h"

#include <algorithm>
#include <utility>

#include "runtime/status.h"

namespace pumice::runtime {

using Between = gpu::Commands::Between;

Run::Run(gpu::Gpu& gpu, const Executable& executable, Symbols symbols, bool status_is_zero)
    : gpu_(gpu),
      executable_(executable),
      symbols_(std::move(symbols)),
      ports_(executable.plan().direct_ports) {
  open().barrier(Between::Work);
  if (const auto& status = executable.plan().status; status && !status_is_zero) {
    open().zero(slice(*status, kStatusBytes));
    copies_in_ = true;
  }
}

gpu::Commands& Run::open() {
  if (!open_) open_ = gpu_.stream().record();
  return *open_;
}

void Run::close() {
  if (!open_) return;
  open_->end();
  closed_.push_back(std::exchange(open_, nullptr));
}

gpu::Slice& Run::port(int region) {
  return ports_[region - count(executable_.plan().regions) + count(ports_)];
}

bool Run::lend(const Place& place, const gpu::Slice& memory) {
  constexpr int64_t kVectorBytes = 16;
  if (!executable_.plan().is_port(place.region) || memory.bytes == 0) return false;
  const gpu::Resource& buffer = *memory.resource;
  const int64_t bytes = round_up(memory.bytes, kVectorBytes);
  const bool usable = gpu::is_own_buffer(buffer) &&
                      (gpu::heap_of(buffer) == gpu::Heap::Device || gpu_.caps().unified_memory) &&
                      memory.offset % std::max(gpu_.caps().binding_alignment, kVectorBytes) == 0 &&
                      memory.offset + bytes <= gpu::size_of(buffer);
  if (usable) port(place.region) = {memory.resource, memory.offset, bytes};
  return usable;
}

gpu::Slice Run::slice(const Place& place, int64_t bytes) {
  const bool is_port = executable_.plan().is_port(place.region);
  if (is_port && !port(place.region).resource)
    port(place.region) = {gpu_.memory().pooled(Region{place.bytes}), 0, place.bytes};
  const gpu::Slice& region = is_port ? port(place.region) : executable_.memory(place.region);
  return {region.resource, region.offset + place.offset, bytes};
}

void Run::bring_in(int input, const gpu::Slice& data) {
  const Place& place = executable_.plan().inputs[input];
  if (data.bytes == 0 || lend(place, data)) return;
  const gpu::Slice target = slice(place, data.bytes);
  open().copy(data, target.resource, target.offset);
  copies_in_ = true;
}

void Run::take_out(const Place& place, const gpu::Slice& target, bool shared) {
  // Without a second queue, only a mapping lets a later read overtake the next call.
  to_host_ |= gpu::heap_of(*target.resource) == gpu::Heap::Download ||
              ((gpu_.caps().unified_memory || !gpu_.stream().has_side_queue()) &&
               gpu::is_mapped(*target.resource));
  if (shared || !lend(place, target)) copies_out_.emplace_back(slice(place, target.bytes), target);
}

void Run::start_steps() {
  const plan::Plan& plan = executable_.plan();
  for (int i = count(plan.regions) - plan.direct_ports; i < count(plan.regions); ++i)
    slice({i, 0, plan.regions[i].bytes}, 0);
  if (copies_in_) open().barrier(Between::Work);
}

gpu::Ticket Run::finish(std::span<const Executable::Segment> segments) {
  start_steps();
  for (const Executable::Segment& segment : segments) {
    if (segment.commands) {
      close();
      closed_.push_back(segment.commands);
    } else {
      executable_.add_steps(open(), segment, ports_, symbols_);
    }
    if (!segment.submits) continue;
    close();
    gpu_.stream().submit(std::exchange(closed_, {}));
  }
  if (!copies_out_.empty()) open().barrier(Between::Work);
  for (const auto& [from, to] : copies_out_) open().copy(from, to.resource, to.offset);
  if (to_host_) open().barrier(Between::Host);
  close();
  return gpu_.stream().submit(std::move(closed_));
}

std::vector<double> Run::time() {
  start_steps();
  const std::vector<Executable::Turn> turns = executable_.turns(symbols_);
  std::vector<double> times(executable_.plan().steps.size());
  for (int first = 0, end = 0; first < count(turns); first = end) {
    double work = executable_.work_of(turns[end++]);
    while (end < count(turns) &&
           (work += executable_.work_of(turns[end])) <= gpu_.caps().flops_per_submission)
      ++end;
    gpu::Commands& commands = open();
    std::vector<gpu::Timestamp> stamps;
    commands.timestamp(stamps.emplace_back(gpu_.stream().clock().reserve()));
    for (int i = first; i < end; ++i) {
      executable_.add_step(commands, turns[i], ports_, symbols_);
      commands.barrier(Between::Shaders);
      commands.timestamp(stamps.emplace_back(gpu_.stream().clock().reserve()));
    }
    close();
    const std::vector<gpu::CommandsPtr> submitted = std::exchange(closed_, {});
    gpu_.stream().wait(gpu_.stream().submit(submitted));
    for (int i = first; i < end; ++i)
      times[turns[i].step] += stamps[i - first + 1].microseconds_since(stamps[i - first]);
  }
  return times;
}

}  // namespace pumice::runtime
