#include <algorithm>

#include "api/impl.h"

namespace pumice {

void api::check_enums(const Options& options) {
  check_enum(options.precision, Precision::Bf16, "Precision");
  check_enum(options.storage, Storage::Texture, "Storage");
  check_enum(options.weights, Weights::Int4, "Weights");
  check_enum(options.kv_cache, KvCache::Int8, "KvCache");
}

Options& Options::set(std::string_view name, std::string_view value) {
  const auto choice = [&](std::initializer_list<std::string_view> values) {
    const auto* found = std::ranges::find(values, value);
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
  } else if (name == "tune") {
    tune = choice({"false", "true"}) != 0;
  } else {
    fail(
        "there is no option '{}'; the options are data, device, kv_cache, method, precision, "
        "storage, weights and tune",
        name);
  }
  return *this;
}

}  // namespace pumice
