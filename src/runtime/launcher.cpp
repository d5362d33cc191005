#include "runtime/launcher.h"

#include <algorithm>
#include <deque>
#include <map>

#include "runtime/examiner.h"

namespace pumice::runtime {
namespace {

std::vector<const ShaderSource*> sources_of(const plan::Plan& plan) {
  std::vector<const ShaderSource*> sources;
  for (const plan::Step& step : plan.steps) sources.push_back(&step.dispatch.shader);
  return sources;
}

/// `draft` is the plan without the driver's advice, which most often needs none.
std::unique_ptr<Executable> compiled(gpu::Gpu& gpu, const compile::Specialized& stage,
                                     plan::Plan draft) {
  Examiner examiner(gpu);
  const std::vector<ShaderStats> answers =
      gpu.pipelines().tells_statistics() ? examiner(sources_of(draft)) : std::vector<ShaderStats>{};
  for (int i = 0; i < count(answers); ++i)
    if (!plan::suits_driver(draft.steps[i], answers[i], gpu.caps()))
      return std::make_unique<Executable>(gpu, stage);
  return std::make_unique<Executable>(gpu, std::move(draft));
}

void record(const Job& job) {
  const gpu::Ticket ticket = job.launcher->executable().enqueue(job.regions, job.symbols);
  if (job.status) job.status->ticket = ticket;
}

/// Buffers of the pool may serve the next call as soon as the stream has this one, and `lent` is
/// gone.
void let_go_of_pool(Job& job, std::vector<gpu::Slice>& lent) {
  for (gpu::Slice& region : job.regions) lent.push_back(std::exchange(region, gpu::held(region)));
}

/// One dispatch of table.glsl.
struct Table {
  gpu::Launch launch;
  std::vector<std::uint32_t> starts = {};
  std::vector<std::uint32_t> rows = {};
  int64_t groups = 0;
};

/// Adds the dispatches for one step of all jobs.
void add_tables(std::span<const Job> jobs, int step, const Capabilities& caps,
                std::deque<Table>& tables) {
  constexpr int64_t kMostGroups = 1 << 30;
  std::map<const gpu::Pipeline*, Table*> open;
  for (const Job& job : jobs) {
    const Executable& executable = job.launcher->executable();
    if (step >= count(executable.plan().steps)) continue;
    const codegen::Dispatch& dispatch = executable.plan().steps[step].dispatch;
    const int64_t groups = ir::evaluate(dispatch.groups, job.symbols);
    if (groups <= 0) continue;
    const double work = executable.work_of({step}, groups);
    Table*& table = open[executable.pipeline_of(step).get()];
    if (table == nullptr || table->launch.work + work > caps.flops_per_submission ||
        table->groups + groups > kMostGroups)
      table = &tables.emplace_back(gpu::Launch{.pipeline = executable.pipeline_of(step)});
    table->starts.push_back(static_cast<std::uint32_t>(table->groups));
    table->groups += groups;
    table->launch.work += work;
    table->rows.resize(table->rows.size() + dispatch.words.size());
    executable.fill_in({step}, job.regions, job.symbols, table->launch,
                       std::span(table->rows).last(dispatch.words.size()));
  }
}

void record_together(gpu::Gpu& gpu, std::span<const Job> jobs, int steps,
                     const gpu::ResourcePtr& memory) {
  std::deque<Table> tables;
  for (int step = 0; step < steps; ++step) add_tables(jobs, step, gpu.caps(), tables);
  std::vector<std::uint32_t> words;
  std::vector<gpu::Launch> launches;
  for (Table& table : tables) {
    const int64_t offset = std::ssize(words) * 4;
    words.insert(words.end(), table.starts.begin(), table.starts.end());
    words.insert(words.end(), table.rows.begin(), table.rows.end());
    const std::uint64_t address = gpu::address_of(*memory) + offset;
    const int64_t height = ceil_div(table.groups, gpu.caps().workgroups_per_axis);
    gpu::Launch& launch = launches.emplace_back(std::move(table.launch));
    launch.uses.push_back({memory, offset, std::ssize(words) * 4 - offset, false, true});
    launch.push = {static_cast<std::uint32_t>(address), static_cast<std::uint32_t>(address >> 32U),
                   static_cast<std::uint32_t>(table.starts.size()),
                   static_cast<std::uint32_t>(table.groups)};
    launch.pushed = 4;
    launch.groups = {static_cast<std::uint32_t>(ceil_div(table.groups, height)),
                     static_cast<std::uint32_t>(height), 1};
  }
  const int64_t bytes = std::ssize(words) * 4;
  const gpu::ResourcePtr staged = gpu.memory().pooled(bytes, gpu::Heap::Upload);
  gpu::write(*staged, 0, reinterpret_cast<const std::byte*>(words.data()), bytes);
  gpu.stream().copy({staged, 0, bytes}, {memory, 0, bytes});
  const gpu::Ticket ticket = gpu.stream().launch(launches);
  for (const Job& job : jobs)
    if (job.status) job.status->ticket = ticket;
}

}  // namespace

Launcher::Launcher(gpu::Gpu& gpu, compile::Specialized stage, bool in_background)
    : gpu_(gpu), in_background_(in_background) {
  plan::Plan draft = stage.plan();
  needs_status_ = draft.status.has_value();
  errors_ = std::make_shared<const std::vector<std::string>>(draft.errors);
  given_ = draft.shared_regions;
  steps_ = count(draft.steps);
  const int first_port = count(draft.regions) - draft.direct_ports;
  for (int i = given_; i < count(draft.regions); ++i) {
    temporaries_.emplace_back(draft.regions[i], std::nullopt);
    if (i >= first_port) temporaries_.back().second = draft.port_bytes[i - first_port];
  }
  if (!in_background || gpu.pipelines().has(sources_of(draft))) {
    shared_->executable = compiled(gpu, stage, std::move(draft));
    shared_->done = true;
    return;
  }
  shared_->stage = std::move(stage);
  ready_ = shared_->tried.get_future();
  gpu.compilers().start([&gpu, shared = shared_, draft = std::move(draft)]() mutable {
    try {
      shared->executable = compiled(gpu, *shared->stage, std::move(draft));
      shared->stage.reset();
      shared->done = true;
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): executable() has a caller to tell.
    }
    shared->tried.set_value();
  });
}

