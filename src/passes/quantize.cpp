// Weights in 8 or 4 bits. Until the last passes, kernels load from a matrix that decodes them.
#include <algorithm>
#include <map>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// With shorter rows, padding and scales would take back most of what is saved.
constexpr int64_t kLeastDepth = 16;

struct Use {
  Coding coding;
  Expr gain;
};

bool loads_weight(const Graph& graph, const Expr& expr) {
  return expr->op == Op::Load && expr->dtype == DType::Float32 &&
         graph[expr->value].primitive == Primitive::Stored && graph[expr->value].rank() <= 2;
}

/// The matrix whose rows, or parts of them, a factor runs along.
std::optional<Coding> matrix_of(const Graph& graph, const Expr& factor, const Index& depth) {
  if (!loads_weight(graph, factor)) return {};
  const Index address = graph.address(factor);
  const int64_t along = step_of(address, depth);
  const Index rest = address - depth * along;
  if (rest.terms().size() != 1 || rest.has_data() || uses_var(rest, depth.as_atom()->id)) return {};
  const int64_t across = rest.terms()[0].coefficient;
  const int64_t elements = graph[factor->value].numel().value();
  const int64_t pitch = std::max(along, across);
  if (std::min(along, across) != 1 || elements % pitch != 0) return {};
  if (along == 1) return Coding{.rows = elements / pitch, .depth = pitch};
  return Coding{.rows = pitch, .depth = elements / pitch, .transposed = true};
}

bool is_constant(const Graph& graph, const Expr& expr) {
  return std::ranges::all_of(Value{.body = expr}.sources(),
                             [&](ValueId id) { return graph[id].constant; });
}

bool from_vectors(const Graph& graph, const Expr& expr) {
  return std::ranges::all_of(Value{.body = expr}.sources(), [&](ValueId id) {
    const Value& source = graph[id];
    if (source.is_map()) return from_vectors(graph, source.body);
    return source.primitive == Primitive::Stored &&
           std::ranges::count(source.sizes, source.numel()) != 0;
  });
}

/// The constant that was last multiplied into each element along `depth`: the weight of a norm.
Expr gain_in(const Graph& graph, const Expr& input, const Atom& depth, int loads_left = 4) {
  if (input->op == Op::Load && graph[input->value].is_map() && loads_left > 0)
    return gain_in(graph, at(graph[input->value].body, input->indices), depth, loads_left - 1);
  if (input->op == Op::Cast) return gain_in(graph, input->args[0], depth, loads_left);
  if (input->op != Op::Call || (input->function != &fn::mul && input->function != &fn::add))
    return {};
  for (const int side : {0, 1}) {
    const Expr& operand = input->args[side];
    if (!is_constant(graph, operand)) continue;
    if (input->function == &fn::add || !uses_var(operand, depth.id))
      return gain_in(graph, input->args[1 - side], depth, loads_left);
    // What comes from a matrix might come from the very one that is to be encoded.
    bool alone =
        operand->dtype == DType::Float32 && !operand->has_fold && from_vectors(graph, operand);
    const Expr gain = substitute(operand, [&](const Atom& atom) -> std::optional<Index> {
      if (atom.hash == depth.hash) return Index::var(0, depth.a);
      alone &= atom.kind != Atom::Kind::Var && atom.kind != Atom::Kind::Symbol;
      return {};
    });
    return alone ? gain : Expr();
  }
  return {};
}

std::map<ValueId, Use> find_uses(const Graph& graph) {
  std::map<ValueId, Use> uses;
  for (const Value& value : graph.values) {
    if (value.constant || value.primitive != Primitive::Contraction) continue;
    for (const int side : {1, 0}) {
      const Atom& depth = *value.inner[0].as_atom();
      const auto coding = matrix_of(graph, value.operands[side], value.inner[0]);
      if (!coding || value.origin.starts_with("aten.conv")) continue;
      uses.try_emplace(
          value.operands[side]->value, *coding,
          depth.a.is(coding->depth) ? gain_in(graph, value.operands[1 - side], depth) : Expr());
    }
  }
  // Other tables that are indexed by data, such as those of sines, must stay exact.
  for (const Value& value : graph.values) {
    if (value.constant || !value.origin.starts_with("aten.embedding")) continue;
    value.for_each_load([&](const Expr& load) {
      if (!loads_weight(graph, load) || load->indices.size() != 2 || !load->indices[0].has_data())
        return;
      const Shape& sizes = graph[load->value].sizes;
      uses.try_emplace(load->value, Coding{.rows = sizes[0].value(), .depth = sizes[1].value()});
    });
  }
  return uses;
}

