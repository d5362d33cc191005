#include "ir/quantization.h"

#include <algorithm>

#include "ir/graph.h"

namespace pumice::ir {
namespace {

constexpr int kOctet = 8;

constexpr Function kShifted{"shifted", Function::Class::Cheap, "", "{0} >> {1}"};

/// Null unless it gives a level.
const Coding* coding_of(const Expr& node) {
  const auto all = codings();
  const auto found =
      std::ranges::find(all, node->function, [](const Coding* one) { return &one->level; });
  return found != all.end() ? *found : nullptr;
}

bool is_call(const Expr& node, const Function& function) {
  return node->op == Op::Call && node->function == &function;
}

/// The level within a decoded weight, and what is done to it.
std::optional<std::pair<Expr, Scaling>> taken_apart(Expr weight) {
  Scaling scaling{.zero_point = real(0)};
  const auto peel = [&](const Function& function, Expr& second) {
    if (!is_call(weight, function)) return;
    second = weight->args[1];
    weight = Expr(weight->args[0]);
  };
  peel(fn::add, scaling.offset);
  peel(fn::mul, scaling.scale);
  peel(fn::sub, scaling.zero_point);
  if (!scaling.scale || coding_of(weight) == nullptr) return {};
  return std::pair(weight, scaling);
}

}  // namespace

bool Scaling::same(const Scaling& other) const {
  return scale.same(other.scale) && zero_point.same(other.zero_point) &&
         (offset && other.offset ? offset.same(other.offset) : !offset && !other.offset);
}

Expr bits_of(const Expr& word, const Index& first, int bits) {
  return (first.is(0) ? word : call(kShifted, {word, from_index(first)})) & ((1 << bits) - 1);
}

Index QuantizedMatrix::block_of(const Index& column) const {
  if (format->block == QuantFormat::kWholeRow) return 0;
  return column / (format->block == QuantFormat::kAnyBlock ? own_block : format->block);
}

Shape QuantizedMatrix::parameter_sizes() const {
  return {rows, (block_of(columns - 1) + 1) * format->parameters};
}

int64_t QuantizedMatrix::word_bytes() const {
  return checked_mul(product(word_sizes()).value(), 4);
}

int64_t QuantizedMatrix::parameter_bytes() const {
  return checked_mul(product(parameter_sizes()).value(),
                     static_cast<int64_t>(item_size(format->parameter_dtype)));
}

Coords QuantizedMatrix::coords_of(const Index& flat) const {
  if (!transposed) return {flat / columns, flat % columns};
  const Coords at = unflatten(flat, Shape{stacked, columns, rows / stacked});
  return {at[0] * (rows / stacked) + at[2], at[1]};
}

Index QuantizedMatrix::position_of(const Coords& at) const {
  const int64_t each = rows / stacked;
  if (!transposed) return at[0] * columns + at[1];
  return (at[0] / each * columns + at[1]) * each + at[0] % each;
}

BlockPart QuantizedMatrix::parameters_at(ValueId parameters, const Coords& at) const {
  return [parameters, dtype = format->parameter_dtype, row = at[0],
          first = block_of(at[1]) * format->parameters](const Index& i) {
    return load(parameters, dtype, {row, first + i});
  };
}

Expr QuantizedMatrix::decode(const Encoded& encoded, const Coords& at) const {
  const Coding& coding = *format->coding;
  const Index& column = at[1];
  const auto fields = [&](int bits, int64_t first_word) {
    const int per_word = 32 / bits;
    const Expr word = load(encoded.words, DType::Int32, {at[0], first_word + column / per_word});
    if (per_word <= kOctet) return word;
    return call(kShifted, {word, from_index(column % per_word / kOctet * shift_of(kOctet, bits))});
  };
  const Expr low = fields(coding.low_bits, 0);
  const Expr high = coding.high_bits != 0 ? fields(coding.high_bits, words_for(coding.low_bits))
                                          : integer_constant(0, DType::Int32);
  const Index place = column % std::min(kOctet, 32 / coding.low_bits);
  const auto [scale, zero_point, offset] = format->scaling(
      parameters_at(encoded.parameters, at), format->block > 0 ? column % format->block : 0);
  const Expr scaled = (call(coding.level, {low, high, from_index(place)}) - zero_point) * scale;
  return offset ? scaled + offset : scaled;
}

Expr QuantizedMatrix::packed_word(const std::function<Expr(const Coords&)>& quantized) const {
  const Coords at = axes_of(word_sizes());
  const Coding& coding = *format->coding;
  const auto word_of = [&](const Index& place, int first_bit, int bits) {
    Expr word = integer_constant(0, DType::Int32);
    for (int i = 0; i < 32 / bits; ++i) {
      const Expr value = quantized({at[0], place * (32 / bits) + i});
      const Expr field = coding.high_bits != 0 ? bits_of(value, first_bit, bits) : value;
      word = word + field * integer_constant(static_cast<std::int32_t>(1U << shift_of(i, bits)),
                                             DType::Int32);
    }
    return word;
  };
  if (coding.high_bits == 0) return word_of(at[1], 0, coding.low_bits);
  const int64_t low_words = words_for(coding.low_bits);
  return guard(less(at[1], low_words), word_of(min(at[1], low_words - 1), 0, coding.low_bits),
               word_of(max(at[1] - low_words, 0), coding.low_bits, coding.high_bits));
}

Expr QuantizedMatrix::byte_in_file(ValueId file, const Index& row, const Index& block,
                                   const Index& i, bool of_parameters) const {
  const FileBlock& layout = format->in_file;
  const int64_t blocks = columns / format->block;
  const Index number = row * blocks + block;
  Index position = number * layout.bytes + i;
  if (layout.apart) {
    const int own = layout.parameters[0].bytes;
    const int rest = layout.bytes - own;
    position = of_parameters ? rows * blocks * rest + number * own + i : number * rest + i - own;
  }
  return load(file, DType::UInt8, {position});
}

Expr QuantizedMatrix::word_from_file(ValueId file) const {
  return packed_word([&](const Coords& at) {
    return format->in_file.value(
        [&](const Index& i) { return byte_in_file(file, at[0], block_of(at[1]), i, false); },
        at[1] % format->block);
  });
}

Expr QuantizedMatrix::parameter_from_file(ValueId file) const {
  const Coords at = axes_of(parameter_sizes());
  const auto [first, second] = format->in_file.parameters;
  const auto width = static_cast<int>(item_size(format->parameter_dtype));
  const Index place = at[1] % format->parameters * width;
  // No parameter has bytes of both spans.
  const Index beyond = second.bytes != 0 ? min(place / first.bytes, 1) : 0;
  const Index start = first.first + place + beyond * (second.first - first.first - first.bytes);
  Expr parameter = integer_constant(0, DType::Int32);
  for (int i = 0; i < width; ++i) {
    parameter = parameter + byte_in_file(file, at[0], at[1] / format->parameters, start + i, true) *
                                (1 << (8 * i));
  }
  return cast(parameter, format->parameter_dtype);
}

int quantized_bits(const Expr& expr) {
  int bits = 0;
  for_each_node(expr, [&](const Expr& node) {
    if (node->op != Op::Call || node->function->kind != Function::Class::Bits) return;
    if (const Coding* coding = coding_of(node)) bits = coding->bits();
  });
  return bits;
}

Encoded encoded_in(const Expr& decoded) {
  const auto [level, scaling] = taken_apart(decoded).value();
  return {sources_of(level).at(0), sources_of(scaling.scale).at(0)};
}

std::vector<QuantizedRun> quantized_runs(std::span<const Expr> elements) {
  std::vector<QuantizedRun> runs;
  for (const Expr& element : elements) {
    const auto parts = taken_apart(element);
    if (!parts) return {};
    const auto& [level, scaling] = *parts;
    const Coding* coding = coding_of(level);
    if (runs.empty() || runs.back().coding != coding || !runs.back().scaling.same(scaling))
      runs.push_back({coding, scaling});
    runs.back().levels.push_back(level);
  }
  for (QuantizedRun& run : runs) {
    bool whole = count(run.levels) % kOctet == 0;
    for (int i = 0; whole && i < count(run.levels); ++i) {
      const std::vector<Expr>& own = run.levels[i]->args;
      if (i % kOctet == 0) run.octets.push_back({own[0], own[1]});
      whole = own[2].is(i % kOctet) && own[0].same(run.octets.back().low) &&
              own[1].same(run.octets.back().high);
    }
    if (!whole) run.octets.clear();
  }
  return runs;
}

}  // namespace pumice::ir
