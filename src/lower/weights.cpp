#include "lower/weights.h"

#include <algorithm>

#include "builder/common.h"
#include "lower/assembly.h"

namespace pumice::lower {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

std::string view_key(const ir::Weight& weight) {
  const ir::TensorType& type = weight.type;
  return fmt::format("{} {} {} {} {}", weight.storage, type.dtype, ir::to_string(type.sizes),
                     ir::to_string(type.strides), type.offset);
}

/// The elements of its storage that a weight spans, from the first to past the last.
std::pair<int64_t, int64_t> extent_of(const ir::TensorType& type) {
  if (ir::product(type.sizes).is(0)) return {0, 0};
  Index end = type.offset + 1;
  for (int axis = 0; axis < count(type.sizes); ++axis) {
    if (type.strides[axis].value() < 0) fail("a stride is negative");
    end = end + (type.sizes[axis] - 1) * type.strides[axis];
  }
  if (type.offset.value() < 0) fail("the storage offset is negative");
  return {type.offset.value(), end.value()};
}

Tensor read_weight(Builder& builder, const ir::TensorType& type, const ir::WeightStorage& storage) {
  const auto width = static_cast<int64_t>(item_size(type.dtype));
  const auto [begin, end] = extent_of(type);
  const Bytes& bytes = storage.bytes;
  const std::optional<ir::QuantizedMatrix>& matrix = storage.quantized;
  if (matrix &&
      (!is_float(type.dtype) || begin != 0 || end != checked_mul(matrix->rows, matrix->columns)))
    fail("it is not the matrix of {} x {} that was quantized", matrix->rows, matrix->columns);
  const int64_t needed = matrix ? matrix->bytes() : checked_mul(end, width);
  if (needed > std::ssize(bytes.data))
    fail("it needs {} bytes, but the file has {}", needed, bytes.data.size());
  const auto position = [&](const Coords& at) {
    Index sum;
    for (int axis = 0; axis < count(at); ++axis) sum = sum + at[axis] * type.strides[axis];
    return sum;
  };
  const Coords axes = axes_of(type.sizes);
  const bool dense = begin == end || position(axes) == ir::flatten(axes, type.sizes);
  const Tensor stored =
      builder.add({.primitive = ir::Stored{bytes.part(begin * width, needed - begin * width)},
                   .dtype = type.dtype,
                   .sizes = dense ? type.sizes : Shape{end - begin},
                   .quantized = matrix});
  // The copy is what becomes state if the model writes to the weight. Otherwise fusion drops it.
  Tensor weight = clone(dense ? stored : stored.view(type.sizes, [&](const Coords& at) {
    return Coords{position(at)};
  }));
  weight.declare({type.strides, type.offset});
  return weight;
}

}  // namespace

ModelWeights::ModelWeights(Builder& builder, const ir::Model& model)
    : builder_(builder), model_(model) {
  for (const ir::Weight& weight : model.weights) {
    const auto [entry, added] = entries_.try_emplace(view_key(weight));
    if (!added) continue;
    builder.set_origin("weight " + weight.label);
    const Tensor tensor = with_context(
        [&] { return "the weight " + weight.label; },
        [&] { return read_weight(builder, weight.type, model.storages.at(weight.storage)); });
    entry->second = {tensor, tensor.storage_value(), &weight};
  }
}

const Tensor& ModelWeights::operator[](const ir::Weight& weight) const {
  return entries_.at(view_key(weight)).tensor;
}

void ModelWeights::refuse_changes_to_shared_memory() const {
  std::vector<std::tuple<int, int64_t, int64_t, const Entry*>> extents;
  for (const auto& [key, entry] : entries_) {
    const auto [begin, end] = extent_of(entry.weight->type);
    if (begin < end) extents.emplace_back(entry.weight->storage, begin, end, &entry);
  }
  std::ranges::sort(extents);
  const Entry* furthest = nullptr;
  std::pair<int, int64_t> reach{-1, 0};
  for (const auto& [storage, begin, end, entry] : extents) {
    if (furthest != nullptr && std::pair(storage, begin) < reach &&
        (entry->changed() || furthest->changed())) {
      unsupported("the model writes to {}, which shares memory with {}",
                  (entry->changed() ? entry : furthest)->weight->label,
                  (entry->changed() ? furthest : entry)->weight->label);
    }
    if (std::pair(storage, end) > reach) {
      reach = {storage, end};
      furthest = entry;
    }
  }
}

void ModelWeights::keep_changes() const {
  refuse_changes_to_shared_memory();
  for (const auto& [key, entry] : entries_) {
    const std::string& shared = model_.storages[entry.weight->storage].shared_name;
    if (!entry.changed() && shared.empty()) continue;
    builder_.set_origin("update of " + entry.weight->label);
    keep_as_state(entry.tensor, entry.initial,
                  shared.empty() ? fmt::format("{:?} {}", model_.name, key) : shared);
  }
}

}  // namespace pumice::lower
