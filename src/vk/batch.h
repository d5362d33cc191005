#pragma once

#include <cstdint>
#include <vector>

#include "vk/commands.h"

namespace pumice::gpu {

/// Throws if an application has not made an image for the use that a launch has for it.
void check_usage(const Launch& launch);

/// Records work as it comes, with barriers wherever bytes conflict. It also gives images their
/// layouts, and takes and hands back what an application has lent.
class Batch {
 public:
  bool is_open() const { return commands_ != nullptr; }
  /// Whether it has so many steps that it should be submitted.
  bool is_long() const;
  bool has_launches() const { return is_open() && launched_; }
  double work() const { return is_open() ? work_ : 0; }
  bool has_loans() const { return !loans_.empty(); }

  void open(CommandsPtr commands);
  CommandsPtr close();

  void launch(const Launch& launch);
  void copy(const Slice& from, const Slice& to);
  /// Earlier work has ended by then, and later work has not begun.
  void timestamp(const Timestamp& place);
  /// Makes a resource ready for use.
  void take(const ResourcePtr& resource);
  void hand_back();

 private:
  struct Touch {
    std::uint64_t memory;
    std::int64_t begin;
    std::int64_t end;
    bool writes;
  };

  void lay_out(const ResourcePtr& resource);
  void order_after_conflicts(std::span<const Use> uses, bool copies);

  CommandsPtr commands_;
  std::vector<Touch> touched_;  ///< since the last barrier
  bool touched_all_ = false;    ///< too much to compare
  bool copied_ = false;         ///< whether there has been a copy
  bool launched_ = false;
  int steps_ = 0;
  double work_ = 0;
  std::vector<ResourcePtr> loans_;
};

}  // namespace pumice::gpu
