#include "vk/stream.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <deque>

#include "base/interrupt.h"
#include "base/log.h"
#include "vk/backlog.h"
#include "vk/batch.h"
#include "vk/core.h"
#include "vk/fork.h"
#include "vk/objects.h"
#include "vk/side_queue.h"

namespace pumice::gpu {
namespace {

constexpr std::size_t kMostInFlight = 128;
constexpr std::size_t kMostIdleCommands = 160;
constexpr std::int64_t kLongestBacklog = 1 << 15;

/// A blocking wait wakes 40 to 200 microseconds late, on a core whose caches are cold. So short
/// work is polled for instead, and longer where the GPU does not share its power with that core.
constexpr std::chrono::milliseconds kSpin{4};
constexpr std::chrono::milliseconds kDiscreteSpin{50};
constexpr std::chrono::microseconds kBacklogSpin{500};

using FencePtr = std::shared_ptr<vk::raii::Fence>;

void throw_validation_messages() {
  const std::vector<std::string> messages = take_messages();
  if (!messages.empty()) fail("Vulkan validation: {}", fmt::join(messages, "\n"));
}

}  // namespace

struct Stream::State {
  struct Submission {
    Ticket ticket;
    FencePtr fence;
    std::vector<CommandsPtr> commands;
  };

  Core& core;
  std::mutex idle_mutex = {};
  std::vector<std::unique_ptr<Commands>> idle_commands = {};
  std::mutex mutex = {};
  std::vector<FencePtr> idle_fences = {};
  /// For the next submission. They are made ready while the host waits anyway.
  FencePtr next_fence = {};
  CommandsPtr next_commands = {};
  std::deque<Submission> in_flight = {};
  Ticket last = 0;
  Batch batch = {};
  /// Batches that are closed. They stay if submitting fails, since tensors count on their work.
  std::vector<CommandsPtr> unsent = {};
  bool dropped_work = false;
  bool ends_with_batch = false;           ///< of the last submission
  std::shared_ptr<State> abandoned = {};  ///< itself, so that it is never destroyed
  std::size_t resumes_at =
      0;  ///< the launches that the backlog's first entry has recorded before it failed
  std::chrono::steady_clock::time_point tended = {};
  std::unique_ptr<Clock> clock = std::make_unique<Clock>(core);
  std::unique_ptr<SideQueue> side = {};
  std::atomic<int> left_to_caller = 0;  ///< how many more launches; see leaves_to_caller()
  std::atomic<bool> timing = false;
  std::vector<Span> spans = {};
  std::chrono::system_clock::time_point asked = {};  ///< of the backlog's present entry
  Backlog backlog{[this] { tend(false); }, [this] { tend(true); },
                  spins() ? kBacklogSpin : kBacklogSpin.zero()};

  /// A software driver needs the core for itself.
  bool spins() const { return core.survey.properties.deviceType != vk::PhysicalDeviceType::eCpu; }

  /// Submits what the backlog has recorded, if the GPU would soon run dry. A submission costs both
  /// sides, so a busy GPU gets large ones.
  void tend(bool finishes) {
    constexpr std::chrono::microseconds kBetweenLooks{40};
    constexpr std::size_t kEnoughInFlight = 2;
    if (!finishes && left_to_caller > 0) return;
    const auto now = std::chrono::steady_clock::now();
    const std::unique_lock lock =
        finishes ? std::unique_lock(mutex) : std::unique_lock(mutex, std::try_to_lock);
    if (!lock || !has_gathered() || (!finishes && now < tended + kBetweenLooks)) return;
    try {
      retire_finished();
      if (finishes || batch.is_long() || in_flight.size() < kEnoughInFlight) flush();
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): the next to submit meets it too.
    }
    tended = std::chrono::steady_clock::now();
  }

  Span new_span() {
    return {backlog.is_working() ? asked : std::chrono::system_clock::now(), clock->reserve(),
            clock->reserve()};
  }

