// Decode attention: few queries and many keys.
#include <algorithm>
#include <bit>
#include <limits>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// What one workgroup has found for its keys.
struct Share {
  Expr result;
  Expr highest;
  Expr total;
};

/// Lets several workgroups share the keys of each query. The attention becomes a Map that joins
/// their results.
void split_keys(Graph& graph, ValueId id, int64_t splits) {
  const Attention whole = *graph[id].as<Attention>();
  const Coords axes = axes_of(graph[id].sizes);
  Value shares{.primitive = whole, .sizes = graph[id].sizes, .origin = graph[id].origin};
  shares.set_body(result(DType::Float32));
  shares.as<Attention>()->splits = splits;
  shares.as<Attention>()->sink = {};
  std::vector<int>& order = shares.layout.order = graph[id].layout.order;
  std::erase(order, whole.column);
  order.insert(order.begin(), shares.rank());
  order.push_back(whole.column);
  shares.sizes.emplace_back(splits);
  const ValueId results = graph.add(shares);
  shares.primitive = SideOutput{load(results, DType::Float32, Coords(shares.rank()))};
  shares.sizes[whole.column] = 2;
  const ValueId statistics = graph.add(shares);

  const auto over_shares = [&](const Function& function, const Expr& initial, const auto& element) {
    Coords at = axes;
    at.push_back(graph.new_var(splits));
    const auto read = [&](ValueId source, const Index& column) {
      at[whole.column] = column;
      return load(source, DType::Float32, at);
    };
    const Share share{read(results, axes[whole.column]), read(statistics, 0), read(statistics, 1)};
    return reduce(function, at.back(), element(share), initial);
  };
  const Expr never = lowest(DType::Float32);
  const Expr zero = real(0);
  Expr top = over_shares(fn::max, never, [](const Share& share) { return share.highest; });
  if (whole.sink) top = maximum(top, whole.sink);
  const auto beside_top = [&](const Expr& score) {
    return call(fn::exp, {score - where(equal(top, never), zero, top)});
  };
  const auto weight = [&](const Share& share) { return beside_top(share.highest) * share.total; };
  Expr total = over_shares(fn::add, zero, weight);
  if (whole.sink) total = total + beside_top(whole.sink);
  // A share without keys has written nothing but its statistics.
  const Expr sum = over_shares(fn::add, zero, [&](const Share& share) {
    return weight(share) * guard(share.total > 0, share.result, zero);
  });
  graph[id].primitive = Map{replace(whole.epilogue, result(DType::Float32),
                                    where(equal(total, 0), whole.empty_row, sum * (1 / total)))};
}

/// A load from a cache to which one whole position has been written.
struct Forwarded {
  Expr old;
  Expr fresh;
  Expr position;
  Expr valid;
};

/// The key for which `row` is `written`. The cache may be a ring, which has all keys at once.
Expr key_in_row(const Index& row, const Index& key, const Expr& written) {
  if (row == key) return written;
  const Atom* ring = row.as_atom();
  if (ring == nullptr || ring->kind != Atom::Kind::Mod ||
      uses_var(ring->a - key, key.as_atom()->id))
    return {};
  return from_index((to_index(written, ring->b) - (ring->a - key)) % ring->b);
}

/// For a row of a paged cache, the node of fn::paged that gives it.
Expr paged_in(const Expr& row) {
  if (row->op == Op::Call && row->function == &fn::paged) return row;
  const Atom* atom = row->op == Op::FromIndex ? row->indices[0].as_atom() : nullptr;
  return atom != nullptr && atom->data ? paged_in(Expr(atom->data)) : Expr();
}

/// The member of a batch whose page table has that entry.
Index owner_of(const Expr& paged) {
  const Expr& entry = paged->args[0];
  return entry->indices.at(0);
}

Index as_index(const Expr& row) {
  return row->op == Op::FromIndex ? row->indices[0]
                                  : to_index(row, std::numeric_limits<std::int32_t>::max());
}

