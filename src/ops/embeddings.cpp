#include <cmath>

#include "builder/formulas.h"
#include "ops/families.h"
#include "ops/indexing.h"

namespace pumice::ops {
namespace {

Tensor embedding(const Call& c) {
  const Tensor table = c.tensor("weight");
  const Tensor indices = positions_argument(c, "indices");
  require_rank(table, 2, 2, "the weight");
  const Tensor rows = c.builder().map(
      joined(indices.sizes(), {table.size(1)}), table.dtype(), [&](const Coords& at) {
        const auto [row, valid] =
            c.builder().checked_index(indices.at(first(at, indices.rank())), table.size(0), false);
        return guard(valid, table.at({row, at.back()}), constant(0, table.dtype()));
      });
  return c.builder().mark(rows, ir::Layer::Embedding);
}

Tensor embedding_backward(const Call& c) {
  Builder& builder = c.builder();
  const Tensor indices = flattened(positions_argument(c, "indices"));
  const Tensor gradient = reshape(c.self(), {indices.numel(), c.self().size(-1)});
  const Index rows = c.size("num_weights");
  const Index padding = c.size("padding_idx");
  const auto add_rows = [&](const Index& width, DType dtype, const ElementAt& value) {
    const auto write = [&](const Coords& at) {
      const auto [row, valid] = builder.checked_index(indices.at({at[0]}), rows, false);
      return Write{{row, at[1]}, value(at), valid & ~ir::in_range(row - padding, 1)};
    };
    return builder.scatter(zeros(builder, {rows, width}, dtype), {indices.numel(), width}, write,
                           &fn::add);
  };
  const DType dtype = compute_type(gradient.dtype());
  const Tensor sums =
      add_rows(gradient.size(1), dtype, [&](const Coords& at) { return gradient.at(at); });
  if (!c.flag("scale_grad_by_freq")) return convert(sums, gradient.dtype());
  const Tensor uses =
      add_rows(1, DType::Int32, [](const Coords&) { return constant(1, DType::Int32); });
  return elementwise({sums, uses}, dtype, gradient.dtype(),
                     [](const Exprs& x) { return x[0] / maximum(x[1], 1); });
}

/// Shortens the rows that the indices name to max_norm, where they are longer.
Tensor embedding_renorm(const Call& c) {
  const Tensor table = c.self();
  const Tensor indices = flattened(positions_argument(c, "indices"));
  require_rank(table, 2, 2, "the weight");
  const double p = c.real("norm_type");
  if (!(p > 0) || std::isinf(p)) unsupported("norm_type must be positive and finite");
  const auto mark = [&](const Coords& at) {
    const auto [row, valid] = c.builder().checked_index(indices.at(at), table.size(0), true);
    return Write{{row}, ir::boolean(true), valid};
  };
  const Tensor named =
      c.builder().scatter(zeros(c.builder(), {table.size(0)}, DType::Bool), indices.sizes(), mark);
  const auto raised = [](const Expr& x, double to) { return power(x, constant(to, x->dtype)); };
  return c.builder().map(table.sizes(), table.dtype(), [&](const Coords& at) {
    const Expr total = Fiber(table, {1}, at).sum(table.dtype(), [&](const Expr& x) {
      return raised(call(fn::abs, {x}), p);
    });
    const Expr length = raised(total, 1 / p);
    const double limit = c.real("max_norm");
    return where(named.at({at[0]}) & (length > limit), table.at(at) * (limit / (length + 1e-7)),
                 table.at(at));
  });
}

// The modes of a bag.
constexpr int64_t kSum = 0;
constexpr int64_t kMean = 1;
constexpr int64_t kMax = 2;

/// Rows of a table, merged by the bag that each index falls into.
class Bags {
 public:
  explicit Bags(const Call& c)
      : builder_(c.builder()),
        table_(c.tensor("weight")),
        indices_(positions_argument(c, "indices")),
        offsets_(positions_argument(c, "offsets")),
        mode_(c.integer("mode")),
        padding_(c.has("padding_idx") ? c.size("padding_idx") : -1) {
    require_rank(table_, 2, 2, "the weight");
    require_rank(indices_, 1, 1, "the indices");
    require_rank(offsets_, 1, 1, "the offsets");
    if (mode_ < kSum || mode_ > kMax) fail("there is no mode {}", mode_);
    if (c.has("per_sample_weights")) {
      scales_ = c.tensor("per_sample_weights");
      require_sizes(*scales_, indices_.sizes(), "per_sample_weights");
    }
    count_ = offsets_.numel() - (c.flag("include_last_offset") ? 1 : 0);
    started_ = count_started(checked_offsets(), indices_.numel());
  }

  /// Counts a negative padding_idx from the end, where -1 would otherwise mean that there is none.
  void wrap_padding() { padding_ = wrapped(padding_, table_.size(0)); }

