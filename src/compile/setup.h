// What outlives a call: the constants and state of all the stages that are compiled together.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/capabilities.h"
#include "ir/graph.h"

namespace pumice::compile {

struct Setup {
  ir::Graph graph;            ///< runs at load; its outputs are those values
  std::vector<Place> places;  ///< by output
  /// Most values have a region of their own, so that each can be shared by itself.
  std::vector<Region> regions;
  std::set<int> state_regions;
  struct State {
    Place place;
    std::int64_t bytes = 0;  ///< without the padding of its place
  };
  std::map<std::string, State> states;  ///< by name
  /// The regions of ir::Role::GrowingState, with the bytes that they may come to have.
  std::map<int, std::int64_t> growing_regions;
  /// The regions of which a call reads only the rows that its data chooses. They can stay in the
  /// host's memory, the earlier ones at less cost.
  std::vector<int> tables;
  std::optional<Place> random_state;
  std::int64_t state_bytes = 0;  ///< without those that grow
};

/// Takes out of the graphs all that is made at load, and leaves Resident values in its place.
/// Constants with the same source and packing become one, as does state with the same name.
Setup hoist_setup(std::span<ir::Graph* const> graphs, const Capabilities& caps);

}  // namespace pumice::compile
