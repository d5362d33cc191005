#include "base/dtype.h"
#include "c/types.h"

using namespace pumice;     // NOLINT(*-using-namespace)
using namespace pumice::c;  // NOLINT(*-using-namespace)

namespace {

Staging staging_for(pumice_tensor tensor, pumice_staging staging) {
  auto memory = get<Staging>(staging);
  if (const DType dtype = get<Tensor>(tensor).dtype(); dtype != memory.array().dtype())
    refuse(PUMICE_WRONG_DTYPE, "the tensor is {}, not {}", dtype, memory.array().dtype());
  return memory;
}

}  // namespace

pumice_status pumice_fence_create(pumice_device device, pumice_fence* fence) {
  return created(fence, [&] { return Fence(get<Device>(device)); });
}

pumice_status pumice_fence_wait(pumice_fence fence) {
  return guarded([&] { get<Fence>(fence).wait(); });
}

pumice_status pumice_fence_wait_for(pumice_fence fence, int64_t nanoseconds, int32_t* reached) {
  return guarded([&] {
    int32_t& result = at(reached, "reached");
    result = get<Fence>(fence).wait_for(std::chrono::nanoseconds(nanoseconds)) ? 1 : 0;
  });
}

pumice_status pumice_tensor_ready(pumice_tensor tensor, int32_t* ready) {
  return guarded([&] { at(ready, "ready") = get<Tensor>(tensor).ready() ? 1 : 0; });
}

pumice_status pumice_tensor_read_async(pumice_tensor tensor, pumice_readback* readback) {
  return created(readback, [&] {
    const auto source = get<Tensor>(tensor);
    return TypedReadback{source.read_async(), source.dtype(), source.sizes()};
  });
}

pumice_status pumice_readback_ready(pumice_readback readback, int32_t* ready) {
  return guarded(
      [&] { at(ready, "ready") = get<TypedReadback>(readback).readback.ready() ? 1 : 0; });
}

pumice_status pumice_readback_get(pumice_readback readback, pumice_dtype dtype, void* data,
                                  size_t capacity) {
  return guarded([&] {
    const auto read = get<TypedReadback>(readback);
    const Array target = array_to_fill(read.dtype, read.sizes, dtype, data, capacity);
    std::ranges::copy(read.readback.get().bytes(), target.bytes().begin());
  });
}

pumice_status pumice_staging_create(pumice_device device, const pumice_tensor_type* type,
                                    void** data, pumice_staging* staging) {
  return created(staging, [&] {
    at(data, "data") = nullptr;
    const auto owner = get<Device>(device);
    const auto [dtype, sizes] = type_from(type);
    Staging memory(dtype, sizes, owner);
    *data = memory.array().bytes().data();
    return memory;
  });
}

pumice_status pumice_tensor_upload(pumice_tensor tensor, pumice_staging staging,
                                   pumice_fence* fence) {
  return created(fence, [&] { return get<Tensor>(tensor).upload(staging_for(tensor, staging)); });
}

pumice_status pumice_tensor_download(pumice_tensor tensor, pumice_staging staging,
                                     pumice_fence* fence) {
  return created(fence, [&] { return get<Tensor>(tensor).download(staging_for(tensor, staging)); });
}
