#include <algorithm>
#include <charconv>

#include "api/impl.h"

namespace pumice {
namespace {

void check_max_batch(std::int64_t max_batch) {
  constexpr std::int64_t kMost = 512;
  if (max_batch < 1 || max_batch > kMost)
    fail("max_batch is {}, but must be from 1 to {}", max_batch, kMost);
}

}  // namespace

void api::check_enums(const Options& options) {
  check_enum(options.precision, Precision::Bf16, "Precision");
  check_enum(options.storage, Storage::Texture, "Storage");
  check_enum(options.weights, Weights::Int4, "Weights");
  check_enum(options.kv_cache, KvCache::Int8, "KvCache");
  check_max_batch(options.max_batch);
}

Options& Options::set(std::string_view name, std::string_view value) {
  const auto choice = [&](std::initializer_list<std::string_view> values) {
    const auto found = std::ranges::find(values, value);
    if (found != values.end()) return static_cast<std::uint8_t>(found - values.begin());
    std::string all;
    for (const std::string_view one : values)
      all += fmt::format("{}'{}'", all.empty() ? "" : ", ", one);
    fail("{} is '{}', but must be one of {}", name, value, all);
  };
  if (name == "device") {
    device = value;
  } else if (name == "method") {
    method = value;
  } else if (name == "data") {
    data = value;
  } else if (name == "precision") {
    precision = static_cast<Precision>(choice({"native", "fp16", "bf16"}));
  } else if (name == "storage") {
    storage = static_cast<Storage>(choice({"auto", "buffer", "texture"}));
  } else if (name == "weights") {
    weights = static_cast<Weights>(choice({"none", "int8", "int4"}));
  } else if (name == "kv_cache") {
    kv_cache = static_cast<KvCache>(choice({"native", "int8"}));
  } else if (name == "max_batch") {
    const char* const last = std::to_address(value.end());
    const auto [end, error] = std::from_chars(std::to_address(value.begin()), last, max_batch);
    if (error != std::errc() || end != last) fail("max_batch is '{}', but must be a number", value);
    check_max_batch(max_batch);
  } else if (name == "tune") {
    tune = choice({"false", "true"}) != 0;
  } else {
    fail(
        "there is no option '{}'; the options are data, device, kv_cache, max_batch, method, "
        "precision, storage, weights and tune",
        name);
  }
  return *this;
}

}  // namespace pumice
