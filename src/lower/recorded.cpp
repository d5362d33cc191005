#include "lower/recorded.h"

#include "builder/common.h"

namespace pumice::lower {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

bool is_symbol(const ir::Atom& atom) { return atom.kind == ir::Atom::Kind::Symbol; }

/// PyTorch's strides count an empty axis as 1. Without that they compare equal to products of
/// sizes.
Index unless_empty(const Index& stride, const Shape& sizes) {
  return ir::substitute(stride, [&](const ir::Atom& atom) -> std::optional<Index> {
    if (atom.kind != ir::Atom::Kind::Max) return {};
    for (const Index& size : sizes) {
      const Index extra = max(size, 1) - Index(atom);
      if (extra.is_constant()) return size - extra;
    }
    return {};
  });
}

}  // namespace

Recorded::Recorded(const ir::Model& model) : meanings_(model.symbols.size()) {
  const ir::Block& main = model.main;
  for (const std::string& name : main.inputs) {
    Shape sizes;
    if (main.types.contains(name)) sizes = main.types.at(name).sizes;
    if (main.sizes.contains(name)) sizes = {main.sizes.at(name)};
    for (const Index& size : sizes) {
      ir::for_each_atom(size, [&](const ir::Atom& atom) {
        if (is_symbol(atom)) meanings_[atom.id] = Index(atom);
      });
    }
  }
  // An example with gaps has strides that no size gives. They are fixed as they were.
  for (const std::string& name : main.inputs) {
    if (!main.types.contains(name)) continue;
    const ir::TensorType& type = main.types.at(name);
    for (const Index& stride : joined(type.strides, {type.offset})) {
      ir::for_each_atom(stride, [&](const ir::Atom& atom) {
        if (is_symbol(atom) && !meanings_[atom.id] && model.examples.contains(atom.id))
          meanings_[atom.id] = model.examples.at(atom.id);
      });
    }
  }
}

std::vector<ir::Range> Recorded::input_symbols() const {
  std::vector<ir::Range> ranges;
  for (const auto& meaning : meanings_)
    ranges.push_back(meaning && !meaning->is_constant() ? meaning->range() : ir::Range{0, 0});
  return ranges;
}

std::optional<Index> Recorded::translate(const Index& recorded) const {
  bool known = true;
  ir::for_each_atom(recorded, [&](const ir::Atom& atom) {
    known = known && (!is_symbol(atom) || meanings_[atom.id]);
  });
  if (!known) return {};
  return ir::substitute(recorded, [&](const ir::Atom& atom) {
    return is_symbol(atom) ? meanings_[atom.id] : std::nullopt;
  });
}

void Recorded::learn(const Index& recorded, const Index& actual) {
  const ir::Atom* atom = recorded.as_atom();
  if (atom != nullptr && is_symbol(*atom) && !meanings_[atom->id]) meanings_[atom->id] = actual;
}

bool Recorded::agrees(const Tensor& tensor, const ir::TensorType& type) const {
  if (tensor.is_number()) return true;
  if (tensor.dtype() != type.dtype || tensor.rank() != count(type.sizes)) return false;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const auto size = translate(type.sizes[axis]);
    if (size && *size != tensor.size(axis)) return false;
  }
  return true;
}

Tensor Recorded::conform(Tensor tensor, const ir::TensorType& type) {
  if (tensor.is_number()) tensor = convert(tensor, type.dtype);
  if (tensor.dtype() != type.dtype)
    unsupported("PyTorch gives {} here, and Pumice would give {}", type.dtype, tensor.dtype());
  require_rank(tensor, count(type.sizes), count(type.sizes), "the result");
  Shape sizes = tensor.sizes();
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    learn(type.sizes[axis], sizes[axis]);
    sizes[axis] = translate(type.sizes[axis]).value_or(sizes[axis]);
  }
  require_sizes(tensor, sizes, "the result");
  if (tensor.sizes() != sizes) tensor = tensor.view(sizes, std::identity{});

  Shape strides;
  for (const Index& stride : type.strides)
    if (const auto known = translate(stride)) strides.push_back(unless_empty(*known, sizes));
  const auto offset = translate(type.offset);
  if (offset && strides.size() == type.strides.size()) tensor.declare({strides, *offset});
  return tensor;
}

bool may_be_misrecorded(std::string_view target) {
  // In torch 2.9 and 2.11, an LSTM's states have an axis too many, and the positions and counts of
  // unique elements have the dtype of the elements.
  return target == "aten.lstm.input" || target == "aten._unique2.default" ||
         target == "aten.unique_consecutive.default";
}

}  // namespace pumice::lower
