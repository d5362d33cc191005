#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "vk/commands.h"

namespace pumice::gpu {

/// Counts submissions from 1. They end in that order.
using Ticket = std::uint64_t;

/// For work that is not recorded yet. Waiting for it waits for all.
inline constexpr Ticket kUnknownTicket = std::numeric_limits<Ticket>::max();

class Batch;

struct Semaphore {
  std::uint64_t handle = 0;
  std::uint64_t value = 0;  ///< 0 for a binary semaphore
};

/// A point in the queue.
struct Mark {
  std::optional<Timestamp> time;
  std::atomic<Ticket> ticket = kUnknownTicket;
};

/// When the GPU did some work, and when the host had asked for it.
struct Span {
  std::chrono::system_clock::time_point asked;
  Timestamp begin;
  Timestamp end;
};

/// The device's queue. Work runs in the order of the calls, and threads may share it.
class Stream {
 public:
  explicit Stream(Core& core);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  /// Commands that have begun. When their last user is done they are recycled.
  CommandsPtr record();

  /// Holds on to the commands until they have run. They must start with a barrier.
  /// Like all that adds work, this waits if too much is in flight.
  Ticket submit(std::vector<CommandsPtr> commands);

  // These gather in a batch, which derives its barriers. It is submitted when it is full, or when
  // something else needs it to be.
  /// If one of them cannot be used as it asks, none is queued.
  Ticket launch(std::span<const Launch> launches);
  Ticket copy(const Slice& from, const Slice& to);
  /// Gives a new image the layout in which commands use it, and takes what the application shares.
  void prepare(const ResourcePtr& image);
  /// By that ticket, the host can read what all work so far has written.
  Ticket show_to_host();

  /// Has another thread run `work`, which adds to the batch, once `ready` is, and returns at once.
  /// All later work waits its turn behind that. `work` must take no device memory from the pool,
  /// whose users have moved on.
  void later(std::shared_future<void> ready, std::function<void()> work);
  /// Whether some work still waits. Launches then do better through later().
  bool is_behind() const;
  /// Whether a launch does better without later(). That holds for the first few after wait_idle(),
  /// since a script that reads each small result soon waits again, and then submits them as one.
  bool leaves_to_caller();

  /// Submits the batch. It does not wait for shaders.
  void flush();
  /// Submits all work, and memory that an application has lent goes back to it.
  void hand_back();
  /// Later work waits for the semaphore.
  void wait(const Semaphore& semaphore);
  /// After hand_back().
  void signal(const Semaphore& semaphore);

  /// Submits all work so far, and returns its ticket.
  Ticket submit_all();
  /// The ticket by which a resource has its latest contents. It submits that work.
  Ticket last_write(const Resource& resource);
  /// Whether the host could see those in mapped memory, once that work has ended.
  bool is_shown_to_host(const Resource& resource);
  /// Whether work was queued after all that writes to the resource, and may not have ended.
  bool has_later_work(const Resource& resource);
  bool has_side_queue() const;
  /// Copies on that queue and waits. The work that writes `from` must have ended.
  void copy_aside(const Slice& from, const Slice& to);

  void wait(Ticket ticket) { wait_for(ticket, std::chrono::nanoseconds::max()); }
  /// Whether the work has ended within `limit`.
  bool wait_for(Ticket ticket, std::chrono::nanoseconds limit);
  bool has_reached(Ticket ticket);
  /// Waits for all work so far, and returns the last ticket.
  Ticket wait_idle();

  /// The point after all work so far.
  std::shared_ptr<const Mark> mark(bool timed);
  void wait(const Mark& mark);
  /// Whether all work has ended. It submits what has gathered, but does not wait.
  bool is_idle();

  /// Frees the command buffers that wait for another use.
  void trim();

  Clock& clock();
  /// From now on each dispatch, copy and submission runs by itself, and leaves a Span.
  void start_timing();
  /// Waits for all work.
  std::vector<Span> stop_timing();

 private:
  struct State;
  template <typename Work>
  Ticket locked(const Work& work);
  Batch& open_batch();
  template <typename Add>
  void add_to_batch(const Add& add);

  std::shared_ptr<State> state_;
};

}  // namespace pumice::gpu
