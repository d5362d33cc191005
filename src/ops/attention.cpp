// scaled_dot_product_attention.

#include <cmath>

#include "ops/families.h"

namespace pumice::ops {
namespace {

class Attention {
 public:
  explicit Attention(const Call& c)
      : builder_(c.builder()),
        query_(c.tensor("query")),
        key_(c.tensor("key")),
        value_(c.tensor("value")),
        dtype_(compute_type(query_.dtype())),
        causal_(c.flag("is_causal")),
        dropout_(c.real("dropout_p")) {
    for (const Tensor& x : {query_, key_, value_}) {
      require_rank(x, 2, ir::kMaxRank, "query, key and value");
      if (x.dtype() != query_.dtype() || !is_float(x.dtype()))
        fail("query, key and value must be floats of one dtype");
    }
    builder_.require_equal(query_.size(-1), key_.size(-1), "the head sizes of query and key");
    builder_.require_equal(key_.size(-2), value_.size(-2), "the lengths of key and value");
    const Index& head = query_.size(-1);
    scale_ = head.is_constant() ? constant(1 / std::sqrt(head.offset()), dtype_)
                                : call(fn::rsqrt, {from_index(head, dtype_)});
    if (c.has("scale")) scale_ = cast(c.tensor("scale").at({}), dtype_);
    mask_ = c.optional("attn_mask");

    batch_ = leading(query_);
    const bool grouped =
        c.flag("enable_gqa") && std::min({query_.rank(), key_.rank(), value_.rank()}) > 2;
    for (const Tensor& x : {key_, value_}) {
      if (grouped)
        builder_.require_equal(query_.size(-3) % x.size(-3), 0, "the query heads left over and 0");
      batch_ = broadcast_shapes(builder_, batch_,
                                grouped ? replaced(leading(x), x.rank() - 3, 1) : leading(x));
    }
    if (mask_) mask_ = expand(*mask_, joined(batch_, {query_.size(-2), key_.size(-2)}));
    if (grouped && key_.size(-3) == value_.size(-3)) group_ = query_.size(-3) / key_.size(-3);
  }

  Tensor build() const {
    // The query heads that share a key head get an axis of their own, and so become rows of one
    // tile.
    Shape sizes = joined(batch_, {group_, query_.size(-2), value_.size(-1)});
    if (!batch_.empty()) sizes[count(batch_) - 1] = batch_.back() / group_;
    const std::optional<Tensor> flash = dropout_ == 0 ? fused(sizes) : std::nullopt;
    return reshape(flash ? *flash : plain(sizes), joined(batch_, last(sizes, 2)));
  }

 private:
  static Shape leading(const Tensor& x) { return first(x.sizes(), x.rank() - 2); }

  Expr element(const Tensor& x, const Coords& at, const Index& line, const Index& inner) const {
    Coords batch = first(at, count(batch_));
    if (!batch.empty()) batch.back() = batch.back() * group_ + at[count(batch_)];
    if (x.rank() > 2 && !x.size(-3).is(1) && x.size(-3) != batch_.back())
      batch.back() = batch.back() / (batch_.back() / x.size(-3));
    return x.broadcast_at(joined(batch, {line, inner}));
  }

  static const Index& row(const Coords& at) { return at[at.size() - 2]; }

  Expr score(const Expr& product, const Coords& at, const Index& key) const {
    const Expr never = ir::lowest(dtype_);
    Expr scaled = product * scale_;
    if (mask_) {
      const Expr mask = element(*mask_, at, row(at), key);
      scaled =
          mask_->dtype() == DType::Bool ? where(mask, scaled, never) : scaled + cast(mask, dtype_);
    }
    return causal_ ? where(ir::less(row(at), key), never, scaled) : scaled;
  }

  std::optional<Tensor> fused(const Shape& sizes) const {
    const Coords at = axes_of(sizes);
    const Index key = builder_.graph().new_var(key_.size(-2));
    const Index head = builder_.graph().new_var(key_.size(-1));
    ir::Attention attention{.query = element(query_, at, row(at), head),
                            .key = element(key_, at, key, head),
                            .value = element(value_, at, key, at.back()),
                            .score = score(ir::result(dtype_), at, key),
                            .empty_row = constant(0, dtype_),
                            .key_limit = from_index(causal_ ? row(at) + 1 : key_.size(-2)),
                            .epilogue = ir::result(dtype_),
                            .key_var = key,
                            .head_var = head};
    if (!attention.find_axes(sizes)) return {};
    return builder_.add({.primitive = attention, .dtype = query_.dtype(), .sizes = sizes});
  }

  /// For float64, dropout and heads of unusual sizes. This one keeps the scores in memory.
  Tensor plain(const Shape& sizes) const {
    const int axis = count(sizes) - 1;
    const Shape square = replaced(sizes, axis, key_.size(-2));
    const Tensor products =
        builder_.matmul(square, dtype_, {key_.size(-1)}, [&](const Coords& at, const Coords& k) {
          return std::pair(element(query_, at, row(at), k[0]), element(key_, at, at.back(), k[0]));
        });
    const Tensor scores = builder_.map(
        square, dtype_, [&](const Coords& at) { return score(products.at(at), at, at.back()); });
    Tensor weights = builder_.map(square, dtype_, [&](const Coords& at) {
      const Fiber fiber(scores, {axis}, at);
      const Expr top = fiber.max();
      const auto weight = [&](const Expr& x) { return call(fn::exp, {x - top}); };
      return where(equal(top, ir::lowest(dtype_)), constant(0, dtype_),
                   weight(scores.at(at)) / fiber.sum(dtype_, weight));
    });
    const Form dropout = builtin_operators().find("aten.dropout.default", {}).value();
    weights = std::get<Tensor>(
        apply(builder_, dropout, {{"input", weights}, {"p", dropout_}, {"train", true}}));
    return builder_.matmul(sizes, query_.dtype(), {key_.size(-2)},
                           [&](const Coords& at, const Coords& k) {
                             return std::pair(weights.at(replaced(at, axis, k[0])),
                                              element(value_, at, k[0], at.back()));
                           });
  }

  Builder& builder_;
  Tensor query_;
  Tensor key_;
  Tensor value_;
  DType dtype_;
  bool causal_;
  double dropout_;
  Expr scale_;
  std::optional<Tensor> mask_;
  Shape batch_;
  Index group_ = 1;
};

}  // namespace

void define_attention(Registry& r) {
  r.def(
      "scaled_dot_product_attention(query, key, value, attn_mask=None, dropout_p=0.0, "
      "is_causal=False, scale=None, enable_gqa=False)",
      [](const Call& c) { return Attention(c).build(); });
}

}  // namespace pumice::ops
