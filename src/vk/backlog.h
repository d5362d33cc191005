#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace pumice::gpu {

/// Work that its caller does not wait for, since recording takes as long as the rest of an eager
/// call, and shaders may be missing. A thread of its own does it in order. Threads may share it.
class Backlog {
 public:
  /// That thread calls `tend` between entries, and `finish` before it sleeps. It first polls for
  /// `spin`.
  Backlog(std::function<void()> tend, std::function<void()> finish, std::chrono::microseconds spin)
      : tend_(std::move(tend)), finish_(std::move(finish)), spin_(spin) {}
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;
  ~Backlog() { stop(); }

  std::int64_t size() const { return added_ - done_; }
  /// Whether the caller is the work itself.
  bool is_working() const { return worker_ == std::this_thread::get_id(); }

  /// `work` is done once `ready` is, which may be empty. If it throws, it stays for the next
  /// catch_up().
  void add(std::shared_future<void> ready, std::function<void()> work);
  /// Returns when all so far is done, and lends a hand.
  void catch_up();
  /// Ends the thread, and drops what is left.
  void stop();

 private:
  struct Entry {
    std::shared_future<void> ready;
    std::function<void()> work;
    Entry* next = nullptr;
  };
  using Entries = std::deque<std::unique_ptr<Entry>>;

  /// Without a lock, since a thread that waited for one would sleep far longer than a call takes.
  class Stack {
   public:
    void push(std::unique_ptr<Entry> entry);
    void move_to(Entries& oldest_first);
    void clear();

   private:
    std::atomic<Entry*> top_ = nullptr;
  };

  /// Needs `working_`. Returns what the next entry waits for, if one is left before `end`.
  std::shared_future<void> do_what_is_ready(std::int64_t end);
  /// A thread that has slept may wait milliseconds for a core, and the GPU with it.
  void lend_a_hand();
  void serve();
  void wake();

  std::function<void()> tend_;
  std::function<void()> finish_;
  std::chrono::microseconds spin_;
  Stack fresh_;
  Stack used_;  ///< Callers free these, or else the threads would contend for the heap.
  std::atomic<std::int64_t> added_ = 0;
  std::atomic<std::int64_t> done_ = 0;

  std::mutex working_;
  Entries taken_;
  std::atomic<std::thread::id> worker_;

  std::mutex sleeping_;
  std::condition_variable wanted_;
  std::atomic<bool> asleep_ = true;
  std::atomic<bool> ending_ = false;
  std::thread thread_;
};

}  // namespace pumice::gpu
