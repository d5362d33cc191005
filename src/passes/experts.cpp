// Mixtures of experts. A slot is a row together with one of the experts that it has chosen.
#include <algorithm>
#include <map>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

Expr whole(int64_t value) { return integer_constant(value, DType::Int32); }

std::vector<int> slot_axes(const Value& value) {
  std::vector<int> axes = value.layout.order;
  std::erase(axes, value.as<Matmul>()->columns[0]);
  return axes;
}

Index slots_of(const Value& value) { return product(pick(value.sizes, slot_axes(value))); }

Expr with_expert(const Expr& weights, const Index& chosen, const Index& other) {
  return replace(weights, Expr(chosen.as_atom()->data), from_index(other));
}

/// The slots in the order of their experts, in blocks of which each has one expert.
struct Blocks {
  Index size;
  ValueId places;   ///< by slot, its row among those of all blocks
  ValueId slots;    ///< by such a row, its slot; padding has any
  ValueId experts;  ///< by block; those after the last have the number of experts
};

class Grouper {
 public:
  explicit Grouper(Graph& graph) : graph_(graph) {}

  /// The value becomes a Map that finds its results in those of a new matmul.
  void group(ValueId id, int64_t height) {
    const Value value = graph_[id];
    const Matmul& matmul = *value.as<Matmul>();
    const std::vector<int> axes = slot_axes(value);
    const int column = matmul.columns[0];
    const Index slots = slots_of(value);
    const Index expert = expert_of(value).value();
    const auto in_slot = [&](const Expr& expr, const Index& slot, const Index& line) {
      Coords coords(value.rank());
      spread(slot, value.sizes, axes, coords);
      coords[column] = line;
      return at(expr, coords);
    };
    origin_ = value.origin + " (routing)";
    const Index experts = expert.as_atom()->a;
    const Blocks blocks =
        blocks_for(in_slot(from_index(expert), Index::var(0, slots), 0), slots, experts, height);

    const Shape sizes{blocks.size, height, value.sizes[column]};
    const Coords own = axes_of(sizes);
    const Expr chosen = load(blocks.experts, DType::Int32, {own[0]});
    const Index stand_in = graph_.new_var(experts);
    const Expr weights = with_expert(matmul.b, expert, stand_in);
    const Index slot =
        to_index(load(blocks.slots, DType::Int32, {own[0] * height + own[1]}), slots);
    const Expr sum = result(DType::Float32);
    const ValueId sums = graph_.add(
        {.primitive =
             Matmul{.a = in_slot(matmul.a, slot, 0),
                    .b = ir::bind(in_slot(weights, 0, own[2]), stand_in, to_index(chosen, experts)),
                    .epilogue = sum,
                    .idle = chosen >= from_index(experts),
                    .k = matmul.k,
                    .rows = {1},
                    .columns = {2},
                    .precision = matmul.precision},
         .sizes = sizes,
         .origin = value.origin});

    const Coords here = axes_of(value.sizes);
    const Index place = to_index(
        load(blocks.places, DType::Int32, {flatten(pick(here, axes), pick(value.sizes, axes))}),
        blocks.size * height);
    graph_[id].primitive =
        Map{replace(matmul.epilogue, sum,
                    load(sums, DType::Float32, {place / height, place % height, here[column]}))};
  }

 private:
  using Element = std::function<Expr(const Index&)>;

  ValueId add(const Index& size, const Element& element) {
    return graph_.add({.primitive = Map{element(Index::var(0, size))},
                       .dtype = DType::Int32,
                       .sizes = {size},
                       .pinned = true,
                       .origin = origin_});
  }

  Expr total(const Index& extent, const Element& element) {
    const Index var = graph_.new_var(extent);
    return reduce(fn::add, var, cast(element(var), DType::Int32), whole(0));
  }

