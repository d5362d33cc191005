// What is computed at load. It runs on the GPU, through the same kernels as everything else.
#include <algorithm>
#include <map>
#include <set>

#include "ir/analysis.h"
#include "passes/blocks.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// Packed rows start on a 16-byte boundary in any float type.
constexpr int kRowAlignment = 8;
constexpr int kInt8RowAlignment = 16;

bool is_fixed(const Graph& graph, const Expr& expr) {
  bool fixed = !sources_of(expr).empty() && symbols_in(expr).empty() && !uses_var(expr, kStepVar);
  for_each_node(expr, [&](const Expr& node) { fixed &= node->op != Op::Result; });
  return fixed && graph.reads_only_constants(expr);
}

/// Whether the weights are sure to stay within the range of their type once they are scaled.
bool can_scale(const Graph& graph, const Expr& weights, const Expr& scale, bool in_float16) {
  // Large weights are not measured for float32, whose range leaves room on both sides of this.
  constexpr double kLargestScale = 0x1p40;
  const auto bounds = bounds_of(graph, in_float16 ? weights * scale : scale);
  if (!bounds || !bounds->finite) return false;
  const double top = bounds->magnitude();
  // The bounds are loose, and most weights are well below the largest.
  const double least = in_float16 ? 64 * kSmallestNormalHalf : 1 / kLargestScale;
  return top == 0 || (top >= least && top <= (in_float16 ? kLargestHalf : kLargestScale));
}

/// Turns (result + bias) * scale into result + bias * scale, and returns the scale.
std::optional<Expr> take_scale(const Graph& graph, Matmul& matmul, bool in_float16) {
  const Expr sum = result(DType::Float32);
  const auto beside = [](const Expr& node, const Function& function,
                         const Expr& one) -> std::optional<Expr> {
    if (node->function != &function || node->op != Op::Call) return {};
    if (node->args[0].same(one)) return node->args[1];
    return node->args[1].same(one) ? std::optional(node->args[0]) : std::nullopt;
  };
  const auto only_reader = [&](const Expr& operand) {
    std::vector<Expr> readers;
    for_each_node(matmul.epilogue, [&](const Expr& node) {
      if (std::ranges::any_of(node->args, [&](const Expr& arg) { return arg.same(operand); }))
        readers.push_back(node);
    });
    return readers.size() == 1 ? readers[0] : operand;
  };
  const Expr first = only_reader(sum);
  const auto bias = beside(first, fn::add, sum);
  const Expr scaled = bias ? only_reader(first) : first;
  auto scale = beside(scaled, fn::mul, bias ? first : sum);
  if (!scale || !is_fixed(graph, *scale) || (bias && !is_fixed(graph, *bias))) return {};
  if (std::ranges::any_of(matmul.rows, [&](int axis) { return uses_var(*scale, axis); })) return {};
  if (!can_scale(graph, matmul.b, *scale, in_float16)) return {};
  matmul.epilogue = replace(matmul.epilogue, scaled, bias ? sum + *bias * *scale : sum);
  return scale;
}

bool is_packed(const Graph& graph, const Expr& operand, const Index& k) {
  const bool narrow = operand->op == Op::Cast && holds_int8(graph, operand);
  const Expr& read = narrow ? operand->args[0] : operand;
  if (read->op != Op::Load || read->indices.empty()) return false;
  const Index start = graph.address(read) - k;
  return read->indices.back() == k && !uses_var(start, k.as_atom()->id) &&
         start.multiple_of(narrow ? kInt8RowAlignment : kRowAlignment);
}

/// How the matrices are quantized from which an operand takes whole rows, if it does nothing else.
std::optional<QuantizedMatrix> quantized_rows(const Graph& graph, const Expr& operand,
                                              const Index& k) {
  if (operand->op == Op::Guard && sources_of(operand->args[0]).empty() &&
      !uses_var(operand->args[0], k.as_atom()->id)) {
    const auto first = quantized_rows(graph, operand->args[1], k);
    const auto second = quantized_rows(graph, operand->args[2], k);
    return first && second && first->joins(*second) ? first : std::nullopt;
  }
  if (operand->op != Op::Load) return {};
  const std::optional<QuantizedMatrix>& matrix = graph[operand->value].quantized;
  const bool whole = matrix && operand->indices[1] == k && extent_of(k).is(matrix->columns) &&
                     !uses_var(operand->indices[0], k.as_atom()->id);
  return whole ? matrix : std::nullopt;
}

