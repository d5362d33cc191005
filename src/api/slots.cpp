#include "api/slots.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "builder/common.h"

namespace pumice::api {
namespace {

using Kind = Slot::Kind;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool fits_word(std::int64_t value) { return value == static_cast<std::int32_t>(value); }

/// Operators only compute with these, whatever they are.
bool is_value(std::string_view name) {
  return is_among(name, {"self", "other", "value", "fill_value", "s", "min", "max", "min_val",
                         "max_val", "threshold", "weight"});
}

Kind kind_of_integer(std::string_view name, std::int64_t value) {
  constexpr std::int64_t kFar = 1 << 24;
  constexpr std::int64_t kSmall = 3;
  if (!fits_word(value)) return Kind::Fixed;
  // Builders have short cuts for small factors and exponents.
  if (is_value(name) || (is_among(name, {"alpha", "beta", "exponent"}) && std::abs(value) > kSmall))
    return Kind::Scalar;
  if (is_among(name,
               {"size", "output_size", "end", "length", "n", "m", "steps", "pad", "N", "HxW"}))
    return value > 1 ? Kind::Size : Kind::Fixed;
  const bool counts =
      is_among(name, {"diagonal", "shifts"}) || (is_among(name, {"start", "index"}) && value >= 0);
  return counts && std::abs(value) < kFar ? Kind::Position : Kind::Fixed;
}

}  // namespace

Slots::Slots(const Operands& operands, std::span<const Number> numbers,
             std::span<const std::string> names, std::span<const int> owners)
    : operands_(operands) {
  // The weight of lerp or of a loss has the shape of the data.
  const bool is_layer = std::ranges::none_of(
      names, [](const std::string& name) { return is_among(name, {"end", "target"}); });
  for (int i = 0; i < count(owners); ++i) {
    first_of_operand_.push_back(count(slots_));
    add_tensor(Access::impl(*operands.tensors()[i]),
               is_layer && is_among(names[owners[i]], {"weight", "bias", "running_mean", "params",
                                                       "w_ih", "w_hh", "b_ih", "b_hh"}));
  }
  first_number_ = count(slots_);
  add_numbers(numbers, names);
}

int Slots::add(Kind kind, std::int64_t value) {
  slots_.push_back({kind, value});
  return count(slots_) - 1;
}

void Slots::add_tensor(const Tensor::Impl& tensor, bool fixed) {
  const int first = count(slots_);
  const Sizes& sizes = tensor.view ? tensor.view->sizes : tensor.type.sizes;
  for (const std::int64_t size : sizes) add(fixed || size < 2 ? Kind::Fixed : Kind::Size, size);
  std::vector<int> axes = ops::axis_range(0, count(sizes));
  std::erase_if(axes, [&](int axis) { return sizes[axis] == 1; });
  std::ranges::reverse(axes);
  if (tensor.view) {
    const Sizes& strides = tensor.view->strides;
    std::ranges::stable_sort(
        axes, {}, [&](int axis) { return std::pair(strides[axis] == 0, strides[axis]); });
  }
  shapes_.emplace_back();
  for (const int axis : axes) shapes_.back().push_back(first + axis);
  if (!tensor.view || !tensor.view->order.empty()) return;

  const Sizes& strides = tensor.view->strides;
  const int first_stride = count(slots_);
  slots_.resize(slots_.size() + sizes.size());
  int inner = -1;
  for (const int axis : axes) {
    Slot& slot = slots_[first_stride + axis];
    slot = {strides[axis] < 2 ? Kind::Fixed : Kind::Stride, strides[axis]};
    if (inner >= 0 && strides[axis] != 0 && strides[axis] == strides[inner] * sizes[inner])
      slot = {Kind::Follows, strides[axis], first_stride + inner, first + inner};
    inner = axis;
  }
  add(Kind::Offset, tensor.view->offset);
  add(Kind::Span, tensor.type.sizes[0]);
}

void Slots::add_numbers(std::span<const Number> numbers, std::span<const std::string> names) {
  int list = -1;
  for (const auto& [argument, integer, real] : numbers) {
    const std::string& name = names[argument];
    if (real) {
      const auto narrow = static_cast<float>(*real);
      const bool varies =
          is_value(name) && (*real == 0 || !std::isfinite(*real) || std::isnormal(narrow));
      varies ? add(Kind::Scalar, std::bit_cast<std::int32_t>(narrow))
             : add(Kind::Fixed, std::bit_cast<std::int64_t>(*real));
      continue;
    }
    const bool is_length = name == "end" && start_ >= 0 && integer >= 0 && fits_word(integer);
    const std::int64_t value = is_length ? integer - slots_[start_].value : integer;
    const int slot = add(kind_of_integer(name, value), value);
    if (is_length) end_ = slot;
    if (name == "start" && slots_[slot].kind == Kind::Position) start_ = slot;
    if (name != "size") continue;
    if (std::exchange(list, argument) != argument) shapes_.emplace_back();
    if (value > 1) shapes_.back().insert(shapes_.back().begin(), slot);
  }
}

void Slots::describe(std::string& key) const {
  for (const Tensor* tensor : operands_.tensors()) {
    const auto& view = Access::impl(*tensor).view;
    key += static_cast<char>(view ? count(view->sizes) + 64 : count(tensor->sizes()));
    key += static_cast<char>(view ? view->order.size() : 0);
    for (int place = 0; view && place < count(view->order); ++place)
      key += static_cast<char>(view->order[place]);
  }
  append_bytes(key, std::array{start_, end_});
  for (const Slot& slot : slots_) {
    key += static_cast<char>(slot.kind);
    if (slot.kind == Kind::Fixed) append_bytes(key, slot.value);
    if (slot.kind == Kind::Follows) append_bytes(key, slot.inner);
    if (slot.kind == Kind::Position) key += static_cast<char>(slot.value < 0);
  }
}

std::vector<Extents> Slots::extents(std::span<const ir::Index> indices) const {
  const std::function<ir::Index(int)> index = [&](int slot) {
    const Slot& one = slots_[slot];
    return one.kind == Kind::Follows ? index(one.inner) * indices[one.inner_size] : indices[slot];
  };
  std::vector<Extents> all;
  for (int i = 0; i < count(first_of_operand_); ++i) {
    const Tensor::Impl& tensor = Access::impl(*operands_.tensors()[i]);
    const int rank = count(tensor.view ? tensor.view->sizes : tensor.type.sizes);
    int next = first_of_operand_[i];
    const auto take = [&](int size) {
      ir::Shape taken;
      while (count(taken) < size) taken.push_back(index(next++));
      return taken;
    };
    Extents& extents = all.emplace_back(take(rank));
    if (!tensor.view) continue;
    Extents::View& view =
        extents.view.emplace(extents.stored, ir::Shape(rank), 0, tensor.view->order);
    if (view.order.empty()) {
      view.strides = take(rank);
      view.offset = take(1)[0];
      extents.stored = take(1);
      continue;
    }
    extents.stored = ir::pick(view.sizes, view.order);
    for (int place = 0; place < rank; ++place)
      view.strides[view.order[place]] = ir::product(std::span(extents.stored).subspan(place + 1));
  }
  return all;
}

std::vector<ir::Index> Slots::numbers(std::span<const ir::Index> indices) const {
  std::vector<ir::Index> all(indices.begin() + first_number_, indices.end());
  if (end_ >= 0) all[end_ - first_number_] = indices[start_] + indices[end_];
  return all;
}

}  // namespace pumice::api
