#include "runtime/executable.h"

#include "base/log.h"
#include "runtime/impl.h"

namespace pumice::runtime {
namespace {

using Between = gpu::Commands::Between;
using Kind = ir::Layout::Kind;

/// A step's time in the unit of Capabilities::flops_per_submission.
double work_of(const plan::Step& step) {
  constexpr double kFlopsPerByte = 10;
  return step.dispatch.flops + kFlopsPerByte * traffic(step);
}

}  // namespace

double traffic(const plan::Step& step) {
  double bytes = 0;
  for (const plan::Binding& binding : step.dispatch.bindings)
    bytes += static_cast<double>(binding.place.bytes);
  return bytes;
}

Executable::Executable(gpu::Gpu& gpu, plan::Plan plan)
    : gpu_(gpu), plan_(std::move(plan)), memory_(plan_.regions.size()) {
  if (debugging(Debug::Plan)) log_line("plan:\n" + plan::to_string(plan_));
  std::vector<const ShaderSource*> sources;
  for (const plan::Step& step : plan_.steps) {
    if (!step.upload) sources.push_back(&step.dispatch.shader);
  }
  const auto [pipelines, compiled] = gpu.pipelines().get(sources);
  compiled_ = compiled;
  auto next = pipelines.begin();
  for (plan::Step& step : plan_.steps) {
    pipelines_.push_back(step.upload ? nullptr : *next++);
    step.dispatch.shader = {};
  }
}

bool Executable::bind(std::vector<gpu::ResourcePtr>& buffers) {
  bool replaced = false;
  std::vector<gpu::ResourcePtr> memory = memory_;
  std::vector<gpu::ResourcePtr> grown = buffers;
  gpu::CommandsPtr preparation;
  std::size_t next = 0;
  for (int i = 0; i < count(memory); ++i) {
    const plan::Region& region = plan_.regions[i];
    if (region.kind == Kind::Buffer) {
      gpu::ResourcePtr& buffer = next < grown.size() ? grown[next] : grown.emplace_back();
      ++next;
      if (!buffer || gpu::size_of(*buffer) < region.bytes) {
        replaced |= buffer != nullptr;
        buffer = gpu_.memory().buffer(region.bytes);
      }
      memory[i] = buffer;
    } else if (!memory[i]) {
      memory[i] = gpu_.memory().image(region.extents, region.kind == Kind::Texture3D,
                                      region.texel_type == DType::Float16);
      if (!preparation) preparation = gpu_.stream().record();
      preparation->prepare(memory[i]);
    }
  }
  if (preparation) {
    preparation->end();
    gpu_.stream().submit({preparation});
  }
  // Nothing changes unless all went well.
  memory_ = std::move(memory);
  buffers = std::move(grown);
  return replaced;
}

void Executable::unbind() {
  for (int i = 0; i < count(memory_); ++i) {
    if (plan_.regions[i].kind == Kind::Buffer) memory_[i].reset();
  }
}

void Executable::add_step(gpu::Commands& commands, int index, const Symbols& symbols) const {
  const codegen::Dispatch& dispatch = plan_.steps[index].dispatch;
  const int64_t groups = ir::evaluate(dispatch.groups, symbols);
  if (groups <= 0) return;
  std::vector<std::uint32_t> words;
  for (const ir::Index& word : dispatch.words)
    words.push_back(static_cast<std::uint32_t>(ir::evaluate(word, symbols)));
  std::vector<gpu::Slice> slices;
  for (const plan::Binding& binding : dispatch.bindings) {
    gpu::Slice whole = slice(binding.place, binding.place.bytes);
    if (binding.address_word < 0) {
      slices.push_back(std::move(whole));
      continue;
    }
    const std::uint64_t address = gpu::address_of(*whole.resource) + whole.offset;
    words[binding.address_word] = static_cast<std::uint32_t>(address);
    words[binding.address_word + 1] = static_cast<std::uint32_t>(address >> 32U);
    commands.keep(whole.resource);
  }
  commands.dispatch(pipelines_[index], slices, words, groups);
}

std::vector<gpu::CommandsPtr> Executable::record(const Symbols& symbols) const {
  std::vector<gpu::CommandsPtr> parts{gpu_.stream().record()};
  parts.back()->barrier(Between::Work);
  double work = 0;
  for (int i = 0; i < count(plan_.steps); ++i) {
    const plan::Step& step = plan_.steps[i];
    if (work > gpu_.caps().flops_per_submission) {
      parts.back()->end();
      parts.push_back(gpu_.stream().record());
      work = 0;
    }
    if (step.barrier) parts.back()->barrier(Between::Shaders);
    add_step(*parts.back(), i, symbols);
    work += work_of(step);
  }
  parts.back()->barrier(Between::Work);
  parts.back()->end();
  return parts;
}

gpu::CommandsPtr Executable::record_timed(const Symbols& symbols) const {
  gpu::CommandsPtr commands = gpu_.stream().record();
  commands->reserve_timestamps(count(plan_.steps) + 1);
  commands->barrier(Between::Work);
  commands->timestamp();
  for (int i = 0; i < count(plan_.steps); ++i) {
    add_step(*commands, i, symbols);
    commands->barrier(i + 1 < count(plan_.steps) ? Between::Shaders : Between::Work);
    commands->timestamp();
  }
  commands->end();
  return commands;
}

void Executable::run_once() const {
  constexpr int64_t kStagingBytes = 16 << 20;
  gpu::Stream& stream = gpu_.stream();
  gpu::CommandsPtr commands;
  gpu::ResourcePtr staging;
  int64_t staged = 0;
  double work = 0;
  gpu::Ticket previous = 0;
  // One batch runs while the host fills the next.
  const auto flush = [&] {
    if (commands) {
      commands->end();
      stream.wait(std::exchange(previous, stream.submit({commands})));
    }
    commands = stream.record();
    commands->barrier(Between::Work);
    staging = nullptr;
    staged = 0;
    work = 0;
  };
  flush();
  for (int i = 0; i < count(plan_.steps); ++i) {
    const plan::Step& step = plan_.steps[i];
    if (work > gpu_.caps().flops_per_submission) flush();
    if (step.barrier) commands->barrier(Between::Work);
    work += work_of(step);
    if (!step.upload) {
      add_step(*commands, i, {});
      continue;
    }
    const plan::Place& place = step.dispatch.bindings[0].place;
    for (int64_t done = 0; done < std::ssize(step.upload->data);) {
      if (staged == kStagingBytes) flush();
      if (!staging) staging = gpu_.memory().pooled(kStagingBytes, gpu::Heap::Upload);
      const int64_t bytes = std::min(std::ssize(step.upload->data) - done, kStagingBytes - staged);
      gpu::write(*staging, staged, step.upload->data.data() + done, bytes);
      commands->copy({staging, staged, bytes}, memory_[place.region], place.offset + done);
      done += bytes;
      staged = round_up(staged + bytes, 16);
    }
  }
  flush();
  stream.wait(previous);
}

}  // namespace pumice::runtime
