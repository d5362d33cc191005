// Large matmuls and attention read each element many times, so their loads must be plain vectors.
#include <algorithm>

#include "ir/analysis.h"
#include "ir/quantization.h"
#include "passes/blocks.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// Below this many multiplications, another dispatch costs more than it saves.
constexpr double kLargeWork = 2e8;
/// About the side of a tile. With no more lines than this opposite it, an operand is read once.
constexpr int64_t kTileLines = 128;
constexpr int64_t kShortVector = 4;
constexpr int64_t kPack = 8;

/// Whether it is one load, at most with padding around it and a change of type.
bool is_plain(const Expr& operand) {
  if (operand->op == Op::Cast) return is_plain(operand->args[0]);
  if (operand->op == Op::Guard && sources_of(operand->args[0]).empty())
    return operand->args[2]->op == Op::Constant && is_plain(operand->args[1]);
  return operand->op == Op::Load || operand->op == Op::Constant;
}

bool reads_vectors(const Graph& graph, const Expr& operand, const Index& var) {
  const auto load = dominant_load(graph, operand);
  return !load || graph[(*load)->value].layout.is_texture() ||
         vector_along(graph, *load, var, kShortVector) == kShortVector;
}

/// A load from a new tensor that has the elements of an operand.
Expr materialized(Graph& graph, const Value& user, Outlined operand) {
  auto& [copy, at] = operand;
  const OperandPrecision& precision = *user.precision();
  copy.dtype = precision.dtype;
  copy.origin = user.origin + " (operand)";
  const ValueId id = graph.add(std::move(copy));
  if (precision.dtype == DType::Float32) graph[id].stored = precision.least();
  return load(id, precision.dtype, at);
}

Coords axes_and(const Value& value, const Coords& inner) {
  Coords vars = pick(axes_of(value.sizes), value.layout.order);
  vars.insert(vars.end(), inner.begin(), inner.end());
  return vars;
}

class Aligner {
 public:
  Aligner(Graph& graph, Value value, const Capabilities& caps)
      : graph_(graph), caps_(caps), value_(std::move(value)), matmul_(*value_.as<Matmul>()) {}

  Value run() && {
    constexpr int64_t kLeastLines = 16;
    const auto is_special = [&](const Expr& operand) {
      return holds_int8(graph_, operand) ||
             std::ranges::any_of(sources_of(operand),
                                 [&](ValueId id) { return graph_[id].quantized.has_value(); });
    };
    // A thin tile takes as long as one of this many lines.
    const int64_t thin = std::min(lines(0), lines(1));
    const double work =
        static_cast<double>(likely_most(value_.numel())) * static_cast<double>(depth());
    if (thin <= 0 || std::ranges::any_of(value_.multiplicands(), is_special) ||
        work * static_cast<double>(std::max(thin, kLeastLines)) <
            kLargeWork * static_cast<double>(thin))
      return std::move(value_);
    for (const int side : {0, 1})
      if (is_scalar(side) && has_windows(side)) put_channels_last(side);
    const auto wants_copy = [&](int side) {
      return is_scalar(side) && !has_windows(side) && lines(1 - side) > kTileLines / 4;
    };
    if ((wants_copy(0) || wants_copy(1)) && !extent_of(matmul_.k).multiple_of(kShortVector)) {
      const Index whole = extent_of(matmul_.k);
      // With whole steps of any tile, no load needs a condition.
      constexpr int64_t kStep = 128;
      const int64_t unit = wants_copy(0) && wants_copy(1) && depth() > 32 * kStep ? kStep : kPack;
      const Index padded = graph_.new_var(ceil_div(whole, unit) * unit);
      rebind(padded, padded, less(padded, whole));
    }
    const std::array copies{wants_copy(0), wants_copy(1)};
    const bool blocks = copies[1] && suits_blocks();
    for (const int side : {0, 1}) {
      Expr& operand = matmul_.operand(side);
      if (side == 1 && blocks)
        operand = materialized(graph_, value_, in_blocks(value_));
      else if (copies.at(side))
        operand = materialized(graph_, value_, outline(operand, axes_and(value_, {matmul_.k})));
    }
    return std::move(value_);
  }

