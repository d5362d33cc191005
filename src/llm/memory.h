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
  std::int64_t rows = 0;  ///< that it can grow to, for all sequences together
};

/// The caches of one window. A position has the same row in all of them.
struct CacheGroup {
  std::int64_t window = 0;  ///< 0 unless it is shorter than a sequence can be
  std::int64_t rows = 0;    ///< of one sequence
  bool is_ring = false;
  std::vector<Cache> caches = {};
};

struct Memory {
  /// If caches are paged, a step has a page table for each of these, in their order. Without a
  /// window, it ends with the step's length.
  std::vector<CacheGroup> groups;
  /// The names of state that sums up all tokens so far, and so cannot be rewound.
  std::vector<std::string> summaries;
  /// The model computes in another way once a sequence is longer than one of these.
  std::vector<std::int64_t> turning_points;
};

struct CacheSettings {
  std::int64_t max_length = 0;
  bool int8 = false;
  bool float16 = false;  ///< in place of float32
  std::int64_t max_batch = 1;
  std::int64_t most_bytes = 0;  ///< of a paged cache
  bool grows = true;            ///< or else all its memory is taken at once

  bool is_paged() const { return max_batch > 1; }
};

/// What the operators read of a step's input.
struct StepFacts {
  std::function<ir::Expr()> sequence_length;  ///< of the whole sequence that the step is a part of
  std::function<ir::Expr(const ir::Index&)> table_word;  ///< the page tables lie end to end
};

/// The operators of an exported step that keep state. docs/llm-folder.md specifies them.
class MemoryOperators {
 public:
  MemoryOperators(CacheSettings settings, StepFacts facts);
  MemoryOperators(const MemoryOperators&) = delete;
  MemoryOperators& operator=(const MemoryOperators&) = delete;
  ~MemoryOperators() = default;

  const ops::Registry& registry() const { return registry_; }
  const Memory& memory() const { return memory_; }
  /// The window of the caches that are read so far along `length`; 0 if they have none.
  std::int64_t window_of(const ir::Index& length) const;
  const ir::Index& table_words() const { return table_starts_.back(); }

 private:
  ops::Tensor cached(const ops::Call& c);
  ops::Tensor preceded(const ops::Call& c);
  ops::Tensor linear_recurrence(const ops::Call& c);
  ops::Tensor beyond(const ops::Call& c);

  int group_for(std::int64_t window, const ir::Index& length);
  /// Where a sequence's row lies in the caches of a group.
  ir::Index place_of(int group, const ir::Index& row, const ir::Index& cache_rows) const;
  std::int64_t rows_for(const CacheGroup& group, const ops::Tensor& rows) const;
  /// A new cache after `rows` have been written to it.
  ops::Tensor written(int group, const ops::Tensor& rows, const ir::Expr& position);
  /// All layers have the same, and so the same shader.
  int overflow_error(ops::Builder& builder);
  ops::Tensor new_summary(ops::Builder& builder, DType dtype, ir::Shape sizes);

  CacheSettings settings_;
  StepFacts facts_;
  ops::Registry registry_;
  Memory memory_;
  std::map<ir::Index, std::int64_t> windows_;
  ir::Coords table_starts_{0};  ///< by group, and last their end
  int caches_ = 0;
  std::optional<int> overflow_error_;
};

/// The most tokens of one step. A ring has room for so many beside its window.
inline constexpr std::int64_t kMostTokens = 512;

}  // namespace pumice::llm
