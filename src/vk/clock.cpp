#include "vk/clock.h"

#include "vk/core.h"
#include "vk/objects.h"

namespace pumice::gpu {

double Timestamp::microseconds_since(const Timestamp& other) const {
  const auto ticks = [](const Timestamp& one) {
    return vulkan_call("read a timestamp", [&] {
      using enum vk::QueryResultFlagBits;
      const auto [result, value] = one.pool->queries.getResult<std::uint64_t>(
          one.index, 1, sizeof(std::uint64_t), e64 | eWait);
      return value;
    });
  };
  // The counter wraps around, and its upper bits may be missing.
  const Survey& survey = pool->core.survey;
  const unsigned missing = 64 - survey.timestamp_bits;
  const std::int64_t elapsed =
      static_cast<std::int64_t>((ticks(*this) - ticks(other)) << missing) >>
      missing;  // NOLINT(*-signed-bitwise)
  return static_cast<double>(elapsed) * survey.properties.limits.timestampPeriod / 1000;
}

Timestamp Clock::reserve() {
  constexpr std::uint32_t kInPool = 256;
  if (core_.survey.timestamp_bits == 0) unsupported("this device has no timestamps");
  const std::scoped_lock lock(mutex_);
  if (last_.pool && last_.index + 1 < kInPool) {
    ++last_.index;
    return last_;
  }
  return last_ = {std::make_shared<const Timestamp::Pool>(
             core_, vulkan_call("create a query pool", [&] {
               return core_.device.createQueryPool(
                   {.queryType = vk::QueryType::eTimestamp, .queryCount = kInPool});
             }))};
}

}  // namespace pumice::gpu
