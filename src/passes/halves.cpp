// Beside quantized weights, float16 is the quick type on every GPU. It is more precise than
// bfloat16, and scaling each row by a power of two makes up for its range.
#include <algorithm>
#include <map>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

constexpr int kExponentUnit = 1 << 23;
/// The greatest element of a scaled row has this exponent, which leaves room for sums in float16.
constexpr int kTopExponent = 5;
/// The columns after a row's own hold its exponent. Rows then still start on a cache line.
constexpr int64_t kSpareColumns = 64;

Expr power_of_two(const Expr& biased_exponent) {
  return call(fn::from_bits, {biased_exponent * kExponentUnit});
}

bool may_be_halved(const Graph& graph, const Matmul& matmul, const Settings& settings) {
  const DType least = matmul.precision.least();
  const bool quantized = quantized_bits(matmul.b) != 0;
  if (least == DType::BFloat16) return quantized && matmul.precision.dtype == least;
  return least == DType::Float32 && settings.mixed &&
         (quantized || holds_exactly(graph, matmul.b, DType::Float16));
}

class Halver {
 public:
  explicit Halver(Graph& graph) : graph_(graph) {}

  void scale_rows(Value& value) {
    Matmul& matmul = *value.as<Matmul>();
    const Index depth = extent_of(matmul.k);
    // All matmuls of one operand then outline it alike.
    const Index k = Index::var(graph_.next_var, depth);
    Coords vars = pick(axes_of(value.sizes), value.layout.order);
    vars.push_back(k);
    auto [rows, at] = outline(ir::bind(matmul.a, matmul.k, k), vars);
    if (at.empty() || at.back() != k) return;
    const auto [entry, added] = scaled_.try_emplace(rows.body()->hash, graph_.size());
    if (added) add_scaled(std::move(rows), value.origin);
    at.back() = matmul.k;
    matmul.a = load(entry->second, DType::Float16, at);
    at.back() = depth;
    const Expr exponent = cast(load(entry->second, DType::Float16, at), DType::Int32);
    const Expr sum = result(DType::Float32);
    matmul.epilogue = replace(matmul.epilogue, sum, sum * power_of_two(exponent - kTopExponent));
    matmul.precision = {.narrowed = DType::Float16};
  }

  /// A matmul whose epilogue reads another of the same rows, as in a gated layer, leaves that to a
  /// Map. The two then fill the GPU together.
  void part_from_gate(Value& value) {
    const Matmul& matmul = *value.as<Matmul>();
    const auto is_gate = [&](ValueId id) {
      const auto* other = graph_[id].as<Matmul>();
      return other != nullptr && graph_[id].sizes == value.sizes &&
             sources_of(other->a) == sources_of(matmul.a);
    };
    if (value.overwrites || std::ranges::none_of(sources_of(matmul.epilogue), is_gate)) return;
    Value sums{.primitive = matmul, .sizes = value.sizes, .origin = value.origin};
    sums.layout.order = value.layout.order;
    sums.set_body(result(DType::Float32));
    const Expr own = graph_.element(graph_.add(std::move(sums)));
    value.primitive = Map{replace(matmul.epilogue, result(DType::Float32), own)};
  }

  /// A norm or a gate that nothing else reads is done by the same kernel.
  void take_in_maps() {
    const auto users = graph_.users();
    for (const auto& [hash, id] : scaled_) {
      for (const ValueId source : graph_[id].sources()) {
        const Value& norm = graph_[source];
        if (!norm.is<Map>() || norm.pinned || users[source].size() > 1) continue;
        Value fused = graph_[id];
        inline_loads(fused, [&](ValueId one) { return one == source ? norm.body() : Expr(); });
        if (reduction_axes(fused).columns == reduction_axes(graph_[id]).columns &&
            independent_reductions(fused.body()).size() == reductions_of(fused.body()).size())
          graph_[id] = std::move(fused);
      }
    }
  }

  bool has_changed() const { return !scaled_.empty(); }

 private:
  void add_scaled(Value rows, const std::string& origin) {
    const Expr element = rows.body();
    const Index depth = rows.sizes.back();
    rows.sizes.back() = round_up(depth.value(), 8) + kSpareColumns;
    const Index column = axes_of(rows.sizes).back();
    const auto at_column = [&](const Index& k) {
      Coords coords = axes_of(rows.sizes);
      coords.back() = k;
      return at(element, coords);
    };
    const Index k = graph_.new_var(depth);
    const Expr top = reduce(fn::max, k, call(fn::to_bits, {at_column(k)}) & 0x7f800000,
                            integer_constant(0, DType::Int32));
    const Expr exponent = minimum(maximum(top / kExponentUnit, kTopExponent + 1), 254);
    const Expr own = less(column, depth);
    rows.set_body(where(
        own,
        guard(own, at_column(column), real(0)) * power_of_two(2 * 127 + kTopExponent - exponent),
        cast(exponent, DType::Float32)));
    rows.dtype = DType::Float16;
    rows.origin = origin + " (operand)";
    graph_.add(std::move(rows));
  }

  Graph& graph_;
  std::map<std::uint64_t, ValueId> scaled_;
};

}  // namespace

void halve_operands(Graph& graph, const Settings& settings) {
  const Capabilities& caps = settings.caps;
  Halver halver(graph);
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    if (graph[id].precision() == nullptr) continue;
    Value value = graph[id];
    if (const auto* attention = value.as<Attention>()) {
      if (settings.mixed && holds_exactly(graph, attention->key, DType::Float16))
        graph[id].precision()->narrowed = DType::Float16;
      continue;
    }
    Matmul& matmul = *value.as<Matmul>();
    if (!(caps.float16 || caps.emulates_fragments) || !may_be_halved(graph, matmul, settings) ||
        !extent_of(matmul.k).is_constant())
      continue;
    // A matvec computes its sums again if the row does not suit float16.
    if (is_matvec(value) && block_height(value, settings) == 1) {
      if (quantized_bits(matmul.b) % 8 != 0) matmul.precision = {.narrowed = DType::Float16};
    } else {
      halver.scale_rows(value);
      halver.part_from_gate(value);
    }
    graph[id] = std::move(value);
  }
  if (!halver.has_changed()) return;
  halver.take_in_maps();
  graph.compact();
}

}  // namespace pumice::passes
