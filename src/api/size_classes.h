// One plan for the eager calls whose shapes and scalars are alike, so that a new one costs a few
// lookups. The class depends on the call alone, and so does the result's rounding.
#pragma once

#include "api/slots.h"

namespace pumice::api {

/// What a draft of a call tells about its slots. It only steers: a plan is right for all calls
/// that meet its own requirements.
struct Recipe {
  Compiled::Need need = Compiled::Need::Nothing;
  std::vector<int> roots = {};                ///< for each slot, the first that it must equal
  std::vector<std::int64_t> fixed_from = {};  ///< a root is a constant from this value on
  std::vector<bool> is_depth = {};            ///< a root is part of the K of a matmul
  std::vector<ir::Shape> results = {};        ///< with a symbol for each slot
  bool multiplies = false;
  bool is_elementwise = false;
};

/// Takes what Slots::numbers gives.
using BodyFor = std::function<Body(std::vector<ir::Index>)>;

/// The plan of the call's size class, made ready for its own shapes. Its `need` tells why there is
/// none. `key` has all of the call but its slots.
Compiled compile_by_class(Device::Impl& device, Request request, std::string key,
                          const Slots& slots, const BodyFor& body_for);

}  // namespace pumice::api