/// 16-bit weights stay as they are, unless arithmetic is done on them that the model does not round
/// to 16 bits itself.
DType packed_dtype(const Graph& graph, const Expr& body, DType operand_dtype) {
  if (float8_load(graph, body)) return graph[(*float8_load(graph, body))->value].dtype;
  if (item_size(operand_dtype) == 2) return operand_dtype;
  const std::vector<ValueId> sources = sources_of(body);
  const DType first = graph[sources.at(0)].dtype;
  bool kept = std::ranges::all_of(sources, [&](ValueId id) { return graph[id].dtype == first; });
  for_each_node(body, [&](const Expr& node) {
    kept &= !is_float(node->dtype) || node->op == Op::Load || node->op == Op::Guard ||
            node->op == Op::Where || node.is(0);
  });
  return kept && is_float(first) && item_size(first) == 2 ? first : DType::Float32;
}

/// The weights that can be kept in blocks alone. Other kernels want rows, and graphs with state
/// tend to share their weights with one that takes a token at a time.
std::set<ValueId> weights_for_blocks(const Graph& graph, const Settings& settings) {
  if (!(settings.caps.fragments || settings.caps.emulates_fragments) || settings.textures ||
      settings.shares_state || std::ranges::any_of(graph.values, &Value::is_state))
    return {};
  std::set<ValueId> weights;
  std::set<ValueId> others;
  for (const Value& value : graph.values) {
    if (value.is_made_at_load()) continue;
    Value rest = value;
    if (is_tiled(value)) {
      Matmul& matmul = *rest.as<Matmul>();
      const DType dtype = matmul.precision.dtype == DType::Float32 && settings.half_storage
                              ? settings.half_dtype
                              : matmul.precision.dtype;
      if (has_fragments_for(dtype, settings.caps))
        for (const ValueId id : sources_of(std::exchange(matmul.b, real(0)))) weights.insert(id);
    }
    for (const ValueId id : rest.sources()) others.insert(id);
  }
  std::erase_if(weights, [&](ValueId id) { return others.contains(id) || graph[id].quantized; });
  return weights;
}

class Packer {
 public:
  explicit Packer(Graph& graph) : graph_(graph) {}

  Expr pack(const Value& value, const Expr& operand) {
    const Matmul& matmul = *value.as<Matmul>();
    const Atom& k = *matmul.k.as_atom();
    std::vector<int> used;
    std::ranges::copy_if(value.layout.order, std::back_inserter(used),
                         [&](int axis) { return uses_var(operand, axis); });
    Shape sizes = pick(value.sizes, used);
    auto quantized = used.size() == 1 ? quantized_rows(graph_, operand, matmul.k) : std::nullopt;
    if (quantized) quantized->rows = sizes[0].value();
    const bool narrow = holds_int8(graph_, operand);
    const int alignment = narrow ? kInt8RowAlignment : kRowAlignment;
    sizes.emplace_back(round_up(k.a.value(), quantized ? 1 : alignment));
    const Coords own = axes_of(sizes);
    const Expr element = substitute(operand, [&](const Atom& atom) -> std::optional<Index> {
      if (atom.hash == k.hash) return own.back();
      const auto axis = std::ranges::find(used, atom.id);
      if (atom.kind != Atom::Kind::Var || axis == used.end()) return {};
      return own[axis - used.begin()];
    });
    const Expr body = guard(less(own.back(), k.a), element, constant(0, element->dtype));
    const DType dtype = narrow ? DType::Int8 : packed_dtype(graph_, body, matmul.precision.dtype);
    const ValueId id = add(value, body, dtype, sizes, quantized);
    Coords coords = pick(axes_of(value.sizes), used);
    coords.push_back(matmul.k);
    return cast(load(id, graph_[id].dtype, coords), element->dtype);
  }

  Expr pack_in_blocks(const Value& value) {
    const auto [blocks, at] = in_blocks(value);
    const Expr& body = blocks.body();
    const ValueId id =
        add(value, body, packed_dtype(graph_, body, value.precision()->dtype), blocks.sizes);
    return cast(load(id, graph_[id].dtype, at), body->dtype);
  }

