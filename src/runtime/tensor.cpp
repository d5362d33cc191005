#include "base/dtype.h"
#include "base/error.h"
#include "formats/npy.h"
#include "runtime/impl.h"

namespace pumice {
namespace {

using Between = gpu::Commands::Between;

std::shared_ptr<std::byte> allocate(std::int64_t bytes) {
  auto* data = static_cast<std::byte*>(::operator new(bytes, std::nothrow));
  if (data == nullptr) fail("cannot allocate {} bytes of host memory", bytes);
  return {data, [](std::byte* used) { ::operator delete(used); }};
}

}  // namespace

Array::Array(DType dtype, Sizes sizes, std::shared_ptr<std::byte> data)
    : dtype_(dtype),
      sizes_(std::move(sizes)),
      size_bytes_(dense_bytes(dtype, sizes_)),
      data_(std::move(data)) {}

Array::Array(DType dtype, Sizes sizes) : Array(dtype, std::move(sizes), nullptr) {
  data_ = allocate(static_cast<std::int64_t>(size_bytes_));
}

Array Array::borrow(DType dtype, Sizes sizes, void* data) {
  return {dtype, std::move(sizes), {std::shared_ptr<void>(), static_cast<std::byte*>(data)}};
}

Array Array::load(const std::filesystem::path& path) {
  return with_context([&] { return path.string(); },
                      [&] {
                        const Bytes file = map_file(path);
                        const formats::Npy npy = formats::parse_npy(file);
                        Array array(npy.dtype, npy.sizes);
                        npy.copy_to(array.bytes());
                        return array;
                      });
}

void Array::save(const std::filesystem::path& path) const {
  const std::string header = formats::npy_header(dtype_, sizes_);
  write_file(path, {std::as_bytes(std::span(header)), bytes()});
}

gpu::Slice stage(gpu::Gpu& gpu, std::span<const std::byte> bytes) {
  gpu::Slice staged{gpu.memory().pooled(std::ssize(bytes), gpu::Heap::Upload), 0,
                    std::ssize(bytes)};
  gpu::write(*staged.resource, 0, bytes.data(), staged.bytes);
  return staged;
}

Tensor::Tensor(const Array& array, const Device& device) {
  gpu::Gpu& gpu = gpu_of(device);
  const gpu::Slice staged = stage(gpu, array.bytes());
  const gpu::Slice data{gpu.memory().pooled(staged.bytes, gpu::Heap::Device), 0, staged.bytes};
  const gpu::CommandsPtr commands = gpu.stream().record();
  commands->barrier(Between::Work);
  commands->copy(staged, data.resource, 0);
  commands->end();
  gpu.stream().submit({commands});
  impl_ = std::make_shared<Impl>(device, array.dtype(), array.sizes(), data);
}

DType Tensor::dtype() const { return impl_->dtype; }

const Sizes& Tensor::sizes() const { return impl_->sizes; }

const Device& Tensor::device() const { return impl_->device; }

Array Tensor::read() const {
  gpu::Gpu& gpu = gpu_of(impl_->device);
  const gpu::ResourcePtr staged = gpu.memory().pooled(impl_->data.bytes, gpu::Heap::Download);
  const gpu::CommandsPtr commands = gpu.stream().record();
  commands->barrier(Between::Work);
  commands->copy(impl_->data, staged, 0);
  commands->barrier(Between::Host);
  commands->end();
  gpu.stream().wait(gpu.stream().submit({commands}));
  for (const auto& status : impl_->statuses) status->throw_if_failed();
  Array array(impl_->dtype, impl_->sizes);
  gpu::read(*staged, 0, array.bytes().data(), impl_->data.bytes);
  return array;
}

}  // namespace pumice