std::optional<Forwarded> forwarded(Graph& graph, const Expr& read, const Index& key) {
  if (read->op != Op::Load) return {};
  const Value& cache = graph[read->value];
  const Scatter* scatter = cache.as<Scatter>();
  if (scatter == nullptr || scatter->combine != nullptr ||
      !graph[cache.overwrites.value()].is_state() || scatter->point.is(0))
    return {};
  const auto moves = [&](const Index& index) { return uses_var(index, key.as_atom()->id); };
  const auto axis = std::ranges::find_if(read->indices, moves) - read->indices.begin();
  if (axis == cache.rank()) return {};
  Shape slice = cache.sizes;
  slice[axis] = 1;

  // Of a batch with paged caches, only the write of the reader's own sequence matters.
  Index row = read->indices[axis];
  const Expr paged = paged_in(from_index(row));
  const Index member = paged ? owner_of(paged) : 0;
  const Index members = paged ? graph[paged->args[0]->value].sizes[0] : 1;
  if (extent_of(scatter->point) != members * product(slice) || product(slice).is(1)) return {};
  const Index point = graph.new_var(product(slice));
  const auto own = [&](const Expr& expr) {
    return ir::bind(expr, scatter->point, member * product(slice) + point);
  };
  Expr target = own(scatter->target[axis]);
  if (paged) {
    target = paged_in(target);
    if (!target || owner_of(target) != member) return {};
    target = Expr(target->args[1]);
    row = as_index(paged->args[1]);
  }
  const Expr position = key_in_row(row, key, target);
  if (!position) return {};
  const Coords written = unflatten(point, slice);
  Coords at = read->indices;
  at[axis] = 0;
  bool whole = !uses_var(position, point.as_atom()->id) &&
               !uses_var(own(scatter->valid), point.as_atom()->id);
  for (int i = 0; i < cache.rank(); ++i) {
    whole &= i == axis || (own(scatter->target[i]).same(from_index(written[i])) &&
                           !uses_var(at[i], key.as_atom()->id));
  }
  if (!whole) return {};
  // The scatter still makes its checks.
  const auto unchecked = [](const Expr& expr) {
    return rewrite(expr, [](const Expr& node) {
      return node->op == Op::Check ? std::optional(node->args[0]) : std::nullopt;
    });
  };
  const Expr element = ir::bind(unchecked(own(scatter->element)), point, flatten(at, slice));
  return Forwarded{load(*cache.overwrites, cache.dtype, read->indices), cast(element, cache.stored),
                   position, unchecked(own(scatter->valid))};
}

}  // namespace

void split_attention(Graph& graph, const Settings& settings) {
  constexpr int64_t kLeastRows = 16;
  constexpr int64_t kLeastKeys = 64;
  // Many keys take longer than a dispatch that joins the shares, and need more loads under way.
  constexpr int64_t kMostSplits = 64;
  constexpr int64_t kGroupsAtOnce = 2;
  // While a growing cache has no more, a workgroup for each query is quicker than shares to join.
  constexpr int64_t kFewKeys = 512;
  const auto bound = [&](const Index& size) { return upper_bound(size, settings.size_class); };
  const int size = graph.size();
  const std::vector<bool> has_statistics = have_side_outputs(graph);
  for (ValueId id = 0; id < size; ++id) {
    const Value& value = graph[id];
    const Attention* attention = value.as<Attention>();
    if (attention == nullptr || has_statistics[id]) continue;
    const Index& width = value.sizes[attention->column];
    const int64_t rows = bound(product(pick(value.sizes, attention->rows)));
    if (rows <= 0) continue;
    const int64_t batch = bound(value.numel() / width) / rows;
    const int64_t groups = std::max<int64_t>(batch * ceil_div(rows, kLeastRows), 1);
    const int64_t keys = bound(extent_of(attention->key_var));
    const bool decodes = rows <= kLeastRows / 2;
    if (decodes && keys <= kFewKeys && !attention->sink && !settings.in_place &&
        !extent_of(attention->key_var).is_constant() &&
        batch * rows <= settings.caps.multiprocessors) {
      graph[id].as<Attention>()->rows.clear();
      continue;
    }
    const bool streams = keys > kManyKeys && decodes;
    int64_t splits =
        std::min({streams ? kMostSplits : kFewSplits,
                  settings.caps.multiprocessors * (streams ? kGroupsAtOnce : 1) / groups,
                  keys / kLeastKeys});
    // Each count is a shader, and eager calls have many size classes.
    if (settings.in_place) splits = static_cast<int64_t>(std::bit_floor<std::uint64_t>(splits));
    if (!width.multiple_of(4)) splits = 1;
    if (splits > 1 || attention->sink) split_keys(graph, id, std::max<int64_t>(splits, 1));
  }
  if (graph.size() > size) graph.compact();
}

void forward_new_keys(Graph& graph) {
  const auto users = graph.users();
  bool changed = false;
  for (Value& value : graph.values) {
    Attention* attention = value.as<Attention>();
    if (attention == nullptr) continue;
    // The write moves to the end of the call, so nothing else may read it.
    const auto is_private = [&](const Expr& read) {
      const auto reads_it = [&](const Expr& x) { return !loads_of(x, read->value).empty(); };
      return users[read->value].size() == 1 &&
             std::ranges::none_of(std::array{attention->query, attention->score,
                                             attention->key_limit, attention->epilogue},
                                  reads_it);
    };
    const auto key = forwarded(graph, attention->key, attention->key_var);
    const auto val = forwarded(graph, attention->value, attention->key_var);
    if (!key || !val || !key->position.same(val->position)) continue;
    if (!is_private(attention->key) || !is_private(attention->value)) continue;
    attention->key = key->old;
    attention->value = val->old;
    attention->new_key = key->fresh;
    attention->new_value = val->fresh;
    attention->new_position =
        where(key->valid & val->valid, key->position, integer_constant(-1, DType::Int32));
    changed = true;
  }
  if (changed) graph.compact();
}

}  // namespace pumice::passes
