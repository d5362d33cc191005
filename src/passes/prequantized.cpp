// Models that come quantized say so by dequantizing before each operator. Here the integers stay
// integers: in memory, and as the operands of matmuls.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

bool is_call(const Expr& x, const Function& function) {
  return x->op == Op::Call && x->function == &function;
}
bool is_plain_map(const Value& value) {
  return value.is<Map>() && !value.pinned && !value.body()->has_reduction && !value.has_checks();
}

/// (quantized - zero) * scale, where `quantized` is the load of an 8-bit integer.
struct Dequantized {
  Expr quantized;
  Expr zero = real(0);
  Expr scale = real(1);
};

/// Looks through the Maps that compute `x`, since a model may take these steps one by one.
std::optional<Dequantized> as_dequantized(const Graph& graph, const Expr& x, int steps_left = 6) {
  if (x->dtype != DType::Float32 || steps_left == 0) return {};
  if (x->op == Op::Load && is_plain_map(graph[x->value]))
    return as_dequantized(graph, at(graph[x->value].body(), x->indices), steps_left - 1);
  if (x->op == Op::Cast && x->args[0]->op == Op::Load) {
    const DType dtype = graph[x->args[0]->value].dtype;
    if (dtype == DType::Int8 || dtype == DType::UInt8) return Dequantized{x->args[0]};
  }
  if (!is_call(x, fn::mul) && !is_call(x, fn::sub)) return {};
  auto found = as_dequantized(graph, x->args[0], steps_left - 1);
  if (!found || !found->scale.is(1) || (is_call(x, fn::sub) && !found->zero.is(0))) return {};
  (is_call(x, fn::sub) ? found->zero : found->scale) = x->args[1];
  return found;
}

template <typename T>
Range range_of_elements(const Bytes& stored) {
  const Bytes bytes = stored.in_memory();
  Range range{Range::kUnbounded, -Range::kUnbounded};
  for (std::size_t i = 0; i + sizeof(T) <= bytes.data.size(); i += sizeof(T)) {
    T element;
    std::memcpy(&element, &bytes.data[i], sizeof(T));
    if constexpr (std::is_floating_point_v<T>) {
      if (!(std::abs(element) < 0x1p24F) || element != std::trunc(element)) return {};
    }
    const auto whole = static_cast<int64_t>(+element);
    range = {std::min(range.lo, whole), std::max(range.hi, whole)};
  }
  return range;
}

/// What is known of a whole number. Those in the model's file are looked at.
Range range_of(const Graph& graph, const Expr& x) {
  if (x->op == Op::Cast && is_integer(x->args[0]->dtype)) {
    const Range range = range_of(graph, x->args[0]);
    const bool kept = is_float(x->target) || (range.lo >= lowest(x->target)->integer &&
                                              range.hi <= highest(x->target)->integer);
    return kept ? range : Range{};
  }
  if (x->op == Op::Load) {
    const Value& source = graph[x->value];
    if (!source.is_constant()) return {};
    if (source.is<Map>()) return range_of(graph, source.body());
    if (!source.is<Stored>()) return {};
    if (source.dtype == DType::Int8)
      return range_of_elements<std::int8_t>(source.as<Stored>()->bytes);
    if (source.dtype == DType::UInt8)
      return range_of_elements<std::uint8_t>(source.as<Stored>()->bytes);
    if (source.dtype == DType::Int32)
      return range_of_elements<std::int32_t>(source.as<Stored>()->bytes);
    if (source.dtype == DType::Float32) return range_of_elements<float>(source.as<Stored>()->bytes);
    return source.dtype == DType::Int64 ? range_of_elements<int64_t>(source.as<Stored>()->bytes)
                                        : Range{};
  }
  if (x->dtype != DType::Int32 || x->op != Op::Call || x->args.back()->op != Op::Constant)
    return {};
  const int64_t number = x->args.back()->integer;
  if (is_call(x, fn::bit_and) && number >= 0) return {0, number};
  const Range range = is_call(x, fn::sub) ? range_of(graph, x->args[0]) : Range{};
  return range.hi == Range::kUnbounded ? Range{} : Range{range.lo - number, range.hi - number};
}