 private:
  const std::vector<int>& line_axes(int side) const {
    return side == 0 ? matmul_.rows : matmul_.columns;
  }
  int64_t lines(int side) const {
    return likely_most(product(pick(value_.sizes, line_axes(side))));
  }
  int64_t depth() const { return likely_most(extent_of(matmul_.k)); }

  bool suits_blocks() const {
    return has_fragments_for(matmul_.precision.dtype, caps_) && is_tiled(value_) &&
           !sources_of(matmul_.b).empty() && !graph_.reads_only_constants(matmul_.b) &&
           !has_windows(1);
  }

  /// Whether its elements would be loaded one by one. Kernels also take vectors across K, but then
  /// turn them over in each tile.
  bool is_scalar(int side) const {
    constexpr int64_t kManyLines = 16 * kTileLines;
    const Expr& operand = matmul_.operand(side);
    if (graph_.reads_only_constants(operand) || !uses_var(operand, matmul_.k.as_atom()->id) ||
        reads_vectors(graph_, operand, matmul_.k))
      return false;
    // The fastest kernel cannot turn its first operand over, and is slow to turn its second.
    const int64_t many = side == 0 ? kManyLines / 4 : kManyLines / 2;
    if (lines(1 - side) >= (suits_blocks() && !has_windows(side) ? many : kManyLines)) return true;
    std::vector<int> order;
    std::ranges::copy_if(value_.layout.order, std::back_inserter(order),
                         [&](int axis) { return std::ranges::count(line_axes(side), axis) != 0; });
    const Index line = Index::var(graph_.next_var + 1, product(pick(value_.sizes, order)));
    Coords coords = axes_of(value_.sizes);
    spread(line, value_.sizes, order, coords);
    return !extent_of(line).multiple_of(kPack) || !reads_vectors(graph_, at(operand, coords), line);
  }

  /// Whether it has each element of its tensor several times.
  bool has_windows(int side) const {
    const Value& source = graph_[dominant_load(graph_, matmul_.operand(side)).value()->value];
    const int64_t matrix = likely_most(value_.numel()) / lines(1 - side) * depth();
    return 2 * matrix > 3 * likely_most(source.numel());
  }

  /// Sums over `var` instead, where the old variable is `position`.
  void rebind(const Index& var, const Index& position, const Expr& valid) {
    for (const int side : {0, 1})
      matmul_.operand(side) =
          guard(valid, ir::bind(matmul_.operand(side), matmul_.k, position), real(0));
    matmul_.k = var;
  }

  /// A digit of K that runs along an axis of the tensor, within the channels of a group.
  struct Channels {
    int digit = 0;
    int axis = 0;
    Index group;
  };

  std::optional<Channels> channels_of(int side, const Expr& read, const Coords& digits) const {
    std::optional<Channels> best;
    for (int digit = 0; digit < count(digits); ++digit) {
      const Index size = extent_of(digits[digit]);
      if (!size.is_constant() || (best && size < extent_of(digits[best->digit]))) continue;
      for (int axis = 0; axis < count(read->indices); ++axis) {
        const Index group = (read->indices[axis] - digits[digit]) / size;
        const Atom* var = group.as_atom();
        const bool by_batch = var != nullptr && var->kind == Atom::Kind::Var &&
                              var->id < value_.rank() &&
                              std::ranges::count(line_axes(side), var->id) == 0;
        if ((group.is(0) || by_batch) && read->indices[axis] == group * size + digits[digit])
          best = {digit, axis, group};
      }
    }
    return best;
  }

