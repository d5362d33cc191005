#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace pumice::llm {

/// A lock whose waiters give up once another thread's turn has done their work for them.
class Turns {
 public:
  class Turn {
   public:
    /// Waits until no other thread has a turn, or until `is_done`.
    explicit Turn(Turns& turns, const std::function<bool()>& is_done = {}) : turns_(turns) {
      std::unique_lock lock(turns.mutex_);
      is_nested_ = turns.owner_ == std::this_thread::get_id();
      if (is_nested_) return;
      bool done = false;
      turns.ended_.wait(lock, [&] {
        done = is_done && is_done();
        return done || turns.owner_ == std::thread::id();
      });
      is_held_ = !done;
      if (is_held_) turns.owner_ = std::this_thread::get_id();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      if (!is_held_) return;
      const std::scoped_lock lock(turns_.mutex_);
      turns_.owner_ = {};
      turns_.ended_.notify_all();
    }

    bool is_held() const { return is_held_; }
    /// Whether this thread had a turn already.
    bool is_nested() const { return is_nested_; }

   private:
    Turns& turns_;
    bool is_held_ = false;
    bool is_nested_ = false;
  };

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  std::thread::id owner_;
};

}  // namespace pumice::llm