bool is_byte(const Range& range) { return range.lo >= -128 && range.hi <= 127; }

bool shares_axis(const Value& value, const Expr& a, const Expr& b) {
  for (int axis = 0; axis < value.rank(); ++axis)
    if (uses_var(a, axis) && uses_var(b, axis)) return true;
  return false;
}

class Prequantized {
 public:
  explicit Prequantized(Graph& graph) : graph_(graph), size_(graph.size()), inlined_(size_) {}

  void run() {
    for (ValueId id = 0; id < size_; ++id) {
      if (graph_[id].is_constant()) continue;
      Value value = graph_[id];
      if (value.is<Matmul>() && !multiply_in_int8(value)) keep_operands_quantized(value);
      if (value.is<Map>()) keep_tables_quantized(value);
      inlined_[id] = dequantizes_activation(value);
      graph_[id] = std::move(value);
    }
    inlined_.resize(graph_.size());
    for (Value& value : graph_.values) {
      inline_loads(
          value, [&](ValueId source) { return inlined_[source] ? graph_[source].body() : Expr(); });
    }
    graph_.compact();
  }

 private:
  bool is_fixed(const Expr& x) const {
    return symbols_in(x).empty() && graph_.reads_only_constants(x);
  }

  ValueId add(Value map) {
    if (is_fixed(map.body()) && !has_symbols(map)) map.role = Role::Constant;
    return graph_.add(std::move(map));
  }

  /// Zero points mostly come as a tensor that is all zeros.
  std::optional<Dequantized> dequantized(const Expr& x) const {
    auto found = as_dequantized(graph_, x);
    const Range zero = found ? range_of(graph_, found->zero) : Range{};
    if (zero.lo == zero.hi) found->zero = real(static_cast<double>(zero.lo));
    return found;
  }

  /// Each reader does that for itself, so that only the quantized values are stored.
  bool dequantizes_activation(const Value& value) const {
    if (!is_plain_map(value) || !is_call(value.body(), fn::mul)) return false;
    const auto found = as_dequantized(graph_, value.body(), 3);
    return found && found->scale->op == Op::Constant && graph_[found->quantized->value].is<Map>() &&
           value.sources().size() == 1;
  }

  /// The quantized values as int8. Those of a uint8 tensor are lower by 128.
  Expr as_signed(const Expr& quantized) {
    const ValueId id = quantized->value;
    if (graph_[id].dtype == DType::Int8) return quantized;
    if (!shifted_.contains(id)) {
      const Value old = graph_[id];
      const bool moves = is_plain_map(old) && !old.is_constant();
      shifted_[id] =
          add({.primitive = Map{cast((moves ? old.body() : graph_.element(id)) - 128, DType::Int8)},
               .dtype = DType::Int8,
               .sizes = old.sizes,
               .origin = old.origin});
      if (moves) graph_[id].set_body(graph_.element(shifted_[id]) + 128);
      inlined_[id] = moves;
    }
    return load(shifted_[id], DType::Int8, quantized->indices);
  }

  /// `x` from a tensor of its own, which has those axes of `value` that it depends on.
  Expr kept_apart(const Value& value, const Expr& x) {
    if (x->op == Op::Constant || x->op == Op::Load) return x;
    Shape sizes = value.sizes;
    for (int axis = 0; axis < value.rank(); ++axis)
      if (!uses_var(x, axis)) sizes[axis] = 1;
    return graph_.element(
        add({.primitive = Map{x}, .dtype = x->dtype, .sizes = sizes, .origin = value.origin}));
  }

  Expr precomputed(const Value& value, const Expr& x) {
    return is_fixed(x) ? kept_apart(value, x) : x;
  }

