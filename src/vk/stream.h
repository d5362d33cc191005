#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "vk/commands.h"

namespace pumice::gpu {

/// Counts submissions from 1. They end in that order.
using Ticket = std::uint64_t;

/// The device's queue. Threads may share it.
class Stream {
 public:
  explicit Stream(Core& core);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  /// Commands that have begun. When their last user is done they are recycled.
  CommandsPtr record();

  /// Holds on to the commands until they have run. Waits first if too much is in flight.
  Ticket submit(std::vector<CommandsPtr> commands);

  void wait(Ticket ticket);
  /// Waits for all that has been submitted, and returns the last ticket.
  Ticket wait_idle();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pumice::gpu
