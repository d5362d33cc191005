#include "runtime/borrowed_run.h"

#include <algorithm>

namespace pumice::runtime {
namespace {

using Between = gpu::Commands::Between;

constexpr std::size_t kMostBorrowedRecordings = 16;
constexpr int64_t kVectorBytes = 16;

bool can_bind(const gpu::Slice& memory, const Capabilities& caps) {
  const gpu::Resource& buffer = *memory.resource;
  return gpu::is_own_buffer(buffer) && gpu::heap_of(buffer) == gpu::Heap::Device &&
         memory.offset % std::max(caps.binding_alignment, kVectorBytes) == 0 &&
         memory.offset + round_up(memory.bytes, kVectorBytes) <= gpu::size_of(buffer);
}

}  // namespace

const BorrowedRuns::Recording& BorrowedRuns::recording_for(const Executable& executable,
                                                           const Symbols& symbols,
                                                           std::span<const gpu::Slice> regions) {
  std::vector<std::int64_t> key = symbols;
  for (const gpu::Slice& region : regions)
    key.insert(key.end(), {static_cast<int64_t>(gpu::serial_of(*region.resource)), region.offset});
  const auto found = std::ranges::find(recordings_, key, &Recording::key);
  if (found != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, found);
    return recordings_.front();
  }
  Recording recording{std::move(key)};
  for (const Executable::Segment& segment : executable.segments(symbols, false)) {
    gpu::Commands& commands = *recording.submissions.emplace_back(gpu_.stream().record());
    commands.barrier(Between::Work);
    executable.add_steps(commands, segment, regions, symbols);
    commands.end();
    commands.disown();
  }
  if (recordings_.size() == kMostBorrowedRecordings) recordings_.pop_back();
  return recordings_.emplace_front(std::move(recording));
}

gpu::Ticket BorrowedRuns::run(const Executable& executable,
                              std::span<const gpu::ResourcePtr> weights, const Symbols& symbols,
                              std::span<const gpu::Slice> inputs,
                              std::span<const gpu::Slice> outputs, int fresh,
                              const gpu::ResourcePtr& status) {
  const plan::Plan& plan = executable.plan();
  gpu::Stream& stream = gpu_.stream();
  std::vector<gpu::Slice> regions(plan.regions.size());
  for (int i = 0; i < plan.shared_regions; ++i) regions[i] = {weights[i]};
  const auto lend = [&](const Place& place, const gpu::Slice& memory) {
    if (plan.is_port(place.region) && memory.bytes > 0 && can_bind(memory, gpu_.caps()))
      regions[place.region] = {memory.resource, memory.offset,
                               round_up(memory.bytes, kVectorBytes)};
  };
  for (int i = 0; i < count(inputs); ++i) lend(plan.inputs[i], inputs[i]);
  // The new contents of an input go to its memory only where the plan has seen that they can.
  for (int i = 0; i < fresh; ++i) lend(plan.outputs[i], outputs[i]);

  // Every submission has this one, which keeps the memory until it has run.
  const gpu::CommandsPtr holder = stream.record();
  for (int i = 0; i < count(regions); ++i) {
    if (!regions[i].resource) {
      Region region = plan.regions[i];
      if (plan.is_port(i)) {
        const ir::Index& bytes = plan.port_bytes[i - count(regions) + plan.direct_ports];
        region.bytes = round_up(std::max<int64_t>(ir::evaluate(bytes, symbols), 1), kVectorBytes);
      }
      regions[i] = {gpu_.memory().pooled(region), 0, region.bytes};
      if (region.is_image()) stream.prepare(regions[i].resource);
    }
    holder->hold(regions[i].resource);
  }
  for (int step = 0; step < count(plan.steps); ++step) holder->hold(executable.pipeline_of(step));
  holder->end();

  const auto slice = [&](const Place& place, int64_t bytes) {
    const gpu::Slice& region = regions[place.region];
    return gpu::Slice{region.resource, region.offset + place.offset, bytes};
  };
  const auto copy = [&](const gpu::Slice& from, const gpu::Slice& to) {
    if (from.bytes > 0 && (from.resource != to.resource || from.offset != to.offset))
      stream.copy(from, to);
  };
  const Recording& recording = recording_for(executable, symbols, regions);
  if (status) copy({status, 0, kStatusBytes}, slice(*plan.status, kStatusBytes));
  for (int i = 0; i < count(inputs); ++i) copy(inputs[i], slice(plan.inputs[i], inputs[i].bytes));
  for (const gpu::CommandsPtr& commands : recording.submissions) stream.submit({commands, holder});
  for (int i = 0; i < count(outputs); ++i)
    copy(slice(plan.outputs[i], outputs[i].bytes), outputs[i]);
  if (status) copy(slice(*plan.status, kStatusBytes), {status, 0, kStatusBytes});
  return stream.show_to_host();
}

}  // namespace pumice::runtime
