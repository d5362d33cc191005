// What the fuzzers do with a model once it is read.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "ir/model.h"

namespace pumice::testing {

/// Names in the seeds have this in them, and so do those that mutators make up.
inline constexpr std::string_view kMarkedName = "from_the_file";

inline Bytes borrowed(const std::uint8_t* data, std::size_t size) {
  return {nullptr, std::as_bytes(std::span(data, size))};
}

/// Makes the Plans of a model for one of several invented GPUs and settings. pumice::Error is a
/// proper refusal. Any other exception is a finding, and so is a Plan that reaches beyond its
/// memory or has a name from the file in a shader.
void plan_or_refuse(const std::function<ir::Model()>& read, std::size_t variant);

}  // namespace pumice::testing
