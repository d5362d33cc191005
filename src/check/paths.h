// The fast paths: what kernels use where a device offers it, and can do without.
#pragma once

#include "base/capabilities.h"
#include "check/exercise.h"

namespace pumice::check {

/// An exercise, and the capabilities with which it takes one path and as few others as can be.
struct Probe {
  Exercise exercise;
  Capabilities caps;
};

struct Path {
  std::string name;
  bool (*is_on)(const Capabilities&);
  void (*turn_off)(Capabilities&);  ///< with all paths that need it
  std::vector<Probe> probes = {};
};

/// Those that the device offers, each after those that it needs. Unless they are `thorough`, the
/// probes are the few and small ones that compile at once.
std::vector<Path> paths_of(const Capabilities& caps, bool thorough);

std::vector<std::string_view> names_of_paths(const Capabilities& caps);

Capabilities without(Capabilities caps, const std::function<bool(std::string_view name)>& is_off);
inline Capabilities plain(const Capabilities& caps) {
  return without(caps, [](std::string_view) { return true; });
}

/// The name of the path that also depends on which lane has which element.
inline constexpr std::string_view kFragments = "matrix fragments";

}  // namespace pumice::check