  /// The bags, the bag of each index, the sizes of the bags, and the rows that held the maxima.
  List build(bool sizes_like_offsets) const {
    const Tensor sizes =
        merge(sizes_like_offsets ? offsets_.numel() : count_, 1, fn::add, constant(0, DType::Int32),
              [](const Member&) { return constant(1, DType::Int32); });
    const Tensor filled = narrow(sizes, 0, 0, count_);
    const Tensor merged = merged_rows();
    const Tensor bags =
        elementwise({merged, filled}, merged.dtype(), table_.dtype(), [&](const Exprs& x) {
          if (mode_ == kMax) return where(x[1] > 0, x[0], constant(0, x[0]->dtype));
          return mode_ == kMean ? x[0] / maximum(x[1], 1) : x[0];
        });
    const DType dtype = result_type({indices_, offsets_});
    const Tensor owners = builder_.map({lists_owners() ? indices_.numel() : 0}, dtype,
                                       [&](const Coords& at) { return started_.at(at) - 1; });
    return {bags, owners, convert(flattened(sizes), dtype),
            convert(mode_ == kMax ? rows_of_maxima(merged) : flattened(filled), dtype)};
  }

 private:
  struct Member {
    Index entry;  ///< in the indices
    Index bag;
    Index column;
    Expr element;
  };

  Tensor checked_offsets() const {
    return builder_.map(offsets_.sizes(), offsets_.dtype(), [&](const Coords& at) {
      const Expr offset = offsets_.at(at);
      const Expr end = from_index(indices_.numel(), offset->dtype);
      const Expr follows =
          guard(ir::less(0, at[0]), offsets_.at({at[0] - 1}) <= offset, equal(offset, 0));
      const Expr valid =
          builder_.checked(follows & (offset <= end),
                           "the offsets must rise from 0 to at most the number of indices");
      return where(valid, offset, end);
    });
  }

  Tensor merge(const Index& rows, const Index& width, const ir::Function& function,
               const Expr& identity, const std::function<Expr(const Member&)>& value) const {
    const auto write = [&](const Coords& at) {
      const auto [row, valid] = builder_.checked_index(indices_.at({at[0]}), table_.size(0), false);
      const Expr owner = started_.at({at[0]}) - 1;
      const Index bag = ir::to_index(owner, count_);
      const Expr counts =
          valid & ~ir::in_range(row - padding_, 1) & (owner >= 0) & (owner < from_index(count_));
      return Write{{bag, at[1]}, value({at[0], bag, at[1], table_.at({row, at[1]})}), counts};
    };
    return builder_.mark(
        builder_.scatter(full(builder_, {rows, width}, identity->dtype, {builder_, identity}),
                         {indices_.numel(), width}, write, &function),
        ir::Layer::Embedding);
  }

  Tensor merged_rows() const {
    const bool maxima = mode_ == kMax;
    const Expr identity = maxima ? ir::lowest(table_.dtype()) : constant(0, table_.dtype());
    return merge(
        count_, table_.size(1), maxima ? fn::max : fn::add, identity, [&](const Member& m) {
          return scales_ ? m.element * cast(scales_->at({m.entry}), identity->dtype) : m.element;
        });
  }

  Tensor rows_of_maxima(const Tensor& maxima) const {
    const Expr none = ir::highest(DType::Int32);
    const Tensor entries = merge(count_, table_.size(1), fn::min, none, [&](const Member& m) {
      return where(m.element < maxima.at({m.bag, m.column}), none, from_index(m.entry));
    });
    return builder_.map(entries.sizes(), indices_.dtype(), [&](const Coords& at) {
      const Expr entry = entries.at(at);
      return guard(entry < none, indices_.at({ir::to_index(entry, indices_.numel())}),
                   constant(0, indices_.dtype()));
    });
  }

  /// PyTorch's fast path on the CPU leaves the list of each index's bag empty.
  bool lists_owners() const {
    const auto dense = [](const Tensor& x) {
      return !x.strided() || x.strided()->strides.back().is(1);
    };
    const bool fast = table_.dtype() == DType::Float32 || table_.dtype() == DType::Float16;
    return mode_ != kSum || !fast || !dense(table_) || (scales_ && !dense(*scales_)) ||
           ir::provably_le(0, padding_);
  }

  Builder& builder_;
  Tensor table_;
  Tensor indices_;
  Tensor offsets_;
  std::optional<Tensor> scales_;
  int64_t mode_;
  Index padding_;
  Index count_;
  Tensor started_;  ///< by entry of the indices, how many bags have begun
};

List embedding_bag(const Call& c) {
  Bags bags(c);
  if (c.has("padding_idx")) bags.wrap_padding();
  List results = bags.build(false);
  // Here PyTorch's result has one size if the weight is trained, and another if not.
  if (c.flag("include_last_offset")) results[2] = ir::Opaque{"bag sizes with the last offset"};
  return results;
}

/// For the gradients of bags: the bag and the row of an entry of the indices.
class Members {
 public:
  Members(const Call& c, Index rows)
      : indices(positions_argument(c, "indices")),
        rows_(std::move(rows)),
        bags_(c.self().size(0)),
        padding_(c.size("padding_idx")),
        started_(count_started(positions_argument(c, "offsets"), indices.numel())) {
    require_rank(c.self(), 2, 2, "the gradient");
  }

