// How a check that fails on the GPU becomes an Error on the host.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "codegen/dispatch.h"
#include "vk/gpu.h"

namespace pumice::runtime {

using codegen::kStatusBytes;

using Messages = std::shared_ptr<const std::vector<std::string>>;

/// The status word of a call whose kernels check their indices, or watch for overflow.
struct CallStatus {
  /// The word starts as 0.
  CallStatus(gpu::Gpu& gpu, Messages texts);

  std::atomic<gpu::Ticket> ticket = gpu::kUnknownTicket;
  gpu::ResourcePtr word;  ///< in download memory
  Messages messages;
  std::atomic<bool> reported = false;
  std::atomic<bool> known_good = false;

  /// Once the call has ended: the word, which is 0 unless the call failed.
  std::uint32_t code();
  void throw_if_failed();
};

using StatusPtr = std::shared_ptr<CallStatus>;
using Statuses = std::vector<StatusPtr>;

/// What is computed from the outputs of a failed call has failed too.
void inherit(Statuses& heir, const Statuses& from);

/// Reports the failures of calls whose outputs nobody reads. Threads may share it.
class Watcher {
 public:
  explicit Watcher(gpu::Stream& stream) : stream_(stream) {}

  void watch(StatusPtr status);
  /// Waits for all work, and throws for the first failure that has not been reported.
  void synchronize();
  /// Waits for all work, and lets go of the calls that have not failed. It throws for none.
  void settle_all();
  /// As synchronize(), for the work up to a ticket, which has ended.
  void check(gpu::Ticket finished);

 private:
  void settle(gpu::Ticket up_to);

  gpu::Stream& stream_;
  std::mutex mutex_;
  Statuses watched_;
  StatusPtr failed_;
};

}  // namespace pumice::runtime