 private:
  /// A weight that several matmuls use, as in a recurrent network, is packed once.
  ValueId add(const Value& user, const Expr& body, DType dtype, const Shape& sizes,
              const std::optional<QuantizedMatrix>& quantized = {}) {
    const bool narrow = dtype == DType::Int8;
    const auto [entry, added] = packed_.try_emplace({body->hash, dtype}, graph_.size());
    if (added) {
      graph_.add({.primitive = Map{narrow ? cast(body, DType::Int8) : body},
                  .dtype = dtype,
                  .sizes = sizes,
                  .role = Role::Constant,
                  .quantized = quantized,
                  .pinned = true,
                  .origin = user.origin,
                  .bounds = narrow ? std::nullopt : bounds_of(graph_, body)});
    }
    return entry->second;
  }

  Graph& graph_;
  std::map<std::pair<std::uint64_t, DType>, ValueId> packed_;
};

}  // namespace

void mark_constants(Graph& graph, const Settings& settings) {
  // Computing at load means a wait, which an eager call does without unless it has bytes to upload.
  if (settings.in_place && std::ranges::none_of(graph.values, &Value::is<Stored>)) return;
  const auto varies = [&](ValueId id) {
    if (graph[id].is_constant()) graph[id].role = Role::Activation;
  };
  for (Value& value : graph.values) {
    if (value.is_state()) continue;
    const bool fixed =
        !value.is<Input>() && !value.is<Custom>() && !value.is<Uninitialized>() &&
        !value.is<Carried>() && !has_symbols(value) && !uses_step(value) &&
        std::ranges::all_of(value.sources(), [&](ValueId id) { return graph[id].is_constant(); });
    value.role = fixed ? Role::Constant : Role::Activation;
    if (value.overwrites && !fixed) varies(*value.overwrites);
    const Custom* custom = value.as<Custom>();
    for (int i = 0; custom != nullptr && i < count(custom->tensors); ++i)
      if (custom->kernel->tensors[i].writes) varies(custom->tensors[i]->value);
  }
  std::ranges::for_each(graph.outputs, varies);
}

void pack_weights(Graph& graph, const Settings& settings) {
  Packer packer(graph);
  const std::set<ValueId> for_blocks = weights_for_blocks(graph, settings);
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    if (!graph[id].is<Matmul>() || graph[id].is_constant()) continue;
    Value value = graph[id];
    Matmul& matmul = *value.as<Matmul>();
    if (!extent_of(matmul.k).is_constant()) continue;
    for (const int side : {0, 1}) {
      Expr& operand = matmul.operand(side);
      if (!is_fixed(graph, operand)) continue;
      if (operand->op == Op::Load && graph[operand->value].quantized) continue;
      if (const auto bytes = float8_load(graph, operand)) {
        if (!is_packed(graph, *bytes, matmul.k))
          operand = replace(operand, *bytes, packer.pack(value, *bytes));
        continue;
      }
      const bool quantized = quantized_rows(graph, operand, matmul.k) || holds_int8(graph, operand);
      const bool in_blocks = side == 1 && !quantized && is_tiled(value) &&
                             std::ranges::all_of(sources_of(operand), [&](ValueId source) {
                               return for_blocks.contains(source);
                             });
      const auto scale = side == 1 && !quantized && matmul.precision.dtype == DType::Float32
                             ? take_scale(graph, matmul, settings.narrows_range())
                             : std::nullopt;
      if (scale) operand = operand * *scale;
      if (in_blocks)
        operand = packer.pack_in_blocks(value);
      else if (!is_packed(graph, operand, matmul.k))
        operand = packer.pack(value, operand);
    }
    graph[id] = std::move(value);
  }
  graph.compact();
}

void repack_weights(Graph& graph) {
  const int size = graph.size();
  std::vector<Expr> copies(size);
  for (ValueId id = 0; id < size; ++id) {
    Value& stored = graph[id];
    if (!stored.is<Stored>() || is_as_in_file(stored)) continue;
    const DType wanted = std::exchange(stored.stored, stored.dtype);
    const ValueId copy =
        graph.add({.primitive = Map{graph.element(id)},
                   .dtype = stored.dtype,
                   .sizes = stored.sizes,
                   .role = Role::Constant,
                   .origin = stored.origin,
                   .layout = std::exchange(stored.layout, ir::Layout::row_major(stored.rank())),
                   .bounds = stored.bounds});
    graph[copy].stored = wanted;
    copies[id] = graph.element(copy);
  }
  for (ValueId id = 0; id < size; ++id)
    if (!graph[id].is_made_at_load()) inline_loads(graph[id], copies);
  graph.compact();
}

}  // namespace pumice::passes
