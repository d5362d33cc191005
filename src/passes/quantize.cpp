// Quantized weights. Until the last passes, kernels load from a matrix that decodes them.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// With shorter rows, padding and scales would take back most of what is saved.
constexpr int64_t kLeastColumns = 16;

struct Use {
  QuantizedMatrix matrix;
  Expr gain;
};

bool loads_weight(const Graph& graph, const Expr& expr) {
  return expr->op == Op::Load && expr->dtype == DType::Float32 && graph[expr->value].is<Stored>() &&
         graph[expr->value].rank() <= (data_in(expr->indices).empty() ? 2 : 3);
}

/// The matrix whose rows, or parts of them, an operand runs along.
std::optional<QuantizedMatrix> matrix_of(const Graph& graph, const Expr& operand,
                                         const Index& k_var) {
  if (!loads_weight(graph, operand)) return {};
  const Index address = graph.address(operand);
  const int64_t along = step_of(address, k_var);
  Index rest = address - k_var * along;
  const int64_t elements = graph[operand->value].numel().value();
  // Data may choose one matrix of a stack, as among experts.
  const Shape& sizes = graph[operand->value].sizes;
  const int64_t stacked = count(sizes) == 3 ? sizes[0].value() : 1;
  if (count(sizes) == 3) rest = rest - operand->indices[0] * (sizes[1] * sizes[2]);
  if (rest.terms().size() != 1 || rest.has_data() || uses_var(rest, k_var.as_atom()->id)) return {};
  const int64_t across = rest.terms()[0].coefficient;
  const int64_t pitch = std::max(along, across);
  if (std::min(along, across) != 1 || elements % (pitch * stacked) != 0) return {};
  if (along == 1) return QuantizedMatrix{.rows = elements / pitch, .columns = pitch};
  return QuantizedMatrix{.rows = pitch * stacked,
                         .columns = elements / pitch / stacked,
                         .transposed = true,
                         .stacked = stacked};
}

bool from_vectors(const Graph& graph, const Expr& expr) {
  return std::ranges::all_of(sources_of(expr), [&](ValueId id) {
    const Value& source = graph[id];
    if (source.is<Map>()) return from_vectors(graph, source.body());
    return source.is<Stored>() && std::ranges::count(source.sizes, source.numel()) != 0;
  });
}

