#include "c/handles.h"

#include <mutex>
#include <unordered_map>

namespace pumice::c {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<Object>> kNames{
    "device",  "tensor",  "fence",          "readback",
    "staging", "program", "language_model", "token_stream"};

struct Table {
  std::mutex mutex;
  std::unordered_map<const void*, Object> objects;
  std::uintptr_t last = 0x10000;  // No small number is a handle.
};

/// It is never destroyed, since a garbage collector may release handles while the process ends.
Table& table() {
  static auto* const only = new Table;
  return *only;
}

}  // namespace

void* new_handle(Object object) {
  const std::scoped_lock lock(table().mutex);
  if (table().last == UINTPTR_MAX) no_room("this process has used up all handles");
  void* handle = reinterpret_cast<void*>(++table().last);  // NOLINT(*-no-int-to-ptr)
  table().objects.emplace(handle, std::move(object));
  return handle;
}

Object object_of(const void* handle, std::size_t kind) {
  if (handle == nullptr) refuse(PUMICE_INVALID_HANDLE, "the pumice_{} is null", kNames.at(kind));
  const std::scoped_lock lock(table().mutex);
  const auto found = table().objects.find(handle);
  if (found == table().objects.end())
    refuse(PUMICE_INVALID_HANDLE, "the pumice_{} was released, or is no handle", kNames.at(kind));
  if (found->second.index() != kind)
    refuse(PUMICE_INVALID_HANDLE, "a pumice_{} is given for a pumice_{}",
           kNames.at(found->second.index()), kNames.at(kind));
  return found->second;
}

void give_tensors(const std::vector<Tensor>& tensors, std::span<pumice_tensor> handles) {
  std::ranges::fill(handles, nullptr);
  try {
    for (std::size_t i = 0; i < tensors.size(); ++i)
      handles[i] = static_cast<pumice_tensor>(new_handle(tensors[i]));
  } catch (...) {
    for (pumice_tensor& handle : handles) pumice_release(std::exchange(handle, nullptr));
    throw;
  }
}

}  // namespace pumice::c

pumice_status pumice_release(void* handle) {
  return pumice::c::guarded([&] {
    if (handle == nullptr) return;
    pumice::c::Table& table = pumice::c::table();
    std::unique_lock lock(table.mutex);
    const auto removed = table.objects.extract(handle);
    lock.unlock();  // The end of an object may wait for the GPU.
    if (removed.empty())
      pumice::c::refuse(PUMICE_INVALID_HANDLE, "the handle was released already, or is none");
  });
}
