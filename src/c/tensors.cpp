#include "base/dtype.h"
#include "c/types.h"

using namespace pumice;     // NOLINT(*-using-namespace)
using namespace pumice::c;  // NOLINT(*-using-namespace)

pumice_status pumice_tensor_type_bytes(const pumice_tensor_type* type, size_t* bytes) {
  return guarded([&] {
    const auto [dtype, sizes] = type_from(type);
    at(bytes, "bytes") = dense_bytes(dtype, sizes);
  });
}

pumice_status pumice_tensor_create(pumice_device device, const pumice_tensor_type* type,
                                   const void* data, size_t bytes, pumice_tensor* tensor) {
  return created(tensor, [&] {
    const auto owner = get<Device>(device);
    const auto [dtype, sizes] = type_from(type);
    return Tensor(array_to_read(dtype, sizes, type->dtype, data, bytes), owner);
  });
}

pumice_status pumice_tensor_empty(pumice_device device, const pumice_tensor_type* type,
                                  const pumice_layout* layout, pumice_tensor* tensor) {
  return created(tensor, [&] {
    const auto owner = get<Device>(device);
    const auto [dtype, sizes] = type_from(type);
    return Tensor::empty(dtype, sizes, layout != nullptr ? layout_from(*layout) : Layout{}, owner);
  });
}

pumice_status pumice_tensor_get_type(pumice_tensor tensor, pumice_tensor_type* type) {
  return guarded([&] {
    const auto found = get<Tensor>(tensor);
    at(type, "type") = type_of(found.dtype(), found.sizes());
  });
}

pumice_status pumice_tensor_get_layout(pumice_tensor tensor, pumice_layout* layout) {
  return guarded([&] {
    const auto [backing, packing] = get<Tensor>(tensor).layout();
    at(layout, "layout") = {static_cast<int32_t>(backing), static_cast<int32_t>(packing)};
  });
}

pumice_status pumice_tensor_write(pumice_tensor tensor, pumice_dtype dtype, const void* data,
                                  size_t bytes) {
  return guarded([&] {
    const auto target = get<Tensor>(tensor);
    target.write(array_to_read(target.dtype(), target.sizes(), dtype, data, bytes));
  });
}

pumice_status pumice_tensor_read(pumice_tensor tensor, pumice_dtype dtype, void* data,
                                 size_t capacity) {
  return guarded([&] {
    const auto source = get<Tensor>(tensor);
    source.read(array_to_fill(source.dtype(), source.sizes(), dtype, data, capacity));
  });
}

pumice_status pumice_tensor_copy(pumice_tensor target, pumice_tensor source) {
  return guarded([&] { get<Tensor>(target).copy_from(get<Tensor>(source)); });
}

pumice_status pumice_tensor_with_quantization(pumice_tensor tensor,
                                              const pumice_quantization* quantization,
                                              pumice_tensor* result) {
  return created(result, [&] {
    return get<Tensor>(tensor).with_quantization(quantization_from(quantization));
  });
}

pumice_status pumice_tensor_view(pumice_tensor tensor, const int64_t* sizes, int32_t rank,
                                 pumice_tensor* view) {
  return created(view, [&] { return get<Tensor>(tensor).view(sizes_from(sizes, rank, "sizes")); });
}

pumice_status pumice_tensor_slice(pumice_tensor tensor, int32_t axis, int64_t begin, int64_t end,
                                  int64_t step, pumice_tensor* view) {
  return created(view, [&] { return get<Tensor>(tensor).slice(axis, begin, end, step); });
}

pumice_status pumice_tensor_select(pumice_tensor tensor, int32_t axis, int64_t index,
                                   pumice_tensor* view) {
  return created(view, [&] { return get<Tensor>(tensor).select(axis, index); });
}

pumice_status pumice_tensor_region(pumice_tensor tensor, const int64_t* offsets,
                                   const int64_t* sizes, int32_t rank, pumice_tensor* view) {
  return created(view, [&] {
    return get<Tensor>(tensor).region(sizes_from(offsets, rank, "offsets"),
                                      sizes_from(sizes, rank, "sizes"));
  });
}

pumice_status pumice_tensor_permuted(pumice_tensor tensor, const int32_t* order, int32_t rank,
                                     pumice_tensor* view) {
  return created(view, [&] {
    return get<Tensor>(tensor).permuted(copy_of(order, rank, PUMICE_MAX_RANK, "order"));
  });
}
