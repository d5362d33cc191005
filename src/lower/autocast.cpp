#include "lower/autocast.h"

#include <set>

#include "builder/common.h"

namespace pumice::lower {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

/// Whether autocast runs it in 16 bits, on the CPU or on CUDA; see ATen/autocast_mode.h.
bool is_lower_precision(const std::string& target) {
  // clang-format off
  static const std::set<std::string> names{
      "_convolution", "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "chain_matmul",
      "conv1d", "conv2d", "conv3d", "conv_tbc", "conv_transpose1d", "conv_transpose2d",
      "conv_transpose3d", "convolution", "einsum", "gru", "gru_cell", "linalg_multi_dot",
      "linalg_vecdot", "linear", "lstm", "lstm_cell", "matmul", "mm", "mv", "prelu", "rnn_relu",
      "rnn_relu_cell", "rnn_tanh", "rnn_tanh_cell", "scaled_dot_product_attention"};
  // clang-format on
  const std::size_t first = target.find('.') + 1;
  return names.contains(target.substr(first, target.rfind('.') - first));
}

/// Converts the floats in an argument, or with `widens` only those that are narrower than `dtype`.
void convert_floats(Item& item, DType dtype, bool widens) {
  if (auto* list = std::get_if<List>(&item))
    for (Item& entry : *list) convert_floats(entry, dtype, widens);
  auto* x = std::get_if<Tensor>(&item);
  if (x != nullptr && !x->is_number() && is_float(x->dtype()) && x->dtype() != dtype &&
      (!widens || item_size(x->dtype()) < item_size(dtype)))
    *x = convert(*x, dtype);
}

}  // namespace

Item apply_with_autocast(Builder& builder, const std::string& target, const Form& form, Given given,
                         DType dtype) {
  // Widening loses nothing, so it may be done even where autocast leaves it to type promotion. But
  // view(dtype) goes by the bits.
  for (auto& [name, item] : given)
    if (target != "aten.view.dtype") convert_floats(item, dtype, !is_lower_precision(target));
  Item result = apply(builder, form, given);
  const auto* list = std::get_if<List>(&result);
  const auto* first =
      std::get_if<Tensor>(list != nullptr && !list->empty() ? list->data() : &result);
  if (first == nullptr || first->dtype() == dtype) return result;
  // Others are made of operators that autocast narrows.
  for (auto& [name, item] : given) convert_floats(item, dtype, false);
  return apply(builder, form, given);
}

}  // namespace pumice::lower