const Executable& Launcher::executable() const {
  // Only the stream's backlog comes here before it is done, and that does one thing at a time.
  if (!shared_->done) {
    shared_->executable = std::make_unique<Executable>(gpu_, shared_->stage.value());
    shared_->done = true;
  }
  return *shared_->executable;
}

void Launcher::add_temporaries(Job& job) const {
  for (auto [region, bytes] : temporaries_) {
    if (bytes) region.bytes = round_up(std::max<int64_t>(ir::evaluate(*bytes, job.symbols), 1), 16);
    job.regions.push_back({gpu_.memory().pooled(region), 0, region.bytes});
  }
}

void enqueue(Job job) {
  const Launcher& launcher = *job.launcher;
  gpu::Stream& stream = launcher.gpu().stream();
  launcher.add_temporaries(job);
  if (!launcher.is_in_background() || (launcher.is_ready() && stream.leaves_to_caller()))
    return record(job);
  std::vector<gpu::Slice> lent;
  lent.reserve(job.regions.size());
  let_go_of_pool(job, lent);
  stream.later(launcher.awaited(), [job = std::move(job)] { record(job); });
}

void enqueue_together(std::vector<Job> jobs) {
  if (jobs.empty()) return;
  gpu::Gpu& gpu = jobs[0].launcher->gpu();
  gpu::Stream& stream = gpu.stream();
  int steps = 0;
  for (const Job& job : jobs) {
    steps = std::max(steps, job.launcher->steps());
    if (!job.launcher->is_ready()) stream.later(job.launcher->awaited(), [] {});
  }
  const gpu::ResourcePtr table =
      gpu.memory().pooled(Region{std::ssize(jobs) * steps * (codegen::kRowWords + 1) * 4});
  std::vector<gpu::Slice> lent;
  for (Job& job : jobs) let_go_of_pool(job, lent);
  stream.later({}, [&gpu, jobs = std::move(jobs), steps, memory = gpu::held({table}).resource] {
    record_together(gpu, jobs, steps, memory);
  });
}

}  // namespace pumice::runtime