/// The constant that was last multiplied into each element along `k_var`: the weight of a norm.
Expr gain_in(const Graph& graph, const Expr& input, const Atom& k_var, int loads_left = 4) {
  if (input->op == Op::Load && graph[input->value].is<Map>() && loads_left > 0)
    return gain_in(graph, at(graph[input->value].body(), input->indices), k_var, loads_left - 1);
  if (input->op == Op::Cast) return gain_in(graph, input->args[0], k_var, loads_left);
  if (input->op != Op::Call || (input->function != &fn::mul && input->function != &fn::add))
    return {};
  for (const int side : {0, 1}) {
    const Expr& operand = input->args[side];
    if (!graph.reads_only_constants(operand)) continue;
    if (input->function == &fn::add || !uses_var(operand, k_var.id))
      return gain_in(graph, input->args[1 - side], k_var, loads_left);
    // What comes from a matrix might come from the very one that is to be encoded.
    bool alone =
        operand->dtype == DType::Float32 && !operand->has_reduction && from_vectors(graph, operand);
    const Expr gain = substitute(operand, [&](const Atom& atom) -> std::optional<Index> {
      if (atom.hash == k_var.hash) return Index::var(0, k_var.a);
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
    const Matmul* matmul = value.as<Matmul>();
    if (value.is_constant() || matmul == nullptr || value.layer == Layer::Convolution) continue;
    for (const int side : {1, 0}) {
      const Atom& k = *matmul->k.as_atom();
      const auto matrix = matrix_of(graph, matmul->operand(side), matmul->k);
      if (!matrix) continue;
      uses.try_emplace(
          matmul->operand(side)->value, *matrix,
          k.a.is(matrix->columns) ? gain_in(graph, matmul->operand(1 - side), k) : Expr());
    }
  }
  // Other tables that are indexed by data, such as those of sines, must stay exact.
  for (const Value& value : graph.values) {
    if (value.is_constant() || value.layer != Layer::Embedding) continue;
    value.for_each_load([&](const Expr& load) {
      if (!loads_weight(graph, load) || load->indices.size() != 2 || !load->indices[0].has_data())
        return;
      const Shape& sizes = graph[load->value].sizes;
      uses.try_emplace(load->value,
                       QuantizedMatrix{.rows = sizes[0].value(), .columns = sizes[1].value()});
    });
  }
  return uses;
}

/// For a weight that its file has quantized. Its values and parameters only change places.
Encoded split_bytes(Graph& graph, ValueId id) {
  const Value weight = graph[id];
  const QuantizedMatrix& matrix = weight.quantized.value();
  const auto part = [&](DType dtype, Shape sizes, int64_t offset, int64_t bytes) {
    return graph.add_constant(Stored{weight.as<Stored>()->bytes.part(offset, bytes)}, dtype,
                              std::move(sizes), weight.origin);
  };
  if (matrix.format->in_file.bytes != 0) {
    const ValueId file = part(DType::UInt8, {matrix.bytes()}, 0, matrix.bytes());
    return {
        graph.add_constant(Map{matrix.word_from_file(file)}, DType::Int32, matrix.word_sizes(),
                           weight.origin),
        graph.add_constant(Map{matrix.parameter_from_file(file)}, matrix.format->parameter_dtype,
                           matrix.parameter_sizes(), weight.origin)};
  }
  return {part(DType::Int32, matrix.word_sizes(), 0, matrix.word_bytes()),
          part(matrix.format->parameter_dtype, matrix.parameter_sizes(), matrix.word_bytes(),
               matrix.parameter_bytes())};
}

/// The words or parameters of a matrix that joins the rows of others, whose own are in `parts`.
ValueId join(Graph& graph, ValueId id, const std::map<ValueId, Encoded>& parts,
             ValueId Encoded::* which, DType dtype, const Shape& sizes) {
  const Expr body = rewrite(graph[id].body(), [&](const Expr& node) -> std::optional<Expr> {
    if (node->op != Op::Load) return {};
    return load(parts.at(node->value).*which, dtype, {node->indices[0], axes_of(sizes)[1]});
  });
  return graph.add_constant(Map{body}, dtype, sizes, graph[id].origin);
}

/// Whether it only chooses among elements of quantized matrices, as a cat of their rows does.
bool selects_quantized(const Graph& graph, const Expr& body) {
  if (body->op == Op::Load) return graph[body->value].quantized.has_value();
  return body->op == Op::Guard && sources_of(body->args[0]).empty() &&
         selects_quantized(graph, body->args[1]) && selects_quantized(graph, body->args[2]);
}

/// The greatest `size_of` some words from the middle of `bytes`.
template <typename Word>
double sampled(const Bytes& bytes, double (*size_of)(Word)) {
  constexpr std::size_t kSample = 8192;
  const std::size_t all = bytes.data.size() / sizeof(Word);
  std::vector<Word> words(std::min(all, kSample));
  bytes.part((all - words.size()) / 2 * sizeof(Word), words.size() * sizeof(Word))
      .copy_to(reinterpret_cast<std::byte*>(words.data()));
  double top = 0;
  for (const Word word : words) top = std::max(top, size_of(word));
  return top;
}

/// Whether a sample shows that float16 has the digits of a bfloat16 weight. A large element that
/// the sample misses is an error when a kernel decodes it.
bool suits_float16(const Value& weight) {
  const Bytes& bytes = weight.as<Stored>()->bytes;
  const auto& matrix = weight.quantized;
  const auto scales = [&] { return bytes.part(matrix->word_bytes(), matrix->parameter_bytes()); };
  double top = 0;
  if (!matrix) {
    top = sampled<std::uint16_t>(bytes, [](std::uint16_t bits) -> double {
      return std::abs(std::bit_cast<float>(std::uint32_t{bits} << 16U));
    });
  } else if (matrix->format == &quant_format("int8")) {
    top = sampled<float>(scales(), [](float scale) { return 127.0 * scale; });
  } else if (matrix->format == &quant_format("int4")) {
    top = sampled<std::uint16_t>(
        scales(), [](std::uint16_t bits) { return std::ldexp(8.0, bits / 16 % 64 - 40); });
  } else if (matrix->format->in_file.apart) {
    const std::size_t blocks = bytes.data.size() / matrix->format->in_file.bytes;
    top = sampled<std::uint8_t>(bytes.part(bytes.data.size() - blocks, blocks),
                                [](std::uint8_t bits) { return std::ldexp(4.0, bits - 127); });
  }
  return top >= 0x1p-10 && top <= 0x1p10;
}

/// Keeps halve_operands from the bfloat16 matmuls that read such a matrix.
void keep_range(Graph& graph, const std::function<bool(ValueId)>& needs_it) {
  for (Value& value : graph.values) {
    Matmul* matmul = value.as<Matmul>();
    if (matmul != nullptr && matmul->precision.dtype == DType::BFloat16 &&
        std::ranges::any_of(sources_of(matmul->b), needs_it))
      matmul->precision.dtype = DType::Float32;
  }
}

}  // namespace

std::vector<QuantizedWeight> add_encoders(Graph& graph, const QuantFormat* format) {
  std::map<ValueId, Use> uses = format != nullptr ? find_uses(graph) : std::map<ValueId, Use>{};
  std::vector<QuantizedWeight> found;
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    if (const auto matrix = graph[id].quantized) {
      found.push_back({id, *matrix, split_bytes(graph, id)});
    } else if (uses.contains(id) && uses[id].matrix.columns >= kLeastColumns &&
               uses[id].matrix.rows > 0) {
      Use& use = uses[id];
      use.matrix.format = format;
      found.push_back({id, use.matrix, encode(graph, id, use.matrix, use.gain)});
    }
  }
  return found;
}