  bool has_gathered() const { return batch.is_open() || !unsent.empty(); }

  void close_batch() {
    if (!batch.is_open()) return;
    dropped_work = true;
    unsent.push_back(batch.close());
    dropped_work = false;
  }

  void require_intact() const {
    if (dropped_work) fail("the driver failed to record queued work, so its results are lost");
  }

  void retire_finished() {
    while (!in_flight.empty() && in_flight.front().fence->getStatus() == vk::Result::eSuccess) {
      idle_fences.push_back(std::move(in_flight.front().fence));
      in_flight.pop_front();
    }
  }

  FencePtr take_fence() {
    if (next_fence) return std::exchange(next_fence, nullptr);
    // Another thread may still be about to notice that the fence was signalled.
    if (idle_fences.empty() || idle_fences.back().use_count() > 1)
      return std::make_shared<vk::raii::Fence>(core.device.createFence({}));
    FencePtr fence = std::move(idle_fences.back());
    idle_fences.pop_back();
    core.device.resetFences(**fence);
    return fence;
  }

  void submit(std::vector<CommandsPtr> commands, vk::SubmitInfo info = {}) {
    close_batch();
    ends_with_batch = commands.empty() && !unsent.empty();
    commands.insert(commands.begin(), unsent.begin(), unsent.end());
    std::vector<vk::CommandBuffer> buffers;
    for (const CommandsPtr& one : commands)
      buffers.emplace_back(static_cast<VkCommandBuffer>(one->handle()));
    info.commandBufferCount = static_cast<std::uint32_t>(buffers.size());
    info.pCommandBuffers = buffers.data();
    FencePtr fence = take_fence();
    {
      const auto lock = core.lock_queues();
      core.queue.submit(info, *fence);
    }
    unsent.clear();
    for (const CommandsPtr& one : commands)
      one->mark_written(last + 1, one->ends_for_host() || commands.back()->ends_for_host());
    in_flight.push_back({++last, std::move(fence), std::move(commands)});
    retire_finished();
  }

  void flush() {
    if (has_gathered()) submit({});
  }

  /// Work that keeps the GPU busy for longer than submitting it takes.
  double worth_submitting() const {
    return std::min(2e9, core.survey.caps.flops_per_submission / 50);
  }

  /// `next` is the work that is about to be added. A read waits for the whole submission that makes
  /// its tensor, so long work starts one of its own.
  void flush_if_full(double next = 0) {
    const bool is_full = batch.is_long() || (!backlog.is_working() &&
                                             std::max(batch.work(), next) >= worth_submitting());
    if (is_full || batch.work() + next > core.survey.caps.flops_per_submission) flush();
  }

  /// The first ticket whose work may not have ended.
  Ticket first_unfinished() const {
    return in_flight.empty() ? last + 1 : in_flight.front().ticket;
  }

  void submit(const Semaphore& given, bool signals) {
    flush();
    const vk::Semaphore semaphore(std::bit_cast<VkSemaphore>(given.handle));
    const std::uint32_t signalled = signals ? 1 : 0;
    const vk::TimelineSemaphoreSubmitInfo values{.waitSemaphoreValueCount = 1 - signalled,
                                                 .pWaitSemaphoreValues = &given.value,
                                                 .signalSemaphoreValueCount = signalled,
                                                 .pSignalSemaphoreValues = &given.value};
    // Both a wait and a signal cover the other submissions on their side of this one.
    const vk::PipelineStageFlags stages = vk::PipelineStageFlagBits::eAllCommands;
    submit({}, vk::SubmitInfo{.pNext = core.has_timelines ? &values : nullptr,
                              .waitSemaphoreCount = 1 - signalled,
                              .pWaitSemaphores = &semaphore,
                              .pWaitDstStageMask = &stages,
                              .signalSemaphoreCount = signalled,
                              .pSignalSemaphores = &semaphore});
  }