  /// `choice` is the expert of the slot at axis 0. The layers of one expert share their blocks.
  Blocks blocks_for(const Expr& choice, const Index& slots, const Index& experts, int64_t height) {
    const std::uint64_t key = hash_mix(choice->hash, height);
    if (known_.contains(key)) return known_.at(key);
    const auto entry = [](ValueId table, const Index& i) { return load(table, DType::Int32, {i}); };
    const ValueId chosen = add(slots, [&](const Index&) { return choice; });
    const ValueId filled = add(experts, [&](const Index& expert) {
      const Expr rows =
          total(slots, [&](const Index& i) { return equal(entry(chosen, i), from_index(expert)); });
      return (rows + whole(height - 1)) / whole(height);
    });
    const ValueId ranks = add(slots, [&](const Index& slot) {
      return total(slots, [&](const Index& i) {
        return less(i, slot) & equal(entry(chosen, i), entry(chosen, slot));
      });
    });
    const auto blocks_before = [&](const Expr& expert) {
      return total(experts, [&](const Index& i) {
        return where(from_index(i) < expert, entry(filled, i), whole(0));
      });
    };
    Blocks blocks{.size = min(slots / height + experts, slots)};
    blocks.places = add(slots, [&](const Index& slot) {
      return blocks_before(entry(chosen, slot)) * whole(height) + entry(ranks, slot);
    });
    const ValueId ends =
        add(experts, [&](const Index& i) { return blocks_before(from_index(i + 1)); });
    blocks.experts = add(blocks.size, [&](const Index& block) {
      return total(experts, [&](const Index& i) { return entry(ends, i) <= from_index(block); });
    });
    const Index slot = graph_.new_var(slots);
    const ValueId padding = add(blocks.size * height, [](const Index&) { return whole(0); });
    blocks.slots = graph_.add({.primitive = Scatter{.element = from_index(slot),
                                                    .valid = boolean(true),
                                                    .target = {entry(blocks.places, slot)},
                                                    .point = slot},
                               .dtype = DType::Int32,
                               .sizes = graph_[padding].sizes,
                               .overwrites = padding,
                               .origin = origin_});
    return known_[key] = blocks;
  }

  Graph& graph_;
  std::string origin_;
  std::map<std::uint64_t, Blocks> known_;
};

/// Whether the weights depend on the slot only by its expert.
bool has_plain_experts(const Value& value, const Index& expert) {
  const Expr weights = with_expert(value.as<Matmul>()->b, expert, 0);
  return std::ranges::none_of(slot_axes(value), [&](int axis) { return uses_var(weights, axis); });
}

}  // namespace

int64_t block_height(const Value& value, const Settings& settings) {
  constexpr int64_t kUnit = 16;
  constexpr int64_t kTallest = 128;
  const std::optional<Index> expert = expert_of(value);
  if (!expert || !expert->as_atom()->a.is_constant() || !has_plain_experts(value, *expert))
    return 1;
  const int64_t slots = upper_bound(slots_of(value), settings.size_class);
  const int64_t experts = expert->as_atom()->a.offset();
  // With few slots for each expert, little is read twice.
  if (slots < kUnit || slots < 2 * experts) return 1;
  // Most experts then have one block.
  return std::min(round_up(ceil_div(slots * 3, experts * 2), kUnit), kTallest);
}

void group_experts(Graph& graph, const Settings& settings) {
  Grouper grouper(graph);
  std::vector<ValueId> grouped;
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    const int64_t height = block_height(graph[id], settings);
    if (height > 1) grouper.group(grouped.emplace_back(id), height);
  }
  if (grouped.empty()) return;
  // A Map that reads the results once, such as their sum, takes them from the blocks itself.
  const auto users = graph.users();
  for (const ValueId id : grouped) {
    if (graph[id].pinned || users[id].size() != 1 || !graph[users[id][0]].is<Map>()) continue;
    inline_loads(graph[users[id][0]],
                 [&](ValueId source) { return source == id ? graph[id].body() : Expr(); });
  }
  graph.compact();
}

}  // namespace pumice::passes
