#include <pumice/array.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/npy.h"

namespace pumice {
namespace {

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

Array Array::copy_of(DType dtype, Sizes sizes, std::span<const std::byte> elements) {
  const std::int64_t bytes = dense_bytes(dtype, sizes);
  if (bytes != std::ssize(elements))
    fail("the array takes {} bytes, but {} are given", bytes, elements.size());
  Array array(dtype, std::move(sizes));
  std::ranges::copy(elements, array.bytes().begin());
  return array;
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

}  // namespace pumice
