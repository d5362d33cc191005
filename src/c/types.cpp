#include "c/types.h"

#include "base/dtype.h"

namespace pumice::c {

static_assert(static_cast<int>(DType::Complex128) == PUMICE_COMPLEX128 &&
              static_cast<int>(DType::Float32) == PUMICE_FLOAT32);

DType dtype_from(std::int64_t dtype) { return enum_from(dtype, DType::Complex128, "pumice_dtype"); }

Sizes sizes_from(const std::int64_t* sizes, std::int32_t rank, std::string_view name) {
  if (rank < 0 || rank > PUMICE_MAX_RANK)
    refuse(PUMICE_INVALID_ARGUMENT, "the rank is {}, but must be from 0 to {}", rank,
           int{PUMICE_MAX_RANK});
  return copy_of(sizes, rank, PUMICE_MAX_RANK, name);
}

std::pair<DType, Sizes> type_from(const pumice_tensor_type* type) {
  const auto& [dtype, rank, sizes] = at(type, "type");
  return {dtype_from(dtype), sizes_from(sizes, rank, "sizes")};
}

pumice_tensor_type type_of(DType dtype, const Sizes& sizes) {
  if (sizes.size() > PUMICE_MAX_RANK) unsupported("a tensor has {} dimensions", sizes.size());
  pumice_tensor_type type{
      static_cast<pumice_dtype>(dtype), static_cast<std::int32_t>(sizes.size()), {}};
  std::ranges::copy(sizes, type.sizes);
  return type;
}

Layout layout_from(const pumice_layout& layout) {
  return {enum_from(layout.backing, Backing::Texture3D, "backing"),
          enum_from(layout.packing, Packing::Channels, "packing")};
}

std::optional<Quantization> quantization_from(const pumice_quantization* quantization) {
  if (quantization == nullptr) return {};
  const auto& [dtype, axis, count, scales, zero_points] = *quantization;
  constexpr std::size_t kMost = INT32_MAX;
  return Quantization{dtype_from(dtype), copy_of(scales, count, kMost, "scales"),
                      copy_of(zero_points, count, kMost, "zero_points"),
                      count == 1 ? std::nullopt : std::optional(axis)};
}

Options options_from(const pumice_option* options, std::size_t count) {
  constexpr std::size_t kMost = 256;
  Options result;
  for (const auto& [name, value] : list_at(options, count, kMost, "options"))
    result.set(text_at(name, "the name of an option"), text_at(value, "the value of an option"));
  return result;
}

Array array_to_fill(DType dtype, const Sizes& sizes, pumice_dtype given, void* data,
                    std::size_t capacity) {
  if (dtype_from(given) != dtype)
    refuse(PUMICE_WRONG_DTYPE, "the tensor is {}, not {}", dtype, dtype_from(given));
  const auto needed = static_cast<std::size_t>(dense_bytes(dtype, sizes));
  return Array::borrow(dtype, sizes,
                       room_at(static_cast<std::byte*>(data), capacity, needed, "data").data());
}

Array array_to_read(DType dtype, const Sizes& sizes, pumice_dtype given, const void* data,
                    std::size_t bytes) {
  Array array = array_to_fill(dtype, sizes, given, const_cast<void*>(data), bytes);
  if (bytes != array.bytes().size())
    refuse(PUMICE_INVALID_ARGUMENT, "data has {} bytes, but the tensor takes {}", bytes,
           array.bytes().size());
  return array;
}

}  // namespace pumice::c
