#include <pumice/array.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/files.h"
#include "formats/npy.h"

namespace pumice {

Array::Array(DType dtype, Sizes sizes, std::shared_ptr<std::byte> data)
    : dtype_(dtype),
      sizes_(std::move(sizes)),
      size_bytes_(dense_bytes(dtype, sizes_)),
      data_(std::move(data)) {}

Array::Array(DType dtype, Sizes sizes) : Array(dtype, std::move(sizes), nullptr) {
  data_ = allocate_on_host(size_bytes_);
}

Array Array::copy_of(DType dtype, Sizes sizes, std::span<const std::byte> elements) {
  const std::int64_t bytes = dense_bytes(dtype, sizes);
  if (bytes != std::ssize(elements))
    fail("the array takes {} bytes, but {} are given", bytes, elements.size());
  if (elements.data() == nullptr && bytes > 0) fail("the elements to copy are null");
  Array array(dtype, std::move(sizes));
  std::ranges::copy(elements, array.bytes().begin());
  return array;
}

Array Array::borrow(DType dtype, Sizes sizes, void* data) {
  if (data == nullptr && dense_bytes(dtype, sizes) > 0) fail("the memory to borrow is null");
  return {dtype, std::move(sizes), {std::shared_ptr<void>(), static_cast<std::byte*>(data)}};
}

void Array::check_view(std::size_t size, std::size_t alignment, std::optional<DType> only) const {
  if (only && *only != dtype())
    fail("the array is {}, so its elements cannot be read as {}", dtype(), *only);
  if (size != item_size(dtype())) {
    fail("the array is {}, whose elements take {} bytes, so they cannot be read as a type of {}",
         dtype(), item_size(dtype()), size);
  }
  if (size_bytes_ > 0 && reinterpret_cast<std::uintptr_t>(data_.get()) % alignment != 0)
    fail("the borrowed memory is not aligned to {} bytes, as the type needs", alignment);
}

Array Array::load(const std::filesystem::path& path) {
  return with_context([&] { return text_of(path); },
                      [&] {
                        const Bytes file = open_file(path).in_memory();
                        const formats::Npy npy = formats::parse_npy(file);
                        Array array(npy.dtype, npy.sizes);
                        npy.copy_to(array.bytes());
                        return array;
                      });
}

void Array::save(const std::filesystem::path& path) const {
  const std::string header = formats::npy_header(dtype(), sizes());
  write_file(path, {std::as_bytes(std::span(header)), bytes()});
}

}  // namespace pumice
