#include "torch_call.h"

#include <nanobind/stl/string.h>

#include <algorithm>

namespace pumice::python {
namespace {

bool lie_alike(const Operand& a, const Operand& b) {
  const Sizes& sizes = a.geometry.sizes;
  if (sizes != b.geometry.sizes) return false;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    if (sizes[axis] != 1 && a.stored_strides()[axis] != b.stored_strides()[axis]) return false;
  return true;
}

}  // namespace

std::size_t TorchCall::place_of(nb::handle object) const {
  const auto is_it = [&](const Entry& entry) { return entry.object.is(object); };
  return std::ranges::find_if(entries_, is_it) - entries_.begin();
}

const Operand& TorchCall::operand(nb::handle object) const {
  return entries_.at(place_of(object)).operand;
}

bool TorchCall::add_operands(nb::handle object) {
  if (is_list(object)) {
    bool suits = true;
    for (const nb::handle entry : object) suits = suits && add_operands(entry);
    return suits;
  }
  if (!is_torch_tensor(object) || place_of(object) < entries_.size()) return true;
  auto found = operand_of(object);
  if (!found || (!entries_.empty() && found->device != device())) return false;
  entries_.push_back({object, *std::move(found)});
  return true;
}

bool TorchCall::find_operands() {
  constexpr std::size_t kUsualCount = 4;
  entries_.reserve(kUsualCount);
  bool suits = add_operands(args_);
  for (const auto& [name, object] : kwargs_) suits = suits && add_operands(object);
  return suits;
}

bool TorchCall::is_row_major() const {
  return std::ranges::all_of(entries_,
                             [](const Entry& one) { return one.operand.geometry.is_row_major(); });
}

const Operand* TorchCall::packed_image() const {
  for (const Entry& entry : entries_)
    if (entry.operand.is_packed_image()) return &entry.operand;
  return nullptr;
}

void TorchCall::pack_results(int rank) {
  if (rank > 2 && std::ranges::is_sorted(arrangement_.order)) packed_ = {channels_last_order(rank)};
}

void TorchCall::flatten() {
  const Operand* first = nullptr;
  for (const auto& [object, operand, tensor] : entries_) {
    if (operand.geometry.sizes.empty()) continue;
    if (first == nullptr) first = &operand;
    if (!lie_alike(*first, operand)) return;
  }
  if (first == nullptr || !first->memory || first->geometry.sizes.size() < 2) return;
  if (!first->packed_strides) {
    if (first->geometry.is_dense()) flattened_ = first;
    return;
  }
  const Sizes& sizes = first->geometry.sizes;
  if (!first->is_packed_image()) return;
  const Sizes whole =
      Arrangement{channels_last_order(static_cast<int>(sizes.size()))}.strides_for(sizes);
  if (lie_alike(*first, {{first->dtype, {sizes, whole}}})) flattened_ = first;
}

std::optional<Argument> TorchCall::converted(nb::handle object) {
  if (const std::size_t place = place_of(object); place < entries_.size()) {
    auto& [own, operand, tensor] = entries_[place];
    if (!tensor)
      tensor = flattened_ != nullptr && !operand.geometry.sizes.empty() ? operand.flat()
                                                                        : operand.tensor();
    return *tensor;
  }
  if (is_list(object)) {
    Arguments list;
    for (const nb::handle entry : object) {
      auto one = converted(entry);
      if (!one) return {};
      list.push_back(*std::move(one));
    }
    return Argument(list);
  }
  if (const auto dtype = dtype_of(object)) return *dtype;
  return plain_argument(object);
}

bool TorchCall::convert() {
  arguments_.reserve(args_.size() + kwargs_.size());
  for (const nb::handle object : args_) {
    auto argument = converted(object);
    if (!argument) return false;
    arguments_.push_back(*std::move(argument));
  }
  for (const auto& [name, object] : kwargs_) {
    auto argument = converted(object);
    if (!argument) return false;
    arguments_.push_back(named(nb::cast<std::string>(name), *std::move(argument)));
  }
  const auto has_floats = [](const Entry& one) { return is_float(one.operand.dtype); };
  if (std::ranges::none_of(entries_, has_floats)) default_float_ = default_float();
  return true;
}

void TorchCall::run(std::string_view target, const Device& device, api::Gathering* gathering) {
  api::Conventions conventions{.default_float = default_float_, .gathering = gathering};
  const std::vector<int>& order = packed_.order.empty() ? arrangement_.order : packed_.order;
  if (flattened_ == nullptr && !std::ranges::is_sorted(order)) conventions.order = order;
  results_ = api::call(target, arguments_, device, conventions);
}

nb::object TorchCall::result(std::size_t i) const {
  const Tensor& result = results_.at(i);
  for (const auto& [object, operand, tensor] : entries_)
    if (tensor && api::is_same(*tensor, result)) return nb::borrow(object);
  if (flattened_ != nullptr) {
    const Geometry& like = flattened_->geometry;
    return to_torch(result, result.dtype(), like.sizes, like.strides,
                    flattened_->packed_strides.has_value());
  }
  if (packed_.order.empty() || packed_.order.size() != result.sizes().size())
    return to_torch(result, arrangement_);
  const Sizes sizes = packed_.sizes_of(result.sizes());
  return to_torch(result, result.dtype(), sizes, arrangement_.strides_for(sizes), true);
}

}  // namespace pumice::python
