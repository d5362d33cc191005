// What a step keeps of the tokens before it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ops/registry.h"

namespace pumice::llm {

/// State with a row for each position, or for each of the latest.
struct Cache {
  std::string name;
  std::int64_t rows = 0;
  bool is_ring = false;
};

struct Memory {
  std::vector<Cache> caches;
  /// The names of state that sums up all tokens so far, and so cannot be rewound.
  std::vector<std::string> summaries;
  /// The model computes in another way once a sequence is longer than one of these.
  std::vector<std::int64_t> turning_points;
};

struct CacheSettings {
  std::int64_t max_length = 0;
  bool int8 = false;
  bool float16 = false;  ///< in place of float32
};

/// The operators of an exported step that keep state. docs/llm-folder.md specifies them.
class MemoryOperators {
 public:
  /// `sequence_length` is that of the whole sequence which the step is a part of.
  MemoryOperators(CacheSettings settings, std::function<ir::Expr()> sequence_length);
  MemoryOperators(const MemoryOperators&) = delete;
  MemoryOperators& operator=(const MemoryOperators&) = delete;
  ~MemoryOperators() = default;

  const ops::Registry& registry() const { return registry_; }
  const Memory& memory() const { return memory_; }
  /// The window of the caches that are read so far along `length`; 0 if they have none.
  std::int64_t window_of(const ir::Index& length) const;

 private:
  ops::Tensor cached(const ops::Call& c);
  ops::Tensor preceded(const ops::Call& c);
  ops::Tensor linear_recurrence(const ops::Call& c);
  ops::Tensor beyond(const ops::Call& c);

  /// A cache after `rows` have been written to it.
  ops::Tensor written(const ops::Tensor& rows, const ir::Expr& position, std::int64_t capacity);
  ops::Tensor new_summary(ops::Builder& builder, DType dtype, ir::Shape sizes);

  CacheSettings settings_;
  std::function<ir::Expr()> sequence_length_;
  ops::Registry registry_;
  Memory memory_;
  std::map<ir::Index, std::int64_t> windows_;
};

/// The most tokens of one step. A ring has room for so many beside its window.
inline constexpr std::int64_t kMostTokens = 512;

}  // namespace pumice::llm
