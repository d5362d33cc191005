#pragma once

#include <pumice/device.h>
#include <pumice/export.h>
#include <pumice/handle.h>

#include <algorithm>
#include <cstdint>
#include <memory>

namespace pumice {

/// What a tensor asks of the memory that it is bound to.
struct Requirements {
  std::int64_t bytes = 0;
  std::int64_t alignment = 1;
  std::uint32_t memory_types = ~0U;  ///< a bit for each of Vulkan's memory types that will do

  /// What satisfies both, one at a time.
  friend Requirements operator|(const Requirements& a, const Requirements& b) {
    return {std::max(a.bytes, b.bytes), std::max(a.alignment, b.alignment),
            a.memory_types & b.memory_types};
  }
};

/// Device memory for several tensors to share. It lasts as long as any of them, or any queued work,
/// uses it.
class PUMICE_API Allocation {
 public:
  explicit Allocation(const Requirements& requirements, const Device& device = Device::open());

  std::int64_t bytes() const;

  struct Impl;

 private:
  friend struct Access;
  detail::Handle<Impl, "Allocation"> impl_;
};

}  // namespace pumice
