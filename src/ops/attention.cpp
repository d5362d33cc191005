// scaled_dot_product_attention, and its form for training.
#include "ops/attention.h"

#include <cmath>

#include "ops/families.h"

namespace pumice::ops {
namespace {

Shape leading(const Tensor& x) { return first(x.sizes(), x.rank() - 2); }

std::optional<Tensor> fused(const AttentionCall& a) {
  const Shape sizes = a.grouped_sizes();
  const Coords at = axes_of(sizes);
  const Index key = a.builder.graph().new_var(a.keys.size(-2));
  const Index head = a.builder.graph().new_var(a.keys.size(-1));
  const Expr mean = ir::result(a.dtype);
  ir::Attention attention{.query = a.element(a.query, at, a.row(at), head),
                          .key = a.element(a.keys, at, key, head),
                          .value = a.element(a.values, at, key, at.back()),
                          .score = a.score(ir::result(a.dtype), at, key),
                          .empty_row = constant(0, a.dtype),
                          .key_limit = from_index(a.causal ? a.row(at) + 1 : a.keys.size(-2)),
                          .kept = a.kept(at, key),
                          .epilogue = a.seed ? mean * a.gain() : mean,
                          .key_var = key,
                          .head_var = head};
  if (a.sinks)
    attention.sink =
        cast(a.element(reshape(*a.sinks, {a.sinks->numel(), 1, 1}), at, 0, 0), a.dtype);
  if (!attention.find_axes(sizes)) return {};
  return a.builder.add({.primitive = attention, .dtype = a.query.dtype(), .sizes = sizes});
}

/// For float64, dropout without a seed, and heads of unusual sizes. This keeps the scores in
/// memory.
Tensor plain(const AttentionCall& a) {
  Builder& builder = a.builder;
  const Shape sizes = a.grouped_sizes();
  const int axis = count(sizes) - 1;
  const Shape square = replaced(sizes, axis, a.keys.size(-2));
  const Tensor products =
      builder.matmul(square, a.dtype, {a.keys.size(-1)}, [&](const Coords& at, const Coords& k) {
        return std::pair(a.element(a.query, at, a.row(at), k[0]),
                         a.element(a.keys, at, at.back(), k[0]));
      });
  const Tensor scores = builder.map(
      square, a.dtype, [&](const Coords& at) { return a.score(products.at(at), at, at.back()); });
  Tensor weights = builder.map(square, a.dtype, [&](const Coords& at) {
    const Fiber fiber(scores, {axis}, at);
    const Expr top = fiber.max();
    const auto weight = [&](const Expr& x) { return call(fn::exp, {x - top}); };
    return where(equal(top, ir::lowest(a.dtype)), constant(0, a.dtype),
                 weight(scores.at(at)) / fiber.sum(a.dtype, weight));
  });
  const Form dropout = builtin_operators().find("aten.dropout.default", {}).value();
  weights = std::get<Tensor>(
      apply(builder, dropout, {{"input", weights}, {"p", a.dropout}, {"train", true}}));
  return builder.matmul(sizes, a.query.dtype(), {a.keys.size(-2)},
                        [&](const Coords& at, const Coords& k) {
                          return std::pair(weights.at(replaced(at, axis, k[0])),
                                           a.element(a.values, at, k[0], at.back()));
                        });
}

Tensor ungrouped(const AttentionCall& a, const Tensor& result) {
  return reshape(result, joined(a.batch, last(result.sizes(), 2)));
}

Tensor attention(const Call& c) {
  const AttentionCall a(c);
  const std::optional<Tensor> flash = a.dropout == 0 ? fused(a) : std::nullopt;
  return ungrouped(a, flash ? *flash : plain(a));
}

Tensor attention_with_sinks(const Call& c) {
  const AttentionCall a(c);
  require_sizes(c.tensor("sinks"), {a.query.size(-3)}, "the sinks");
  const std::optional<Tensor> result = fused(a);
  if (!result) unsupported("sinks need fixed head sizes from 2 to {}", ir::kMaxHeadSize);
  return ungrouped(a, *result);
}

/// Also returns a high score and a sum of exponentials for each query, from which the gradients
/// work out the weights.
List attention_for_training(const Call& c) {
  const AttentionCall a(c);
  if (a.dropout != 0 && !a.seed) fail("dropout needs a seed");
  const std::optional<Tensor> result = fused(a);
  if (!result) unsupported("flash attention needs fixed head sizes from 2 to {}", ir::kMaxHeadSize);
  const Shape sizes = replaced(result->sizes(), result->rank() - 1, 2);
  const Tensor statistics = a.builder.add(
      {.primitive = ir::SideOutput{result->at(Coords(result->rank()))}, .sizes = sizes});
  return {ungrouped(a, *result),
          reshape(statistics, {ir::product(first(sizes, count(sizes) - 1)), 2})};
}

}  // namespace

AttentionCall::AttentionCall(const Call& c)
    : builder(c.builder()),
      query(c.tensor("query")),
      keys(c.tensor("key")),
      values(c.tensor("value")),
      dtype(compute_type(query.dtype())),
      causal(c.flag("is_causal")),
      dropout(c.real("dropout_p")),
      mask(c.optional("attn_mask")),
      sinks(c.optional("sinks")),
      seed(c.optional("seed")) {
  for (const Tensor& x : {query, keys, values}) {
    require_rank(x, 2, ir::kMaxRank, "query, key and value");
    if (x.dtype() != query.dtype() || !is_float(x.dtype()))
      fail("query, key and value must be floats of one dtype");
    builder.prefer_fixed(x.size(-1));
  }
  if (!(dropout >= 0 && dropout <= 1)) fail("dropout_p must be from 0 to 1, not {}", dropout);
  if (seed && seed->dtype() != DType::Int32) fail("the seed must be int32");
  if (seed) require_sizes(*seed, {2}, "the seed");
  builder.require_equal(query.size(-1), keys.size(-1), "the head sizes of query and key");
  builder.require_equal(keys.size(-2), values.size(-2), "the lengths of key and value");
  const Index& head = query.size(-1);
  scale = head.is_constant() ? constant(1 / std::sqrt(head.offset()), dtype)
                             : call(fn::rsqrt, {from_index(head, dtype)});
  if (c.has("scale")) scale = cast(c.tensor("scale").at({}), dtype);

  batch = leading(query);
  const bool grouped =
      c.flag("enable_gqa") && std::min({query.rank(), keys.rank(), values.rank()}) > 2;
  for (const Tensor& x : {keys, values}) {
    if (grouped) {
      builder.prefer_fixed(query.size(-3) + x.size(-3));
      builder.require_equal(query.size(-3) % x.size(-3), 0, "the query heads left over and 0");
    }
    batch = broadcast_shapes(builder, batch,
                             grouped ? replaced(leading(x), x.rank() - 3, 1) : leading(x));
  }
  if (mask) mask = expand(*mask, joined(batch, {query.size(-2), keys.size(-2)}));
  if (grouped && keys.size(-3) == values.size(-3)) group = query.size(-3) / keys.size(-3);
}

Shape AttentionCall::grouped_sizes() const {
  Shape sizes = joined(batch, {group, query.size(-2), values.size(-1)});
  if (!batch.empty()) sizes[count(batch) - 1] = batch.back() / group;
  return sizes;
}

Expr AttentionCall::element(const Tensor& x, const Coords& at, const Index& line,
                            const Index& inner) const {
  Coords outer = first(at, count(batch));
  if (!outer.empty()) outer.back() = outer.back() * group + at[count(batch)];
  if (x.rank() > 2 && !x.size(-3).is(1) && x.size(-3) != batch.back())
    outer.back() = outer.back() / (batch.back() / x.size(-3));
  return x.broadcast_at(joined(outer, {line, inner}));
}

Expr AttentionCall::score(const Expr& product, const Coords& at, const Index& key) const {
  const Expr never = ir::lowest(dtype);
  Expr scaled = product * scale;
  if (mask) {
    const Expr entry = element(*mask, at, row(at), key);
    scaled =
        mask->dtype() == DType::Bool ? where(entry, scaled, never) : scaled + cast(entry, dtype);
  }
  return causal ? where(ir::less(row(at), key), never, scaled) : scaled;
}

Expr AttentionCall::kept(const Coords& at, const Index& key) const {
  constexpr double kChances = 1 << 24;
  if (!seed) return {};
  // A tile shares the two inner hashes, so that each weight costs one. Philox would cost ten.
  const auto scrambled = [](const Expr& a, const Expr& b) {
    return call(fn::scramble, {call(fn::bit_xor, {a, b})});
  };
  const int rank = count(at) - 1;
  const Index position = ir::flatten(first(at, rank), first(grouped_sizes(), rank));
  const Expr bits = scrambled(scrambled(from_index(position), seed->at({0})),
                              scrambled(from_index(key), seed->at({1})));
  return (bits & (kChances - 1)) >= std::floor(dropout * kChances);
}

void define_attention(Registry& r) {
  r.def(
      "scaled_dot_product_attention(query, key, value, attn_mask=None, dropout_p=0.0, "
      "is_causal=False, scale=None, enable_gqa=False)",
      attention);
  r.def(
      ":pumice.attention.default(query, key, value, attn_mask, seed, dropout_p, is_causal, scale, "
      "enable_gqa, ~like_query)",
      attention_for_training);
  r.def(
      ":pumice.sink_attention.default(query, key, value, attn_mask, sinks, scale, dropout_p=0.0, "
      "is_causal=False, enable_gqa=True)",
      attention_with_sinks);
}

}  // namespace pumice::ops