  bool wait_for(const vk::raii::Fence& fence,
                std::chrono::nanoseconds limit = std::chrono::nanoseconds::max()) const {
    using std::chrono::nanoseconds;
    const bool discrete = core.survey.properties.deviceType == vk::PhysicalDeviceType::eDiscreteGpu;
    const auto spent = [start = std::chrono::steady_clock::now()] {
      return nanoseconds(std::chrono::steady_clock::now() - start);
    };
    limit = std::max(limit, nanoseconds::zero());
    while (spins() && spent() < std::min<nanoseconds>(limit, discrete ? kDiscreteSpin : kSpin))
      if (fence.getStatus() == vk::Result::eSuccess) return true;
    constexpr nanoseconds kBetweenChecks = std::chrono::milliseconds(100);
    for (;;) {
      const nanoseconds slice = std::clamp(limit - spent(), nanoseconds::zero(), kBetweenChecks);
      if (core.device.waitForFences(*fence, vk::True, slice.count()) != vk::Result::eTimeout)
        return true;
      if (spent() >= limit) return false;
      check_interruption();
    }
  }
};

Stream::Stream(Core& core) : state_(std::make_shared<State>(core)) {}

Stream::~Stream() {
  if (is_in_bad_fork()) {
    state_->abandoned = state_;
    return;
  }
  try {
    hand_back();
    wait_idle();
    state_->backlog.stop();
  } catch (const std::exception& error) {
    log_line(error.what());
    state_->backlog.stop();
    // What was submitted earlier must still end before its objects go.
    const vk::raii::Device& device = state_->core.device;
    for (const State::Submission& one : state_->in_flight) {
      device.getDispatcher()->vkWaitForFences(
          *device, 1, reinterpret_cast<const VkFence*>(&**one.fence), VK_TRUE, UINT64_MAX);
    }
  }
  state_->batch = {};
  state_->next_commands = nullptr;
  state_->unsent.clear();
  state_->in_flight.clear();
  state_->spans.clear();
  state_->clock.reset();
  state_->side.reset();
}

CommandsPtr Stream::record() {
  refuse_bad_fork();
  std::unique_ptr<Commands> commands;
  {
    const std::scoped_lock lock(state_->idle_mutex);
    if (!state_->idle_commands.empty()) {
      commands = std::move(state_->idle_commands.back());
      state_->idle_commands.pop_back();
    }
  }
  if (!commands) commands = std::make_unique<Commands>(state_->core);
  commands->begin();
  return {commands.release(), [state = state_](Commands* pointer) {
            if (is_in_bad_fork()) return;
            std::unique_ptr<Commands> used(pointer);
            used->reset();
            const std::scoped_lock lock(state->idle_mutex);
            if (state->idle_commands.size() < kMostIdleCommands)
              state->idle_commands.push_back(std::move(used));
          }};
}

/// Runs `work`, and returns the ticket by which all work so far will have ended.
template <typename Work>
Ticket Stream::locked(const Work& work) {
  refuse_bad_fork();
  state_->backlog.catch_up();
  // The backlog does again what has thrown, so nothing may throw after its work.
  const bool may_repeat = state_->backlog.is_working();
  std::unique_lock lock(state_->mutex);
  state_->require_intact();
  vulkan_call("submit work to the GPU", [&] {
    if (may_repeat && state_->in_flight.size() > kMostInFlight) {
      state_->wait_for(*state_->in_flight.front().fence);
      state_->retire_finished();
    }
    work();
    if (!may_repeat) state_->flush_if_full();
  });
  const Ticket last = state_->last;
  const Ticket ticket = last + (state_->has_gathered() ? 1 : 0);
  const bool crowded = state_->in_flight.size() > kMostInFlight;
  lock.unlock();
  if (crowded && !may_repeat) wait(last - kMostInFlight);
  return ticket;
}

