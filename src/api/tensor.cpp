#include <fmt/ranges.h>

#include <algorithm>

#include "api/eager.h"
#include "compile/signature.h"

namespace pumice {

using api::TensorType;

namespace {

TensorType resized(const Tensor::Impl& tensor, Sizes sizes) {
  if (tensor.alias) fail("a view has the sizes and the memory that it was made with");
  TensorType type(tensor.type.dtype, std::move(sizes), tensor.type.layout,
                  gpu_of(tensor.device).caps());
  if (tensor.quantized) tensor.quantized->check_fits(type.dtype, type.sizes);
  return type;
}

/// Writing a texture's elements zeroes its padding. That would take an application's image, or the
/// turn in a shared allocation, so there the kernels' accessors alone hide what the padding holds.
void clear_padding(const Tensor::Impl& tensor, const TensorType& type) {
  if (!type.region.is_image() || !gpu::has_own_memory(*tensor.memory.resource)) return;
  const ir::Packed packed = type.packed();
  if ((packed.stored_sizes(type.shape()).back() % packed.layout().per_texel()).is(0)) return;
  const Tensor texture = api::make_tensor({tensor.device, type, tensor.memory});
  api::copy_elements(texture.to(Layout{}), texture);
}

}  // namespace

TensorType::TensorType(DType element, Sizes shape, Layout storage, const Capabilities& caps)
    : dtype(element), sizes(std::move(shape)), layout(storage) {
  if (count(sizes) > ir::kMaxRank)
    unsupported("a tensor has {} dimensions, and the limit is {}", sizes.size(), ir::kMaxRank);
  const int64_t bytes = dense_bytes(dtype, sizes);
  // The usual case comes with every operand of an eager call, so it does without symbolic sizes.
  if (layout == Layout{} && bytes <= std::min<int64_t>(caps.allocation_bytes, 1 << 30)) {
    region = {round_up(std::max<int64_t>(bytes, 1), 16)};
    return;
  }
  check_enums(layout);
  if (layout != Layout{} && !has_layouts(dtype))
    unsupported("a tensor of {} must be a row-major buffer", dtype);
  region.texel = texel_for(dtype);
  const ir::Packed stored = packed();
  region = ir::region_for(stored.layout(), dtype, stored.stored_sizes(this->shape()), {}, caps);
}

void api::check_enums(Layout layout) {
  check_enum(layout.backing, Backing::Texture3D, "Backing");
  check_enum(layout.packing, Packing::Channels, "Packing");
}

void api::check_room(const TensorType& type, const gpu::Slice& memory) {
  const Region& has = gpu::region_of(*memory.resource);
  if (!has.is_image()) {
    // Shaders reach a buffer by words.
    const int64_t bytes = round_up(dense_bytes(type.dtype, type.sizes), 4);
    if (bytes > memory.bytes)
      fail("the sizes {} take {} bytes, but there are {}", type.sizes, bytes, memory.bytes);
  } else if (!std::ranges::equal(type.region.extents, has.extents, std::less_equal{})) {
    fail("the sizes {} take {} texels, but the texture has {}", type.sizes,
         fmt::join(type.region.extents, " x "), fmt::join(has.extents, " x "));
  }
}

const gpu::Slice& Tensor::Impl::bound_memory() const {
  if (!memory.resource) fail("a tensor has no memory; bind it to an Allocation first");
  return memory;
}

std::optional<gpu::Slice> Tensor::Impl::bytes_in_order() const {
  const gpu::Slice& all = bound_memory();
  if (!view) return gpu::Slice{all.resource, all.offset, dense_bytes(type.dtype, type.sizes)};
  if (type.layout != Layout{}) return {};
  int64_t elements = 1;
  for (int axis = count(view->sizes) - 1; axis >= 0; elements *= view->sizes[axis--])
    if (view->sizes[axis] != 1 && view->strides[axis] != elements) return {};
  const auto width = static_cast<int64_t>(item_size(type.dtype));
  return gpu::Slice{all.resource, all.offset + view->offset * width, elements * width};
}

Allocation::Allocation(const Requirements& requirements, const Device& device)
    : impl_(std::make_shared<Impl>(device, gpu_of(device).memory().block(requirements),
                                   requirements.bytes)) {}

std::int64_t Allocation::bytes() const { return impl_->bytes; }

Tensor::Tensor(const Array& array, const Device& device, Layout layout)
    : Tensor(empty(array.dtype(), array.sizes(), layout, device)) {
  write(array);
}

Tensor Tensor::unbound(DType dtype, Sizes sizes, Layout layout, const Device& device) {
  return api::make_tensor({device, {dtype, std::move(sizes), layout, gpu_of(device).caps()}});
}

Tensor Tensor::empty(DType dtype, Sizes sizes, Layout layout, const Device& device) {
  TensorType type(dtype, std::move(sizes), layout, gpu_of(device).caps());
  gpu::ResourcePtr memory = gpu_of(device).memory().pooled(type.region);
  return api::make_tensor(device, std::move(type), std::move(memory));
}

DType Tensor::dtype() const { return impl_->type.dtype; }

const Sizes& Tensor::sizes() const { return impl_->view ? impl_->view->sizes : impl_->type.sizes; }

const Device& Tensor::device() const { return impl_->device; }

Layout Tensor::layout() const { return impl_->type.layout; }

Sizes Tensor::padded_sizes() const {
  if (is_view()) return sizes();
  return compile::evaluate(impl_->type.packed().padded_sizes(impl_->type.shape()), {});
}

Sizes Tensor::strides() const {
  if (is_view()) return impl_->alias->strides;
  return compile::evaluate(impl_->type.packed().strides(impl_->type.shape()), {});
}

std::array<std::int64_t, 3> Tensor::extents() const { return impl_->type.region.extents; }

Tensor Tensor::to(Layout layout) const {
  Tensor copy = empty(dtype(), sizes(), layout, device());
  api::copy_elements(*this, copy);
  copy.impl_->quantized = impl_->quantized;
  return copy;
}

Tensor Tensor::to(DType dtype) const { return call("_to_copy", {*this, dtype})[0]; }

void Tensor::resize(Sizes sizes) const {
  TensorType type = resized(*impl_, std::move(sizes));
  type.region.texel = impl_->type.region.texel;
  if (has_memory()) {
    api::check_room(type, impl_->memory);
    if (type.sizes != impl_->type.sizes) clear_padding(*impl_, type);
  }
  impl_->type = std::move(type);
}

void Tensor::reallocate(Sizes sizes) const {
  const Tensor fresh = empty(dtype(), resized(*impl_, std::move(sizes)).sizes, layout(), device());
  fresh.impl_->quantized = impl_->quantized;
  *impl_ = std::move(*fresh.impl_);
}

Requirements Tensor::requirements() const {
  return gpu_of(device()).memory().requirements(resized(*impl_, sizes()).region);
}

void Tensor::bind(const Allocation& allocation) const {
  const Allocation::Impl& shared = Access::impl(allocation);
  if (&gpu_of(shared.device) != &gpu_of(device()))
    fail("the allocation is on another device than the tensor");
  const TensorType type = resized(*impl_, sizes());
  const Tensor fresh =
      api::make_tensor(device(), type, gpu_of(device()).memory().bound(type.region, shared.block));
  fresh.impl_->quantized = impl_->quantized;
  *impl_ = std::move(*fresh.impl_);
}

bool Tensor::has_memory() const { return impl_->memory.resource != nullptr; }

const Quantization* Tensor::quantization() const {
  return impl_->quantized ? &impl_->quantized->parameters : nullptr;
}

Tensor Tensor::with_quantization(std::optional<Quantization> quantization) const {
  Impl alias = *impl_;
  alias.quantized = nullptr;
  if (quantization) {
    alias.quantized = std::make_shared<api::Quantized>(gpu_of(device()), *std::move(quantization));
    alias.quantized->check_fits(dtype(), sizes());
  }
  return api::make_tensor(std::move(alias));
}

}  // namespace pumice
