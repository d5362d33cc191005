#include "runtime/executable.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "runtime/examiner.h"

namespace pumice::runtime {
namespace {

using Between = gpu::Commands::Between;

/// Gives the launch its share of `groups`. Those beyond an axis fill rows. Returns the number of
/// its first workgroup.
int64_t share_out(int64_t groups, Executable::Turn turn, int64_t per_axis, gpu::Launch& launch) {
  if (groups <= per_axis) {
    const int64_t first = groups * turn.piece / turn.pieces;
    launch.groups[0] = groups * (turn.piece + 1) / turn.pieces - first;
    return first;
  }
  const int64_t rows = ceil_div(ceil_div(groups, turn.pieces), per_axis);
  launch.groups[0] = ceil_div(groups, rows * turn.pieces);
  launch.groups[1] = rows;
  return rows * launch.groups[0] * turn.piece;
}

/// Whether a step since the last barrier may write to the status word.
bool follows_report(std::span<const plan::Step> steps, int step) {
  for (; step > 0 && !steps[step].barrier; --step)
    if (std::ranges::any_of(steps[step - 1].dispatch.bindings, &plan::Binding::shared_status))
      return true;
  return false;
}

}  // namespace

gpu::ResourcePtr allocate(gpu::Gpu& gpu, const Region& region) {
  gpu::ResourcePtr resource = gpu.memory().allocate(region);
  if (region.is_image()) gpu.stream().prepare(resource);
  return resource;
}

Executable::Executable(gpu::Gpu& gpu, plan::Plan plan, bool trial) : gpu_(gpu) {
  make_pipelines(std::move(plan), trial);
}

Executable::Executable(gpu::Gpu& gpu, const compile::Specialized& stage) : gpu_(gpu) {
  Examiner examiner(gpu);
  plan::Settings settings = stage.settings;
  if (gpu.pipelines().tells_statistics()) settings.ask = std::ref(examiner);
  make_pipelines(plan::make_plan(stage.graph, stage.memory, stage.size_class, settings), false);
  compiled_ += examiner.shaders_compiled();
}

void Executable::make_pipelines(plan::Plan plan, bool trial) {
  plan_ = std::move(plan);
  errors_ = std::make_shared<const std::vector<std::string>>(std::move(plan_.errors));
  memory_.resize(plan_.regions.size());
  std::vector<const ShaderSource*> sources;
  for (const plan::Step& step : plan_.steps)
    if (!step.upload) sources.push_back(&step.dispatch.shader);
  const auto [pipelines, compiled] = gpu_.pipelines().get(sources, trial);
  compiled_ = compiled;
  auto next = pipelines.begin();
  for (plan::Step& step : plan_.steps) {
    pipelines_.push_back(step.upload ? nullptr : *next++);
    if (!step.upload) step.stats = stats_of(*pipelines_.back());
    step.dispatch.shader = {};
    work_.push_back(plan::work_of(step));
  }
  if (debugging(Debug::Plan))
    log_line("plan:\n" + plan::to_string(plan_) + plan::list_tiles(plan_, gpu_.caps()));
}

bool Executable::bind(std::span<const gpu::ResourcePtr> shared,
                      std::vector<gpu::ResourcePtr>& arena) {
  bool replaced = false;
  std::vector<gpu::Slice> memory = memory_;
  std::vector<gpu::ResourcePtr> grown = arena;
  std::size_t next = 0;
  for (int i = 0; i < count(memory) - plan_.direct_ports; ++i) {
    const Region& region = plan_.regions[i];
    if (i < plan_.shared_regions) {
      // State that grows has less memory than its place.
      memory[i] = {shared[i], 0, region.is_image() ? 0 : gpu::size_of(*shared[i])};
    } else if (!region.is_image()) {
      gpu::ResourcePtr& buffer = next < grown.size() ? grown[next] : grown.emplace_back();
      ++next;
      if (!buffer || gpu::size_of(*buffer) < region.bytes) {
        replaced |= buffer != nullptr;
        buffer = allocate(gpu_, region);
      }
      memory[i] = {buffer};
    } else if (!memory[i].resource) {
      memory[i] = {allocate(gpu_, region)};
    }
  }
  // Nothing changes unless all went well.
  memory_ = std::move(memory);
  arena = std::move(grown);
  return replaced;
}

void Executable::unbind() {
  for (int i = 0; i < count(memory_); ++i)
    if (!plan_.regions[i].is_image()) memory_[i] = {};
}

int Executable::pieces_of(int step, const Symbols& symbols) const {
  const codegen::Dispatch& dispatch = plan_.steps[step].dispatch;
  if (dispatch.first_group_word < 0) return 1;
  const auto pieces =
      static_cast<int64_t>(std::ceil(work_[step] / gpu_.caps().flops_per_submission));
  // With fewer workgroups than multiprocessors, a piece would end no sooner.
  const int64_t most =
      ceil_div(ir::evaluate(dispatch.groups, symbols), gpu_.caps().multiprocessors);
  return static_cast<int>(std::max<int64_t>(std::min(pieces, most), 1));
}

std::vector<Executable::Turn> Executable::turns(const Symbols& symbols) const {
  const std::vector<plan::Step>& steps = plan_.steps;
  std::vector<Turn> all;
  all.reserve(steps.size());
  for (int first = 0, end = 0; first < count(steps); first = end) {
    while (end < count(steps) && steps[end].loop == steps[first].loop) ++end;
    const int64_t rounds = ir::evaluate(steps[first].rounds, symbols);
    for (int round = 0; round < rounds; ++round) {
      for (int step = first; step < end; ++step) {
        const int pieces = pieces_of(step, symbols);
        for (int piece = 0; piece < pieces; ++piece) all.push_back({step, round, piece, pieces});
      }
    }
  }
  return all;
}

std::optional<gpu::Launch> Executable::launch_of(Turn turn, std::span<const gpu::Slice> last,
                                                 const Symbols& symbols) const {
  const int index = turn.step;
  const codegen::Dispatch& dispatch = plan_.steps[index].dispatch;
  std::array<int64_t, 3> grid{ir::evaluate(dispatch.groups, symbols), 1, 1};
  if (dispatch.grid)
    for (int axis = 0; axis < 3; ++axis)
      grid.at(axis) = ir::evaluate(dispatch.grid->at(axis), symbols);
  if (std::ranges::min(grid) <= 0) return {};
  gpu::Launch launch{.pipeline = pipelines_[index],
                     .pushed = static_cast<std::uint32_t>(dispatch.words.size()),
                     .work = dispatch.grid ? work_of(turn) : work_of(turn, grid[0])};
  std::ranges::copy(grid, launch.groups.begin());
  const int64_t first_group =
      dispatch.grid ? 0 : share_out(grid[0], turn, gpu_.caps().workgroups_per_axis, launch);
  launch.uses.reserve(dispatch.bindings.size());
  fill_in(turn, last, symbols, launch, launch.push);
  if (dispatch.first_group_word >= 0)
    launch.push.at(dispatch.first_group_word) = static_cast<std::uint32_t>(first_group);
  return launch;
}

double Executable::work_of(Turn turn, int64_t groups) const {
  return work_of(turn) * static_cast<double>(groups) /
         static_cast<double>(plan_.steps[turn.step].dispatch.most_groups);
}

void Executable::fill_in(Turn turn, std::span<const gpu::Slice> last, const Symbols& symbols,
                         gpu::Launch& launch, std::span<std::uint32_t> words) const {
  const codegen::Dispatch& dispatch = plan_.steps[turn.step].dispatch;
  if (dispatch.words.size() > words.size()) fail("internal: a step has too many words");
  std::ranges::transform(dispatch.words, words.begin(), [&](const ir::Index& word) {
    return static_cast<std::uint32_t>(word.varies() ? turn.round : ir::evaluate(word, symbols));
  });
  for (const plan::Binding& binding : dispatch.bindings) {
    launch.shares_writes |= binding.shared_status || binding.writes_part;
    const Place& place = binding.place;
    const int position = place.region - count(memory_) + count(last);
    const gpu::Slice& region = position >= 0 ? last[position] : memory_[place.region];
    const int64_t offset = region.offset + place.offset;
    // A caller's tensor may be smaller than the largest of the size class.
    const int64_t bytes =
        region.bytes > 0 ? std::min(place.bytes, region.bytes - place.offset) : place.bytes;
    launch.uses.push_back(
        {region.resource, offset, bytes, binding.writes, binding.address_word >= 0});
    if (binding.address_word < 0) continue;
    const std::uint64_t address = gpu::address_of(*region.resource) + offset;
    words[binding.address_word] = static_cast<std::uint32_t>(address);
    words[binding.address_word + 1] = static_cast<std::uint32_t>(address >> 32U);
  }
}

void Executable::add_step(gpu::Commands& commands, Turn turn, std::span<const gpu::Slice> last,
                          const Symbols& symbols) const {
  if (const auto launch = launch_of(turn, last, symbols)) commands.dispatch(*launch);
}

void Executable::add_steps(gpu::Commands& commands, const Segment& segment,
                           std::span<const gpu::Slice> last, const Symbols& symbols) const {
  // Steps may report failures side by side, but validation takes that for a hazard if they are in
  // two command buffers.
  if (!segment.turns.empty() && follows_report(plan_.steps, segment.turns[0].step))
    commands.barrier(Between::Shaders);
  for (const Turn turn : segment.turns) {
    if (plan_.steps[turn.step].barrier || turn.piece > 0) commands.barrier(Between::Shaders);
    add_step(commands, turn, last, symbols);
  }
}

gpu::Ticket Executable::enqueue(std::span<const gpu::Slice> regions, const Symbols& symbols) const {
  if (plan_.steps.size() == 1 && plan_.steps[0].loop < 0 && pieces_of(0, symbols) == 1) {
    const auto launch = launch_of({}, regions, symbols);
    return launch ? gpu_.stream().launch({&*launch, 1}) : 0;
  }
  std::vector<gpu::Launch> launches;
  for (const Turn turn : turns(symbols))
    if (auto launch = launch_of(turn, regions, symbols)) launches.push_back(*std::move(launch));
  return gpu_.stream().launch(launches);
}

std::vector<bool> Executable::steps_of_each_call() const {
  // A few steps between two such are recorded sooner than a command buffer of their own starts.
  constexpr int kFewSteps = 4;
  std::vector<bool> fresh(plan_.steps.size());
  int last = -1;
  for (int i = 0; i < count(fresh); ++i) {
    if (std::ranges::none_of(plan_.steps[i].dispatch.bindings, [&](const plan::Binding& binding) {
          return plan_.is_port(binding.place.region);
        }))
      continue;
    for (int near = i - last <= kFewSteps ? last + 1 : i; near <= i; ++near)
      fresh[near] = plan_.steps[near].loop < 0;
    last = i;
  }
  return fresh;
}

std::vector<Executable::Segment> Executable::segments(const Symbols& symbols, bool by_ports) const {
  const std::vector<bool> fresh =
      by_ports ? steps_of_each_call() : std::vector<bool>(plan_.steps.size());
  std::vector<Segment> segments;
  double work = 0;
  for (const Turn turn : turns(symbols)) {
    const bool full = work > 0 && work + work_of(turn) > gpu_.caps().flops_per_submission;
    if (full) segments.back().submits = true;
    if (segments.empty() || full || fresh[turn.step] != fresh[segments.back().turns[0].step])
      segments.emplace_back();
    segments.back().turns.push_back(turn);
    work = (full ? 0 : work) + work_of(turn);
  }
  return segments;
}

std::vector<Executable::Segment> Executable::record(const Symbols& symbols) const {
  const std::vector<bool> fresh = steps_of_each_call();
  std::vector<Segment> segments = this->segments(symbols, true);
  for (Segment& segment : segments) {
    if (fresh[segment.turns[0].step]) continue;
    segment.commands = gpu_.stream().record();
    add_steps(*segment.commands, segment, {}, symbols);
    segment.commands->end();
  }
  return segments;
}

}  // namespace pumice::runtime