  /// The bag and the row, and whether the entry counts.
  std::tuple<Index, Index, Expr> at(const Index& entry) const {
    const auto [row, valid] = indices.builder().checked_index(indices.at({entry}), rows_, false);
    const Expr owner = started_.at({entry}) - 1;
    return {ir::to_index(owner, bags_), row,
            valid & ~ir::in_range(row - padding_, 1) & (owner >= 0) & (owner < from_index(bags_))};
  }

  Tensor indices;

 private:
  Index rows_;
  Index bags_;
  Index padding_;
  Tensor started_;
};

Tensor embedding_bag_backward(const Call& c) {
  const Tensor gradient = c.self();
  const Index rows = c.size("num_weights");
  const Members members(c, rows);
  const Tensor sizes = c.tensor("bag_size");
  const Tensor maxima = c.tensor("maximum_indices");
  const std::optional<Tensor> scales = c.optional("per_sample_weights");
  const int64_t mode = c.integer("mode");
  const DType dtype = compute_type(gradient.dtype());
  const auto write = [&](const Coords& at) {
    if (mode == kMax)
      return Write{
          {ir::to_index(maxima.at(at), rows), at[1]}, gradient.at(at), sizes.at({at[0]}) > 0};
    const auto [bag, row, counts] = members.at(at[0]);
    Expr share = gradient.at({bag, at[1]});
    if (scales) share = share * cast(scales->at({at[0]}), dtype);
    return Write{
        {row, at[1]}, mode == kMean ? share / cast(sizes.at({bag}), dtype) : share, counts};
  };
  const Shape writes{mode == kMax ? gradient.size(0) : members.indices.numel(), gradient.size(1)};
  return convert(c.builder().scatter(zeros(c.builder(), {rows, gradient.size(1)}, dtype), writes,
                                     write, &fn::add),
                 gradient.dtype());
}

Tensor sample_weights_backward(const Call& c) {
  const Tensor gradient = c.self();
  const Tensor table = c.tensor("weight");
  const Members members(c, table.size(0));
  return c.builder().map(members.indices.sizes(), gradient.dtype(), [&](const Coords& at) {
    const auto [bag, row, counts] = members.at(at[0]);
    const Expr dot = c.builder().sum({table.size(1)}, gradient.dtype(), [&](const Coords& k) {
      return gradient.at({bag, k[0]}) * table.at({row, k[0]});
    });
    return where(counts, dot, number_like(0, dot));
  });
}

}  // namespace

void define_embeddings(Registry& r) {
  r.def("embedding(weight, indices, ~padding_idx=-1, ~scale_grad_by_freq=False, ~sparse=False)",
        embedding);
  r.def(
      "embedding_dense_backward(grad_output, indices, num_weights, padding_idx, "
      "scale_grad_by_freq)",
      embedding_backward);
  r.def("embedding_renorm(self, indices, max_norm, norm_type)", embedding_renorm);
  constexpr std::string_view kBag =
      "weight, indices, offsets, ~scale_grad_by_freq=False, mode=0, ~sparse=False, "
      "per_sample_weights=None, include_last_offset=False";
  r.def(fmt::format("_embedding_bag({}, padding_idx=-1)", kBag),
        [](const Call& c) { return Bags(c).build(false); });
  r.def(fmt::format("_embedding_bag_forward_only({}, padding_idx=-1)", kBag),
        [](const Call& c) { return Bags(c).build(true); });
  r.def(fmt::format("embedding_bag({})", kBag), embedding_bag);
  r.def(
      "embedding_bag.padding_idx(weight, indices, offsets, ~scale_grad_by_freq, mode, ~sparse, "
      "per_sample_weights, include_last_offset, padding_idx)",
      embedding_bag);
  r.def(
      "_embedding_bag_backward(grad, indices, offsets, ~offset2bag, bag_size, maximum_indices, "
      "num_weights, scale_grad_by_freq, mode, sparse, per_sample_weights, padding_idx=-1)",
      [](const Call& c) {
        if (c.flag("scale_grad_by_freq") || c.flag("sparse"))
          unsupported("scale_grad_by_freq and sparse are not supported");
        return embedding_bag_backward(c);
      });
  r.def(
      "_embedding_bag_per_sample_weights_backward(grad, weight, indices, offsets, ~offset2bag, "
      "~mode, padding_idx=-1)",
      sample_weights_backward);
}

}  // namespace pumice::ops