/// For a weight whose file has its codes and then its scales.
Encoded split_bytes(Graph& graph, ValueId id) {
  const Value weight = graph[id];
  const Coding& coding = weight.coding.value();
  const auto part = [&](DType dtype, Shape sizes, int64_t offset, int64_t bytes) {
    return graph.add({.primitive = Primitive::Stored,
                      .dtype = dtype,
                      .sizes = std::move(sizes),
                      .bytes = weight.bytes.part(offset, bytes),
                      .pinned = true,
                      .origin = weight.origin,
                      .constant = true});
  };
  return {
      part(DType::Int32, coding.code_sizes(), 0, coding.code_bytes()),
      part(coding.scale_dtype(), coding.scale_sizes(), coding.code_bytes(), coding.scale_bytes())};
}

/// The codes or scales of a matrix that joins the rows of others, whose own are in `parts`.
ValueId join(Graph& graph, ValueId id, const std::map<ValueId, Encoded>& parts,
             ValueId Encoded::* which, DType dtype, const Shape& sizes) {
  const Expr body = rewrite(graph[id].body, [&](const Expr& node) -> std::optional<Expr> {
    if (node->op != Op::Load) return {};
    return load(parts.at(node->value).*which, dtype, {node->indices[0], axes_of(sizes)[1]});
  });
  return graph.add({.dtype = dtype,
                    .sizes = sizes,
                    .body = body,
                    .pinned = true,
                    .origin = graph[id].origin,
                    .constant = true});
}

}  // namespace

std::vector<Quantized> add_encoders(Graph& graph, int bits) {
  std::map<ValueId, Use> uses = bits != 0 ? find_uses(graph) : std::map<ValueId, Use>{};
  std::vector<Quantized> found;
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    if (const auto coding = graph[id].coding) {
      found.push_back({id, *coding, split_bytes(graph, id)});
    } else if (uses.contains(id) && uses[id].coding.depth >= kLeastDepth &&
               uses[id].coding.rows > 0) {
      Use& use = uses[id];
      use.coding.bits = bits;
      found.push_back({id, use.coding, encode(graph, id, use.coding, use.gain)});
    }
  }
  return found;
}

void quantize_weights(Graph& graph, int bits) {
  const int size = graph.size();
  const std::vector<Quantized> weights = add_encoders(graph, bits);
  if (weights.empty()) return;
  std::vector<Expr> elements(size);
  for (const auto& [id, coding, encoded] : weights) {
    const Shape sizes{coding.rows, coding.depth};
    const Value weight = graph[id];
    const ValueId matrix =
        graph.add({.dtype = weight.dtype,
                   .sizes = sizes,
                   .body = coding.decode(encoded.codes, encoded.scales, axes_of(sizes)),
                   .coding = coding,
                   .pinned = true,
                   .origin = weight.origin,
                   .constant = true});
    elements[id] =
        load(matrix, weight.dtype, coding.coords_of(flatten(axes_of(weight.sizes), weight.sizes)));
  }
  for (ValueId id = 0; id < size; ++id)
    inline_loads(graph[id],
                 [&](ValueId source) { return elements[source] ? &elements[source] : nullptr; });
  graph.compact();
}

void decode_in_kernels(Graph& graph) {
  const int size = graph.size();
  std::map<ValueId, Encoded> parts;
  std::vector<Expr> elements(size);
  for (ValueId id = 0; id < size; ++id) {
    const auto coding = graph[id].coding;
    if (!coding) {
      inline_loads(graph[id],
                   [&](ValueId source) { return elements[source] ? &elements[source] : nullptr; });
      continue;
    }
    Encoded& own = parts[id];
    if (coded_bits(graph[id].body) != 0) {
      for (const ValueId source : graph[id].sources())
        (graph[source].dtype == DType::Int32 ? own.codes : own.scales) = source;
    } else {
      own = {
          join(graph, id, parts, &Encoded::codes, DType::Int32, coding->code_sizes()),
          join(graph, id, parts, &Encoded::scales, coding->scale_dtype(), coding->scale_sizes())};
    }
    elements[id] = coding->decode(own.codes, own.scales, axes_of(graph[id].sizes));
  }
  if (!parts.empty()) graph.compact();
}

}  // namespace pumice::passes
