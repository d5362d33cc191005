// Products over labelled axes. Operands are joined from left to right, one matmul each.
#include <algorithm>
#include <cctype>
#include <map>

#include "ops/families.h"

namespace pumice::ops {
namespace {

/// A letter, or a negative number for an axis under the ellipsis, counted from its end.
using Labels = std::vector<int>;

struct Labelled {
  Tensor tensor;
  Labels labels;
};

bool contains(const Labels& labels, int label) { return std::ranges::count(labels, label) != 0; }

/// The distinct labels, in the order in which they first come.
Labels distinct(std::span<const Labelled> operands) {
  Labels all;
  for (const Labelled& operand : operands) {
    for (const int label : operand.labels)
      if (!contains(all, label)) all.push_back(label);
  }
  return all;
}

/// The product of one or two operands, summed over all labels but `kept`.
Tensor contract(const std::vector<Labelled>& operands, const Labels& kept) {
  Builder& builder = operands[0].tensor.builder();
  const DType dtype = result_type({operands.front().tensor, operands.back().tensor});
  std::map<int, Index> extents;
  for (const auto& [tensor, labels] : operands) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      Index& extent = extents.try_emplace(labels[axis], 1).first->second;
      extent = broadcast_shapes(builder, {extent}, {tensor.size(axis)})[0];
    }
  }
  Labels summed = distinct(operands);
  std::erase_if(summed, [&](int label) { return contains(kept, label); });
  const auto sizes_of = [&](const Labels& labels) {
    Shape sizes;
    for (const int label : labels) sizes.push_back(extents.at(label));
    return sizes;
  };
  const auto element = [&](const Labelled& operand, const Coords& at, const Coords& k) {
    Coords own;
    for (const int label : operand.labels) {
      const bool stays = contains(kept, label);
      const Labels& among = stays ? kept : summed;
      own.push_back((stays ? at : k)[std::ranges::find(among, label) - among.begin()]);
    }
    return cast(operand.tensor.broadcast_at(own), compute_type(dtype));
  };
  if (operands.size() == 1) {
    return builder.map(sizes_of(kept), dtype, [&](const Coords& at) {
      return builder.sum(sizes_of(summed), dtype,
                         [&](const Coords& k) { return element(operands[0], at, k); });
    });
  }
  return builder.matmul(
      sizes_of(kept), dtype, sizes_of(summed), [&](const Coords& at, const Coords& k) {
        return std::pair(element(operands[0], at, k), element(operands[1], at, k));
      });
}

Tensor contract_all(std::vector<Labelled> operands, const Labels& result) {
  if (count(distinct(operands)) >= ir::kFirstInnerVar) unsupported("there are too many labels");
  while (operands.size() > 2) {
    const Labels later = distinct(std::span(operands).subspan(2));
    Labels kept = distinct(std::span(operands).first(2));
    std::erase_if(kept,
                  [&](int label) { return !contains(later, label) && !contains(result, label); });
    operands[1] = {contract({operands[0], operands[1]}, kept), kept};
    operands.erase(operands.begin());
  }
  return contract(operands, result);
}

constexpr std::string_view kEllipsis = "...";

/// `hidden` is the number of axes that an ellipsis stands for.
Labels parse_labels(std::string_view text, int hidden) {
  Labels labels;
  for (; !text.empty(); text.remove_prefix(text.starts_with(kEllipsis) ? kEllipsis.size() : 1)) {
    if (text.starts_with(kEllipsis))
      for (int label = -hidden; label < 0; ++label) labels.push_back(label);
    else if (std::isalpha(static_cast<unsigned char>(text[0])) != 0)
      labels.push_back(text[0]);
    else
      fail("'{}' cannot be a subscript", text[0]);
  }
  return labels;
}

/// Without an arrow the result has the ellipsis, then the letters that occur once, in order.
Labels implied_result(const std::vector<Labelled>& operands) {
  Labels result = distinct(operands);
  std::erase_if(result, [&](int label) {
    int64_t uses = 0;
    for (const Labelled& operand : operands) uses += std::ranges::count(operand.labels, label);
    return label >= 0 && uses > 1;
  });
  std::ranges::sort(result);
  return result;
}

Tensor tensordot(const Tensor& a, const Tensor& b, const std::vector<int64_t>& left,
                 const std::vector<int64_t>& right) {
  if (left.size() != right.size()) fail("the lists of dimensions differ in length");
  if (count(wrap_axes(left, a.rank())) != count(left) ||
      count(wrap_axes(right, b.rank())) != count(right))
    fail("a tensor of rank 0 has no dimension to sum over");
  std::vector<Labelled> operands{{a, axis_range(0, a.rank())},
                                 {b, axis_range(a.rank(), a.rank() + b.rank())}};
  for (int i = 0; i < count(left); ++i)
    operands[1].labels[wrap_axis(right[i], b.rank())] = wrap_axis(left[i], a.rank());
  return contract(operands, implied_result(operands));
}

}  // namespace

Tensor einsum(std::string equation, const std::vector<Tensor>& operands) {
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string rest = equation.substr(0, arrow) + ',';
  if (std::ranges::count(rest, ',') != count(operands))
    fail("the equation '{}' does not suit {} operands", equation, operands.size());
  std::vector<Labelled> labelled;
  int most_hidden = 0;
  for (const Tensor& operand : operands) {
    const std::string text = rest.substr(0, rest.find(','));
    rest.erase(0, text.size() + 1);
    const int hidden = operand.rank() - count(parse_labels(text, 0));
    labelled.push_back({operand, parse_labels(text, hidden)});
    if (count(labelled.back().labels) != operand.rank())
      fail("the subscripts '{}' do not suit a tensor of rank {}", text, operand.rank());
    most_hidden = std::max(most_hidden, hidden);
  }
  if (arrow == std::string::npos) return contract_all(labelled, implied_result(labelled));
  const Labels result = parse_labels(equation.substr(arrow + 2), most_hidden);
  for (const int label : result)
    if (std::ranges::count(result, label) > 1 || !contains(distinct(labelled), label))
      fail("a subscript of the result in '{}' comes twice, or in no operand", equation);
  return contract_all(labelled, result);
}

void define_einsum(Registry& r) {
  r.def("einsum(equation, tensors, ~path=None)",
        [](const Call& c) { return einsum(c.text("equation"), c.tensors("tensors")); });
  r.def("tensordot(self, other, dims_self, dims_other)", [](const Call& c) {
    return tensordot(c.self(), c.tensor("other"), c.integers("dims_self"),
                     c.integers("dims_other"));
  });
  r.def("inner(self, other)", [](const Call& c) {
    const Tensor other = c.tensor("other");
    const std::vector<int64_t> dims(c.self().rank() > 0 && other.rank() > 0 ? 1 : 0, -1);
    return tensordot(c.self(), other, dims, dims);
  });
}

}  // namespace pumice::ops
