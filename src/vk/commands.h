#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "vk/memory.h"
#include "vk/pipelines.h"

namespace pumice::gpu {

/// Bytes of a buffer, or a whole image.
struct Slice {
  ResourcePtr resource;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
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

  /// `groups` workgroups are spread over two axes if one does not take them all.
  void dispatch(const PipelinePtr& pipeline, std::span<const Slice> bindings,
                std::span<const std::uint32_t> push, std::int64_t groups);
  void copy(const Slice& from, const ResourcePtr& to, std::int64_t offset);
  void zero(const Slice& slice);
  /// Gives a new image the layout that it keeps from then on.
  void prepare(const ResourcePtr& image);
  /// For a buffer that a shader reaches by its address.
  void keep(ResourcePtr resource);

  enum class Between : std::uint8_t {
    Shaders,  ///< dispatches before and after
    Work,     ///< dispatches and copies before and after
    Host,     ///< dispatches and copies before, and reads by the host after
  };
  void barrier(Between between);

  /// Makes room for this many timestamps.
  void reserve_timestamps(int size);
  void timestamp();
  /// After a run, in microseconds from the first.
  std::vector<double> timestamps() const;

 private:
  friend class Stream;
  struct State;
  void* handle() const;
  std::unique_ptr<State> state_;
};

using CommandsPtr = std::shared_ptr<Commands>;

}  // namespace pumice::gpu