  void put_channels_last(int side) {
    if (!is_plain(matmul_.operand(side))) return;
    const Expr whole = dominant_load(graph_, matmul_.operand(side)).value();
    const Shape sizes = digits_of(matmul_.k, whole);
    Coords digits;
    for (const Index& size : sizes) digits.push_back(graph_.new_var(size));
    const Expr read = ir::bind(whole, matmul_.k, flatten(digits, sizes));
    const auto channels = channels_of(side, read, digits);
    if (!channels) return;
    const auto& [digit, axis, group] = *channels;
    const int64_t size = sizes[digit].value();
    const int64_t padded = size % kShortVector == 0
                               ? size
                               : round_up(size, size < kShortVector ? kShortVector : kPack);

    const Value& source = graph_[read->value];
    Value copy{.dtype = source.dtype,
               .sizes = source.sizes,
               .origin = value_.origin + " (operand)",
               .layout = {.order = source.layout.order}};
    copy.sizes[axis] = extent_of(group) * padded;
    Coords from = axes_of(copy.sizes);
    const Index channel = from[axis] % padded;
    from[axis] = from[axis] / padded * size + channel;
    copy.primitive = Map{
        guard(less(channel, size), load(read->value, read->dtype, from), constant(0, read->dtype))};
    std::erase(copy.layout.order, axis);
    copy.layout.order.push_back(axis);
    const ValueId id = graph_.add(std::move(copy));

    Shape reordered = sizes;
    reordered.erase(reordered.begin() + digit);
    reordered.emplace_back(padded);
    const Index k = graph_.new_var(product(reordered));
    Coords now = unflatten(k, reordered);
    std::rotate(now.begin() + digit, now.end() - 1, now.end());
    const auto with_new_digits = [&](Expr expr) {
      for (int i = 0; i < count(digits); ++i) expr = ir::bind(expr, digits[i], now[i]);
      return expr;
    };
    Coords to = read->indices;
    to[axis] = group * padded + digits[digit];
    for (const int one : {0, 1}) {
      Expr operand = ir::bind(matmul_.operand(one), matmul_.k, flatten(digits, sizes));
      // The copy has zeros for padding of its own.
      matmul_.operand(one) =
          one == side ? with_new_digits(replace(operand, read, load(id, read->dtype, to)))
                      : guard(less(now[digit], size), with_new_digits(operand), real(0));
    }
    matmul_.k = k;
  }

  Graph& graph_;
  const Capabilities& caps_;
  Value value_;
  Matmul& matmul_;
};

bool is_costly(const Graph& graph, const Expr& operand) {
  return !is_plain(operand) && quantized_bits(operand) == 0 && !holds_int8(graph, operand) &&
         !graph.reads_only_constants(operand);
}

}  // namespace

void align_operands(Graph& graph, const Settings& settings) {
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    if (!graph[id].is<Matmul>() || graph[id].is_constant()) continue;
    Value aligned = Aligner(graph, graph[id], settings.caps).run();
    graph[id] = std::move(aligned);
  }
  if (graph.size() > size) graph.compact();
}

void unfuse_operands(Graph& graph, const Settings& settings) {
  const auto bound = [&](const Index& size) { return upper_bound(size, settings.size_class); };
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    if (graph[id].precision() == nullptr) continue;
    Value value = graph[id];
    auto* matmul = value.as<Matmul>();
    auto* attention = value.as<Attention>();
    const int64_t depth = bound(extent_of(matmul != nullptr ? matmul->k : attention->key_var));
    if (static_cast<double>(bound(value.numel())) * static_cast<double>(depth) < kLargeWork)
      continue;
    const auto repeats = [&](const std::vector<int>& axes) {
      return bound(product(pick(value.sizes, axes))) > kTileLines;
    };
    const auto take_out = [&](Expr& operand, const Coords& vars) {
      operand = materialized(graph, value, outline(operand, vars));
    };
    if (matmul != nullptr) {
      for (const int side : {0, 1})
        if (repeats(side == 0 ? matmul->columns : matmul->rows) &&
            is_costly(graph, matmul->operand(side)))
          take_out(matmul->operand(side), axes_and(value, {matmul->k}));
    } else if (repeats(attention->rows)) {
      const Index column = axes_of(value.sizes)[attention->column];
      Coords vars = axes_and(value, {attention->key_var, attention->head_var});
      std::erase(vars, column);
      vars.push_back(column);
      const auto is_slow = [&](const Expr& operand, const Index& var) {
        return is_costly(graph, operand) ||
               (extent_of(var).multiple_of(kShortVector) && !reads_vectors(graph, operand, var));
      };
      if (is_slow(attention->key, attention->head_var)) take_out(attention->key, vars);
      if (is_slow(attention->value, column)) take_out(attention->value, vars);
      // Only the kernel on cooperative matrices keeps its queries.
      if (!settings.caps.has_matrix_for(attention->precision.least()) &&
          is_slow(attention->query, attention->head_var))
        take_out(attention->query, vars);
    }
    graph[id] = std::move(value);
  }
  if (graph.size() > size) graph.compact();
}

}  // namespace pumice::passes
