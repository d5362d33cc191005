// precision="fp16" and "bf16". A backward dataflow analysis finds the values whose rounding a later
// function would magnify.
#include <algorithm>
#include <map>
#include <set>

#include "ir/analysis.h"
#include "passes/magnitudes.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// What the readers of a value need of it. All but the first keep it in float32.
enum class Need : std::uint8_t {
  None,
  Small,  ///< its small elements must not become zero; a reduction over them is no concern
  Wide,   ///< its absolute error counts, not its relative one
  Exact,  ///< so much so that a matmul that is linear in the inputs must not round its operands
};

/// What a function needs of its operands. Functions go by name, since operators define their own.
Need need_of(const Function& function) {
  static const std::map<std::string_view, Need> needs = {
      {"sin", Need::Exact},          {"cos", Need::Exact},         {"tan", Need::Exact},
      {"fmod", Need::Exact},         {"floor", Need::Exact},       {"ceil", Need::Exact},
      {"round", Need::Exact},        {"trunc", Need::Exact},       {"to_bits", Need::Exact},
      {"exp", Need::Wide},           {"accurate_exp", Need::Wide}, {"exp2", Need::Wide},
      {"pow", Need::Wide},           {"sinh", Need::Wide},         {"cosh", Need::Wide},
      {"logaddexp", Need::Wide},     {"asin", Need::Wide},         {"acos", Need::Wide},
      {"acosh", Need::Wide},         {"atanh", Need::Wide},        {"log", Need::Small},
      {"accurate_log", Need::Small}, {"log2", Need::Small},        {"log10", Need::Small},
      {"rsqrt", Need::Small},        {"sort_key", Need::Wide},     {"turn_cos", Need::Exact},
      {"turn_sin", Need::Exact}};
  if (function.for_float.starts_with("special_") || function.for_float.starts_with("bessel_"))
    return Need::Wide;
  const auto found = needs.find(function.name);
  return found == needs.end() ? Need::None : found->second;
}

class Needs {
 public:
  Needs(const Graph& graph, const Magnitudes& magnitudes)
      : graph_(graph), magnitudes_(magnitudes), values_(graph.size()), operands_(graph.size()) {
    // What one call needs of state, it needs of what the call before wrote.
    for (int round = 0; round < (graph.updates.empty() ? 1 : 2); ++round)
      for (id_ = graph.size() - 1; id_ >= 0; --id_) visit_value();
  }

  Need of(ValueId id) const { return values_[id]; }
  Need of_operands(ValueId id) const { return operands_[id]; }

 private:
  static void raise(Need& need, Need to) { need = std::max(need, to); }
  Depth depth(const Expr& node) const { return magnitudes_.of(id_, node).depth; }

  void visit_value() {
    const Value& value = graph_[id_];
    if (value.overwrites) {
      const ValueId owner = graph_.memory_owner(id_);
      if (graph_[owner].is_state()) raise(values_[id_], values_[owner]);
      raise(values_[*value.overwrites], values_[id_]);
    }
    seen_.clear();
    result_ = value.body() ? Need::None : values_[id_];
    // The input of a norm has the rounding errors of all layers before it anyway.
    const bool ends = value.body() && value.body()->has_reduction &&
                      magnitudes_.of(id_).depth == Depth::Activation;
    if (value.body()) visit(value.body(), ends ? Need::None : values_[id_]);
    if (value.precision() != nullptr) result_ = need_of_multiplicands(value);
    if (value.is<Sort>() || value.is<Fourier>()) result_ = Need::Wide;
    operands_[id_] = result_;
    for (const Expr& operand : value.operands()) visit(operand, operands_[id_]);
    if (const auto* attention = value.as<Attention>()) visit(attention->score, Need::Wide);
  }

  Need need_of_multiplicands(const Value& value) const {
    // So few terms are coordinates, and cooperative matrices would not be faster.
    constexpr int64_t kShallow = 8;
    if (value.is_constant()) return result_;
    const auto is_linear = [&](const Expr& x) { return depth(x) != Depth::Activation; };
    if (value.is<Attention>() || !std::ranges::all_of(value.multiplicands(), is_linear))
      return Need::None;
    const bool shallow = provably_le(extent_of(value.as<Matmul>()->k), kShallow);
    return result_ == Need::Exact || (result_ == Need::Wide && shallow) ? result_ : Need::None;
  }

  Need need_of_comparison(const Expr& node) const {
    const Expr& a = node->args[0];
    const Expr& b = node->args[1];
    const bool given = depth(a) == Depth::Given && depth(b) == Depth::Given;
    // Functions such as leaky_relu test the sign, and are continuous there.
    if (a.is(0) || b.is(0)) return given ? Need::Wide : Need::None;
    return depth(a) == Depth::Given || depth(b) == Depth::Given ? Need::Exact : Need::Wide;
  }

  Need need_of_arg(const Expr& node, int position, Need need) const {
    if (!is_float(node->args[position]->dtype)) return Need::None;
    if (node->op == Op::Cast && !is_float(node->target))
      return node->target == DType::Bool ? Need::Small : Need::Exact;
    if (node->op == Op::Reduce) return need == Need::Small ? Need::None : need;
    if (node->op != Op::Call) return need;
    if (node->dtype == DType::Bool)
      return node->args.size() == 2 ? need_of_comparison(node) : Need::None;
    const bool divisor = node->function == &fn::div && position == 1;
    return std::max(need, divisor ? Need::Small : need_of(*node->function));
  }

