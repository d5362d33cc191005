// Tensors as views of the graph's values.
#include "builder/builder.h"
#include "builder/common.h"
#include "ir/analysis.h"

namespace pumice::ops {

Tensor::Tensor(Builder& builder, ir::ValueId value)
    : builder_(&builder),
      storage_(std::make_shared<Buffer>(Buffer{value})),
      dtype_(builder.graph()[value].dtype),
      sizes_(builder.graph()[value].sizes),
      source_(axes_of(sizes_)) {}

Tensor::Tensor(Builder& builder, Expr number)
    : builder_(&builder), number_(std::move(number)), dtype_(number_->dtype) {}

Tensor::Tensor(Builder& builder, Complex number)
    : builder_(&builder),
      number_(std::move(number.real)),
      imaginary_(std::move(number.imaginary)),
      dtype_(complex_of(number_->dtype)) {}

const Index& Tensor::size(int64_t axis) const {
  if (rank() == 0) fail("a tensor of rank 0 has no dimension {}", axis);
  return sizes_[wrap_axis(axis, rank())];
}

Expr Tensor::at(const Coords& coords) const {
  if (count(coords) != rank()) fail("expected a tensor of rank {}, not {}", coords.size(), rank());
  if (is_complex(dtype_)) ir::refuse_complex();
  if (number_) return number_;
  const Expr element = ir::load(storage_value(), dtype_, ir::at(source_, coords));
  return negates_[0] ? -element : element;
}

Expr Tensor::broadcast_at(const Coords& coords) const {
  if (count(coords) < rank())
    fail("a tensor of rank {} cannot broadcast to rank {}", rank(), coords.size());
  Coords own(coords.end() - rank(), coords.end());
  for (int axis = 0; axis < rank(); ++axis)
    if (sizes_[axis].is(1)) own[axis] = 0;
  return at(own);
}

Complex Tensor::complex_at(const Coords& coords, DType real) const {
  const DType wide = compute_type(real);
  if (!is_complex(dtype_)) return {cast(broadcast_at(coords), wide), constant(0, wide)};
  return {cast(part(0).broadcast_at(coords), wide), cast(part(1).broadcast_at(coords), wide)};
}

Tensor Tensor::stored_pairs() const {
  Tensor alias = *this;
  alias.dtype_ = real_of(dtype_);
  alias.sizes_.emplace_back(2);
  alias.negates_ = {};
  alias.strided_.reset();
  return alias;
}

Tensor Tensor::pairs() const {
  if (!is_complex(dtype_) || number_) fail("the tensor must be complex, not {}", dtype_);
  if (negates_[0] != negates_[1]) fail("the tensor is conjugated; call resolve_conj() first");
  return negates_[0] ? stored_pairs().negated() : stored_pairs();
}

Tensor Tensor::paired() const {
  if (real_of(complex_of(dtype_)) != dtype_)
    fail("the parts must be float16, float32 or float64, not {}", dtype_);
  builder_->require_equal(size(-1), 2, "the last size and 2");
  Tensor alias = view(replaced(sizes_, rank() - 1, 2), std::identity{});
  alias.dtype_ = complex_of(dtype_);
  alias.sizes_.pop_back();
  alias.negates_[1] = negates_[0];
  return alias;
}

Tensor Tensor::part(int which) const {
  if (!is_complex(dtype_)) fail("the tensor must be complex, not {}", dtype_);
  if (number_) return {*builder_, which == 0 ? number_ : imaginary_};
  const Tensor stored = select(stored_pairs(), rank(), which);
  return negates_.at(which) ? stored.negated() : stored;
}

Tensor Tensor::conjugated() const {
  if (!is_complex(dtype_)) return *this;
  if (number_) return {*builder_, Complex{number_, -imaginary_}};
  Tensor alias = *this;
  alias.negates_[1] = !negates_[1];
  return alias;
}

Tensor Tensor::negated() const {
  Tensor alias = conjugated();
  alias.negates_[0] = !negates_[0];
  return alias;
}

Tensor Tensor::view(Shape sizes, const std::function<Coords(const Coords&)>& source) const {
  if (number_) return clone(*this).view(std::move(sizes), source);
  Tensor alias = *this;
  Coords coords = source(axes_of(sizes));
  if (is_complex(dtype_)) coords.push_back(Index::var(count(sizes), 2));
  alias.source_ = ir::at(source_, coords);
  alias.sizes_ = std::move(sizes);
  alias.strided_.reset();
  return alias;
}

void Tensor::declare(Strided strided) {
  strided_ = std::move(strided);
  if (!storage_ || storage_->base) return;
  Tensor base = *this;
  base.storage_.reset();
  storage_->base = std::make_shared<const Tensor>(std::move(base));
}

Tensor Tensor::base() const {
  if (!storage_ || !storage_->base) return *this;
  Tensor base = *storage_->base;
  if (base.dtype_ != dtype_ || base.negates_ != negates_)
    unsupported("the tensor has another dtype or sign than its storage");
  base.storage_ = storage_;
  return base;
}

void Tensor::assign(const Tensor& values) const {
  if (number_) fail("a number cannot be written to");
  if (storage_->frozen != nullptr) unsupported("{}", storage_->frozen);
  if (is_complex(dtype_)) {
    Tensor stored = convert(expand(values, sizes_), dtype_);
    stored.negates_ = negates_;
    return stored_pairs().assign((is_lazy() ? clone(stored) : stored).pairs());
  }
  const Tensor fitted =
      expand(is_complex(values.dtype()) ? convert_freely(values, dtype_) : values, sizes_);
  const Shape whole = builder_->graph()[storage_value()].sizes;
  const auto element = [&](const Coords& coords) {
    const Expr value = cast(fitted.at(coords), dtype_);
    return negates_[0] ? -value : value;
  };
  Tensor written;
  if (const auto inverse = ir::invert(source_, sizes_, whole)) {
    written = builder_->map(
        whole, dtype_, [&](const Coords& coords) { return element(ir::at(*inverse, coords)); });
  } else {
    written = builder_->scatter(
        Tensor(*builder_, storage_value()), sizes_,
        [&](const Coords& coords) { return Write{ir::at(source_, coords), element(coords)}; });
  }
  storage_->value = written.storage_value();
  if (!storage_->first_write) storage_->first_write = storage_->value;
}

}  // namespace pumice::ops
