#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/capabilities.h"
#include "vk/clock.h"
#include "vk/memory.h"
#include "vk/pipelines.h"

namespace pumice::gpu {

/// Bytes of a buffer, or a whole image.
struct Slice {
  ResourcePtr resource;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

/// The same bytes, which last as long as the result. Device memory may go back to its pool
/// meanwhile, since its next use comes later on the queue.
Slice held(const Slice& slice);

/// Use and Launch refer to the caller's pointers, since counting references would take a good part
/// of the time of an eager call.
struct Use {
  const ResourcePtr& resource;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  bool writes = false;
  bool by_address = false;  ///< the shader reaches it by its address, and not by a descriptor
};

struct Launch {
  const PipelinePtr& pipeline;
  std::vector<Use> uses;  ///< those with descriptors come in the order of their numbers
  std::array<std::uint32_t, kPushWords> push{};
  std::uint32_t pushed = 0;  ///< how many of those are set
  std::array<std::uint32_t, 3> groups{};
  double work = 0;             ///< in the unit of Capabilities::flops_per_submission
  bool shares_writes = false;  ///< others may write at once to what it binds, but without a race
};

/// A command buffer, with all that it refers to. One thread records it; once it has ended it can
/// be submitted any number of times.
class Commands {
 public:
  explicit Commands(Core& core);
  Commands(const Commands&) = delete;
  Commands& operator=(const Commands&) = delete;
  ~Commands();

  void begin();
  void end();
  /// Lets go of all resources, so that it can begin again.
  void reset();

  /// Keeps a resource until the commands have run.
  void hold(const ResourcePtr& resource);
  void hold(const PipelinePtr& pipeline);
  /// Lets go of all that it refers to. Whoever submits it must then see to it that those last.
  void disown();

  void dispatch(const Launch& launch);
  void copy(const Slice& from, const ResourcePtr& to, std::int64_t offset);
  void zero(const Slice& slice);
  /// Waits for all earlier work on the queue, and gives an image the general layout.
  void take(const ResourcePtr& resource, bool keeps_contents);
  /// The reverse, for what an application has lent or been given.
  void hand_back(const ResourcePtr& resource);

  enum class Between : std::uint8_t {
    Shaders,  ///< dispatches before and after
    Work,     ///< dispatches and copies before and after
    Host,     ///< dispatches and copies before, and reads by the host after
  };
  void barrier(Between between);

  // By all commands of the process.
  static std::int64_t dispatches_recorded();
  static std::int64_t bytes_copied();

  /// Once all earlier commands have ended. Such commands may run only once.
  void timestamp(const Timestamp& place);

 private:
  friend class Stream;
  struct State;
  void* handle() const;
  /// In the unit of Capabilities::flops_per_submission.
  double work() const;
  bool ends_for_host() const;
  /// Tells what it writes to that this submission does so.
  void mark_written(std::uint64_t ticket, bool shown_to_host) const;
  std::unique_ptr<State> state_;
};

using CommandsPtr = std::shared_ptr<Commands>;

}  // namespace pumice::gpu