  void visit(const Expr& node, Need need) {
    if (!seen_.emplace(node->hash, need).second) return;
    if (node->op == Op::Load) raise(values_[node->value], need);
    if (node->op == Op::Result) raise(result_, need);
    for (int i = as_clamp(node) != nullptr ? 1 : 0; i < count(node->args); ++i)
      visit(node->args[i], need_of_arg(node, i, need));
    for (const Index& index : node->indices) {
      for_each_atom(index, [&](const Atom& atom) {
        if (atom.data) visit(Expr(atom.data), Need::None);
      });
    }
  }

  const Graph& graph_;
  const Magnitudes& magnitudes_;
  std::vector<Need> values_;
  std::vector<Need> operands_;
  // While a value is visited.
  ValueId id_ = 0;
  Need result_ = Need::None;
  std::set<std::pair<std::uint64_t, Need>> seen_;
};

/// Which values a matmul or attention depends on.
std::vector<bool> feed_matmuls(const Graph& graph) {
  std::vector<bool> feeds(graph.size());
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    const auto mark = [&](const std::vector<ValueId>& sources) {
      for (const ValueId source : sources) feeds[source] = true;
    };
    if (feeds[id]) mark(graph[id].sources());
    for (const Expr& operand : graph[id].multiplicands()) mark(sources_of(operand));
  }
  return feeds;
}

struct Narrowing {
  bool result = false;    ///< it may be stored in 16 bits
  bool operands = false;  ///< its kernel may round what it multiplies
};

std::vector<Narrowing> allowed_narrowing(const Graph& graph) {
  const Magnitudes magnitudes(graph);
  const Needs needs(graph, magnitudes);
  const std::vector<bool> feeds = feed_matmuls(graph);
  std::vector<Narrowing> allowed(graph.size());
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    const Magnitude& magnitude = magnitudes.of(id);
    allowed[id].result = needs.of(id) == Need::None && !magnitude.out_of_range() &&
                         !magnitude.masked && (feeds[id] || !value.is_constant());
    allowed[id].operands = value.precision() != nullptr && !value.is_constant() &&
                           value.precision()->dtype != DType::Float16 &&
                           needs.of_operands(id) == Need::None &&
                           std::ranges::none_of(value.multiplicands(), [&](const Expr& operand) {
                             return magnitudes.of(id, operand).out_of_range();
                           });
  }
  return allowed;
}

bool is_statistic(const Value& map) {
  return map.body()->has_reduction && !has_only_windows(map.body()) &&
         product(pick(map.sizes, reduction_axes(map).columns)).is(1);
}

}  // namespace

void store_as_half(Graph& graph, const Settings& settings) {
  // Like autocast, this leaves alone what does not come from matmuls and their weights, such as
  // masks and positions, and also biases and statistics, which are small and may be out of range.
  std::vector<bool> half(graph.size());
  const std::vector<Narrowing> allowed = allowed_narrowing(graph);
  const auto users = graph.users();
  const auto follows = [&](const std::vector<ValueId>& sources) {
    return std::ranges::any_of(sources, [&](ValueId source) { return half[source]; });
  };
  for (ValueId id = 0; id < graph.size(); ++id) {
    Value& value = graph[id];
    if (allowed[id].operands) value.precision()->narrowed = settings.half_dtype;
    // It works out the scores again, which its forward pass has most likely narrowed.
    auto* gradient = value.as<AttentionGradient>();
    if (gradient != nullptr && gradient->precision.dtype == DType::Float32)
      gradient->precision.narrowed = settings.half_dtype;
    if (value.is<Stored>()) {
      half[id] = is_matrix(value) && allowed[id].result;
    } else {
      half[id] = follows(value.sources()) || value.quantized ||
                 (value.is<Matmul>() && value.precision()->dtype != DType::Float16);
    }
    // A model with float16 of its own means the float32 that it has besides.
    half[id] = half[id] && is_float(value.dtype) && value.dtype != DType::Float16;
    if (!half[id] || !allowed[id].result || value.dtype != DType::Float32) continue;
    if (!can_choose_storage(graph, id, users[id])) continue;
    if (value.overwrites) {
      // A cache is as precise as what is written to it, unless other graphs must agree.
      Value& old = graph[*value.overwrites];
      const Scatter* scatter = value.as<Scatter>();
      if (scatter != nullptr && scatter->combine == nullptr && old.is_state() &&
          !settings.shares_state && follows(sources_of(scatter->element)))
        value.stored = old.stored = settings.half_dtype;
      continue;
    }
    if (value.pinned && !value.is_constant()) continue;
    if (value.is<Scan>() || value.is<LinearRecurrence>() || value.is<Fourier>() ||
        value.is<SideOutput>() || (value.is<Map>() && is_statistic(value)))
      continue;
    value.stored = settings.half_dtype;
  }
}

void note_operand_dtypes(Graph& graph) {
  for (Value& value : graph.values) {
    std::set<DType> dtypes;
    for (const Expr& operand : value.multiplicands()) {
      for (const ValueId id : sources_of(operand))
        if (is_float(graph[id].dtype)) dtypes.insert(graph[id].dtype);
    }
    // Both types of 16 bits hold every float8.
    if (std::erase_if(dtypes, is_float8) != 0 && dtypes.empty()) dtypes.insert(DType::Float16);
    if (dtypes.size() == 1) value.precision()->dtype = *dtypes.begin();
  }
}

}  // namespace pumice::passes