  /// With the sums taken over K, the sum of (a - p)(b - q) is that of ab, less p times
  /// that of b, less q times that of (a - p).
  bool multiply_in_int8(Value& value) {
    Matmul& matmul = *value.as<Matmul>();
    const Index& k_var = matmul.k;
    std::array<Dequantized, 2> sides;
    for (const int side : {0, 1}) {
      const Expr& operand = matmul.operand(side);
      const bool padded = operand->op == Op::Guard && operand->args[2].is(0);
      const auto found = dequantized(padded ? operand->args[1] : operand);
      if (!found || uses_var(found->zero * found->scale, k_var.as_atom()->id)) return false;
      sides.at(side) = *found;
      const bool is_unsigned = graph_[found->quantized->value].dtype == DType::UInt8;
      if (is_unsigned) sides.at(side).zero = found->zero - 128;
      // The scale leaves the guard, where its load might be out of bounds.
      if (padded && shares_axis(value, found->scale, operand->args[0])) return false;
      if (padded && (found->zero->op != Op::Constant || !holds_int8(graph_, sides.at(side).zero)))
        return false;
    }
    // Between two activations, the sums would take two more dispatches.
    if (!graph_[sides[0].quantized->value].is_constant() &&
        !graph_[sides[1].quantized->value].is_constant())
      return false;

    std::array<Expr, 2> totals;
    for (const int side : {0, 1}) {
      Expr& operand = matmul.operand(side);
      const Expr quantized = cast(as_signed(sides.at(side).quantized), DType::Float32);
      operand = operand->op == Op::Guard ? guard(operand->args[0], quantized, sides.at(side).zero)
                                         : quantized;
      if (sides.at(1 - side).zero.is(0)) continue;
      const Index k = graph_.new_var(extent_of(k_var));
      const Expr element = cast(ir::bind(operand, k_var, k), DType::Int32);
      const Expr total = reduce(fn::add, k, element, integer_constant(0, DType::Int32));
      totals.at(side) = kept_apart(value, cast(total, DType::Float32));
    }
    const auto& [a, b] = sides;
    Expr sum = result(DType::Float32);
    if (totals[1]) sum = sum - precomputed(value, a.zero * totals[1]);
    if (totals[0])
      sum = sum - b.zero * (totals[0] - a.zero * from_index(extent_of(k_var), DType::Float32));
    value.set_body(
        replace(value.body(), result(DType::Float32), sum * precomputed(value, a.scale * b.scale)));
    return true;
  }

  /// The most neighbours along a row for which `x` is sure to be the same.
  static int64_t run_length(const Expr& x, const Index& k, int64_t k_var) {
    const auto same_within = [&](int64_t run) {
      return k_var % run == 0 && ir::bind(x, k, k / run * run).same(x);
    };
    int64_t longest = same_within(k_var) ? k_var : 1;
    for_each_node(x, [&](const Expr& node) {
      for (const Index& index : node->indices) {
        for_each_atom(index, [&](const Atom& atom) {
          if (atom.kind != Atom::Kind::FloorDiv || !atom.b.is_constant()) return;
          if (atom.b.offset() > longest && same_within(atom.b.offset())) longest = atom.b.offset();
        });
      }
    });
    return longest;
  }

