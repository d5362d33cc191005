#pragma once

#include <functional>
#include <memory>

namespace pumice {

/// Threads that stay, for work so short that starting them would take longer. They start at their
/// first use. Threads may share it.
class Workers {
 public:
  explicit Workers(int most);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  /// Calls `work(i)` for each i below `size`, on this thread and on those that are free. If any
  /// call throws, so does this.
  void for_each(int size, const std::function<void(int)>& work);
  /// Has one of the threads call `work` some time, even where there is just one core. It must not
  /// throw. What has not started when the workers go is dropped.
  void start(std::function<void()> work);
  /// For the child of a fork, which has none of the threads.
  void abandon();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pumice
