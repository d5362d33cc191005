#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/shader_source.h"

namespace pumice::gpu {

struct Core;
struct Pipeline;
using PipelinePtr = std::shared_ptr<const Pipeline>;

/// Zeros where the driver does not tell.
const ShaderStats& stats_of(const Pipeline& pipeline);

/// Makes pipelines, behind three caches: pipelines in memory, and SPIR-V and the driver's own
/// cache on disk. Threads may share it.
class Pipelines {
 public:
  explicit Pipelines(Core& core);
  Pipelines(const Pipelines&) = delete;
  Pipelines& operator=(const Pipelines&) = delete;
  ~Pipelines();

  struct Result {
    std::vector<PipelinePtr> pipelines;
    int compiled = 0;  ///< how many shaders were in no cache
  };
  /// Compiles what is missing, in parallel. What is only on `trial` goes into no file.
  Result get(std::span<const ShaderSource* const> sources, bool trial = false);

  /// Whether get() would have nothing to do.
  bool has(std::span<const ShaderSource* const> sources) const;
  /// The pipelines that it has made so far, and those of them that are still in use.
  std::pair<std::int64_t, std::int64_t> counts() const;

  bool tells_statistics() const;
  /// A name that differs for each shader, device and driver.
  std::string name_for(const ShaderSource& source) const;

  /// Writes the driver's cache, if get() has put that off.
  void save();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pumice::gpu