Batch& Stream::open_batch() {
  if (!state_->batch.is_open())
    state_->batch.open(state_->next_commands ? std::exchange(state_->next_commands, nullptr)
                                             : record());
  return state_->batch;
}

template <typename Add>
void Stream::add_to_batch(const Add& add) {
  Batch& batch = open_batch();
  if (!state_->timing) return add(batch);
  const Span span = state_->new_span();
  batch.timestamp(span.begin);
  add(batch);
  batch.timestamp(span.end);
  state_->spans.push_back(span);
}

Ticket Stream::submit(std::vector<CommandsPtr> commands) {
  double work = 0;
  for (const CommandsPtr& one : commands) work += one->work();
  return locked([&] {
    // What has gathered is from earlier calls, whose results must not wait for this one.
    if (state_->batch.has_launches() || work >= state_->worth_submitting()) state_->flush();
    if (state_->timing) {
      const Span& span = state_->spans.emplace_back(state_->new_span());
      open_batch().timestamp(span.begin);
      Commands& after = *commands.emplace_back(record());
      after.timestamp(span.end);
      after.end();
    }
    state_->submit(std::move(commands));
  });
}

Ticket Stream::launch(std::span<const Launch> launches) {
  std::ranges::for_each(launches, check_usage);
  return locked([&] {
    std::size_t own = 0;
    std::size_t& next = state_->backlog.is_working() ? state_->resumes_at : own;
    for (; next < launches.size(); ++next) {
      state_->flush_if_full(launches[next].work);
      add_to_batch([&](Batch& batch) { batch.launch(launches[next]); });
    }
    next = 0;
  });
}

Ticket Stream::copy(const Slice& from, const Slice& to) {
  // Staging memory would pile up behind the shaders.
  constexpr std::int64_t kMostBytesKept = 1 << 20;
  if (from.bytes > kMostBytesKept || !is_behind())
    return locked([&] { add_to_batch([&](Batch& batch) { batch.copy(from, to); }); });
  later({}, [this, from = held(from), to = held(to)] { copy(from, to); });
  return kUnknownTicket;
}

void Stream::later(std::shared_future<void> ready, std::function<void()> work) {
  refuse_bad_fork();
  if (state_->backlog.size() >= kLongestBacklog) state_->backlog.catch_up();
  state_->left_to_caller.store(0, std::memory_order_relaxed);
  if (state_->timing) {
    work = [this, asked = std::chrono::system_clock::now(), plain = std::move(work)] {
      state_->asked = asked;
      plain();
    };
  }
  state_->backlog.add(std::move(ready), std::move(work));
}

bool Stream::is_behind() const {
  return state_->backlog.size() != 0 && !state_->backlog.is_working();
}

bool Stream::leaves_to_caller() {
  if (state_->left_to_caller <= 0 || state_->backlog.size() != 0) return false;
  return --state_->left_to_caller > 0;
}

void Stream::prepare(const ResourcePtr& image) {
  locked([&] { open_batch().take(image); });
}

Ticket Stream::show_to_host() {
  // Every batch ends with a barrier for the host.
  return locked([&] {
    if (!state_->ends_with_batch) open_batch();
  });
}

void Stream::flush() {
  // Otherwise the backlog's thread will see to it.
  if (!is_behind()) locked([&] { state_->flush(); });
}

void Stream::hand_back() {
  locked([&] {
    if (state_->batch.has_loans()) open_batch().hand_back();
    state_->flush();
  });
}

void Stream::wait(const Semaphore& semaphore) {
  locked([&] { state_->submit(semaphore, false); });
}

void Stream::signal(const Semaphore& semaphore) {
  hand_back();
  locked([&] { state_->submit(semaphore, true); });
}

Ticket Stream::submit_all() {
  return locked([&] { state_->flush(); });
}