  /// A matrix that decodes to `element`, which is given in terms of its two axes.
  std::optional<ValueId> quantized_matrix(const Expr& element, const Shape& sizes) {
    constexpr int64_t kLeastGroup = 8;
    const std::uint64_t key = hash_mix(hash_mix(element->hash, sizes[0].hash()), sizes[1].hash());
    if (const auto known = matrices_.find(key); known != matrices_.end()) return known->second;
    const auto found = is_fixed(element) ? dequantized(element) : std::nullopt;
    if (!found || !sizes[0].is_constant() || !sizes[1].is_constant()) return {};
    const Coords own = axes_of(sizes);
    QuantizedMatrix matrix{.rows = sizes[0].value(), .columns = sizes[1].value()};
    if (matrix.rows == 0 || matrix.columns < kLeastGroup) return {};
    matrix.own_block = run_length(found->scale * (found->zero + 1), own[1], matrix.columns);
    if (matrix.own_block < kLeastGroup) return {};

    const Value& source = graph_[found->quantized->value];
    const std::string origin = source.origin;
    const bool is_signed = source.dtype == DType::Int8;
    const Range range = range_of(graph_, found->quantized);
    const bool nibbles = range.lo >= (is_signed ? -8 : 0) && range.hi <= (is_signed ? 7 : 15);
    // Kernels take the zero point from 4-bit values in float16, which is exact for such integers.
    const bool whole_zero = found->zero->op == Op::Constant
                                ? holds_int8(graph_, found->zero)
                                : is_byte(range_of(graph_, found->zero));
    const int bits = nibbles && whole_zero ? 4 : 8;
    const int middle = 1 << (bits - 1);
    const int shift = is_signed ? middle : 0;  // Formats have no sign.
    const Expr zero = found->zero + shift;
    matrix.format =
        &quant_format(fmt::format("{}{}", zero.is(middle) ? "symmetric" : "affine", bits));

    const auto part = [&](DType dtype, Shape part_sizes, Expr body,
                          std::optional<QuantizedMatrix> how = {}) {
      return add({.primitive = Map{std::move(body)},
                  .dtype = dtype,
                  .sizes = std::move(part_sizes),
                  .quantized = how,
                  .pinned = true,
                  .origin = origin});
    };
    const Expr word = matrix.packed_word([&](const Coords& where) {
      return guard(less(where[1], matrix.columns), at(found->quantized, where) + shift,
                   integer_constant(0, DType::Int32));
    });
    const Coords place = axes_of(matrix.parameter_sizes());
    const int per_block = matrix.format->parameters;
    const Coords first{place[0], place[1] / per_block * matrix.own_block};
    const Expr parameter =
        where(less(place[1] % per_block, 1), at(found->scale, first), at(zero, first));
    const ValueId words = part(DType::Int32, matrix.word_sizes(), word);
    const ValueId parameters = part(DType::Float32, matrix.parameter_sizes(), parameter);
    // The dtype tells kernels in which precision they may multiply.
    const DType dtype = element->op == Op::Load ? graph_[element->value].dtype : DType::Float32;
    return matrices_[key] = part(dtype, sizes, matrix.decode({words, parameters}, own), matrix);
  }

  void keep_operands_quantized(Value& value) {
    Matmul& matmul = *value.as<Matmul>();
    const Index& k_var = matmul.k;
    for (const int side : {0, 1}) {
      Expr& operand = matmul.operand(side);
      Coords lines = axes_of(value.sizes);
      std::erase_if(lines, [&](const Index& axis) {
        return axis.is(0) || !uses_var(operand, axis.as_atom()->id);
      });
      if (lines.size() != 1 || !as_dequantized(graph_, operand)) continue;
      const Shape sizes{lines[0].as_atom()->a, extent_of(k_var)};
      const Coords own = axes_of(sizes);
      const Expr element = ir::bind(ir::bind(operand, lines[0], own[0]), k_var, own[1]);
      if (const auto matrix = quantized_matrix(element, sizes))
        operand = load(*matrix, DType::Float32, {lines[0], k_var});
    }
  }

  /// The tables of embeddings.
  void keep_tables_quantized(Value& map) {
    map.set_body(rewrite(map.body(), [&](const Expr& node) -> std::optional<Expr> {
      if (node->op != Op::Load || node->indices.size() != 2 || !node->indices[0].has_data())
        return {};
      const auto matrix =
          quantized_matrix(graph_.element(node->value), Shape(graph_[node->value].sizes));
      return matrix ? std::optional(load(*matrix, DType::Float32, node->indices)) : std::nullopt;
    }));
  }

  Graph& graph_;
  int size_;
  std::vector<bool> inlined_;
  std::map<ValueId, ValueId> shifted_;
  std::map<std::uint64_t, ValueId> matrices_;
};

}  // namespace

void fold_quantization(Graph& graph) {
  const auto is_narrow = [](const Value& value) {
    return value.dtype == DType::Int8 || value.dtype == DType::UInt8;
  };
  if (std::ranges::any_of(graph.values, is_narrow)) Prequantized(graph).run();
}

}  // namespace pumice::passes