void quantize_weights(Graph& graph, const Settings& settings) {
  const int size = graph.size();
  const std::vector<QuantizedWeight> weights = add_encoders(graph, settings.weight_format);
  if (weights.empty()) return;
  std::vector<Expr> elements(size);
  std::set<ValueId> suitable;
  for (const auto& [id, matrix, encoded] : weights) {
    const Shape sizes{matrix.rows, matrix.columns};
    const Value weight = graph[id];
    const ValueId decoded = graph.add({.primitive = Map{matrix.decode(encoded, axes_of(sizes))},
                                       .dtype = weight.dtype,
                                       .sizes = sizes,
                                       .role = Role::Constant,
                                       .quantized = matrix,
                                       .pinned = true,
                                       .origin = weight.origin});
    if (weight.dtype == DType::BFloat16 && suits_float16(weight)) suitable.insert(decoded);
    elements[id] =
        load(decoded, weight.dtype, matrix.coords_of(flatten(axes_of(weight.sizes), weight.sizes)));
  }
  for (ValueId id = 0; id < size; ++id) {
    Value& value = graph[id];
    inline_loads(value, elements);
    if (value.is_constant() && value.is<Map>() && !value.pinned &&
        selects_quantized(graph, value.body()))
      elements[id] = value.body();
  }
  keep_range(graph, [&](ValueId id) { return graph[id].quantized && !suitable.contains(id); });
  graph.compact();
}

void decode_in_kernels(Graph& graph) {
  // Nothing is known of the scales that a model has brought along.
  keep_range(graph, [&](ValueId id) {
    return graph[id].quantized && graph[id].quantized->format->block == QuantFormat::kAnyBlock;
  });
  const int size = graph.size();
  std::map<ValueId, Encoded> parts;
  std::vector<Expr> elements(size);
  for (ValueId id = 0; id < size; ++id) {
    const auto matrix = graph[id].quantized;
    if (!matrix) {
      inline_loads(graph[id], elements);
      continue;
    }
    Encoded& own = parts[id];
    if (quantized_bits(graph[id].body()) != 0) {
      own = encoded_in(graph[id].body());
    } else {
      own = {join(graph, id, parts, &Encoded::words, DType::Int32, matrix->word_sizes()),
             join(graph, id, parts, &Encoded::parameters, matrix->format->parameter_dtype,
                  matrix->parameter_sizes())};
    }
    elements[id] = matrix->decode(own, axes_of(graph[id].sizes));
  }
  if (!parts.empty()) graph.compact();
}

}  // namespace pumice::passes