Ticket Stream::last_write(const Resource& resource) {
  Ticket ticket = 0;
  locked([&] {
    // Others write to such memory too.
    if (!has_own_memory(resource) || resource.exposed || resource.written == kUnknownTicket)
      state_->flush();
    ticket = has_own_memory(resource) && !resource.exposed ? resource.written : state_->last;
  });
  return ticket;
}

bool Stream::is_shown_to_host(const Resource& resource) {
  const std::scoped_lock lock(state_->mutex);
  return resource.shown_to_host;
}

bool Stream::has_later_work(const Resource& resource) {
  refuse_bad_fork();
  state_->backlog.catch_up();
  const std::scoped_lock lock(state_->mutex);
  return resource.written != kUnknownTicket &&
         (state_->has_gathered() ||
          (resource.written < state_->last && !state_->in_flight.empty()));
}

bool Stream::has_side_queue() const { return *state_->core.side_queue != nullptr; }

void Stream::copy_aside(const Slice& from, const Slice& to) {
  vulkan_call("copy from the GPU", [&] {
    {
      const std::scoped_lock lock(state_->mutex);
      if (!state_->side) state_->side = std::make_unique<SideQueue>(state_->core);
    }
    state_->side->copy(from, to);
  });
  throw_validation_messages();
}

bool Stream::wait_for(Ticket ticket, std::chrono::nanoseconds limit) {
  refuse_bad_fork();
  if (ticket == kUnknownTicket) state_->backlog.catch_up();
  const bool ended = vulkan_call("finish work on the GPU", [&] {
    std::unique_lock lock(state_->mutex);
    state_->require_intact();
    if (ticket > state_->last) state_->flush();
    ticket = std::min(ticket, state_->last);
    if (ticket < state_->first_unfinished()) return true;
    FencePtr fence = state_->in_flight[ticket - state_->in_flight.front().ticket].fence;
    state_->next_fence = state_->take_fence();
    if (!state_->next_commands) state_->next_commands = record();
    lock.unlock();
    state_->core.budget.watch();
    const bool signalled = state_->wait_for(*fence, limit);
    lock.lock();
    fence.reset();  // take_fence() counts the users, under the lock.
    state_->retire_finished();
    return signalled;
  });
  throw_validation_messages();
  return ended;
}

Ticket Stream::wait_idle() {
  constexpr int kFewLaunches = 8;
  const Ticket last = locked([] {});
  wait(last);
  state_->left_to_caller = kFewLaunches;
  return last;
}

std::shared_ptr<const Mark> Stream::mark(bool timed) {
  const auto mark = std::make_shared<Mark>(timed ? std::optional(clock().reserve()) : std::nullopt);
  later({}, [this, mark] {
    mark->ticket = locked([&] {
      if (mark->time) open_batch().timestamp(*mark->time);
      state_->flush();
    });
  });
  return mark;
}

bool Stream::has_reached(Ticket ticket) {
  refuse_bad_fork();
  const std::scoped_lock lock(state_->mutex);
  vulkan_call("ask about work on the GPU", [&] { state_->retire_finished(); });
  return ticket < state_->first_unfinished();
}

void Stream::wait(const Mark& mark) {
  if (mark.ticket == kUnknownTicket) state_->backlog.catch_up();
  wait(mark.ticket);
}

bool Stream::is_idle() {
  flush();
  if (is_behind()) return false;
  return has_reached(locked([] {}));
}

void Stream::trim() {
  locked([&] { state_->next_commands = nullptr; });
  const std::scoped_lock lock(state_->idle_mutex);
  state_->idle_commands.clear();
}

Clock& Stream::clock() { return *state_->clock; }

void Stream::start_timing() {
  clock().reserve();
  locked([&] { state_->timing = true; });
}

std::vector<Span> Stream::stop_timing() {
  std::vector<Span> spans;
  wait(locked([&] {
    state_->timing = false;
    spans = std::exchange(state_->spans, {});
  }));
  return spans;
}

}  // namespace pumice::gpu
