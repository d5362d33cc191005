#include "base/workers.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/math.h"

namespace pumice {

struct Workers::State {
  struct Job {
    const std::function<void(int)>& work;
    int size;
    int next = 0;
    std::atomic<int> done = 0;
    std::exception_ptr failure = {};
  };

  int most;
  std::mutex mutex = {};
  std::condition_variable wanted = {};
  std::deque<Job*> jobs = {};  ///< that have calls left to start
  std::deque<std::function<void()>> tasks = {};
  int idle = 0;
  bool ending = false;
  std::vector<std::thread> threads = {};

  void call_next(Job& job, std::unique_lock<std::mutex>& lock) {
    const int i = job.next++;
    if (job.next == job.size) std::erase(jobs, &job);
    lock.unlock();
    std::exception_ptr failure;
    try {
      job.work(i);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (failure) job.failure = failure;
    ++job.done;
  }

  void serve() {
    std::unique_lock lock(mutex);
    while (!ending) {
      // A wait without a limit would need the C++ library of GCC 12.
      if (!jobs.empty()) {
        call_next(*jobs.front(), lock);
      } else if (!tasks.empty()) {
        std::function<void()> task = std::move(tasks.front());
        tasks.pop_front();
        lock.unlock();
        std::exchange(task, {})();
        lock.lock();
      } else {
        ++idle;
        wanted.wait_for(lock, std::chrono::hours(1));
        --idle;
      }
    }
  }
};

Workers::Workers(int most)
    : state_(std::make_unique<State>(
          std::min(most, static_cast<int>(std::thread::hardware_concurrency()) - 1))) {}

Workers::~Workers() {
  if (!state_) return;
  {
    const std::scoped_lock lock(state_->mutex);
    state_->ending = true;
  }
  state_->wanted.notify_all();
  for (std::thread& thread : state_->threads) thread.join();
}

void Workers::start(std::function<void()> work) {
  const std::scoped_lock lock(state_->mutex);
  if (count(state_->tasks) >= state_->idle && count(state_->threads) < std::max(state_->most, 1))
    state_->threads.emplace_back(&State::serve, state_.get());
  state_->tasks.push_back(std::move(work));
  state_->wanted.notify_one();
}

void Workers::abandon() { [[maybe_unused]] const State* left = state_.release(); }

void Workers::for_each(int size, const std::function<void(int)>& work) {
  if (size == 1) work(0);
  if (size <= 1) return;
  State::Job job{work, size};
  std::unique_lock lock(state_->mutex);
  while (count(state_->threads) < std::min(state_->most, size - 1))
    state_->threads.emplace_back(&State::serve, state_.get());
  state_->jobs.push_back(&job);
  state_->wanted.notify_all();
  while (job.next < size) state_->call_next(job, lock);
  lock.unlock();
  // The others are about to end, sooner than a sleeping thread would wake.
  while (job.done < size) std::this_thread::yield();
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace pumice
