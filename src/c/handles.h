// A handle is a number that is never given twice, so a stale or wild one is known for what it is.
#pragma once

#include <pumice/pumice.h>

#include <variant>

#include "c/boundary.h"

namespace pumice::c {

/// A Readback knows its type only once it has waited.
struct TypedReadback {
  Readback readback;
  DType dtype;
  Sizes sizes;
};

using Object = std::variant<Device, Tensor, Fence, TypedReadback, Staging, Program, LanguageModel,
                            TokenStream>;

void* new_handle(Object object);
/// A copy, which outlasts a release by another thread. `kind` is the index in Object.
Object object_of(const void* handle, std::size_t kind);

template <typename T, typename... Before>
constexpr std::size_t kind_in(const std::variant<Before...>* /*type*/) {
  const std::array matches{std::is_same_v<T, Before>...};
  return std::ranges::find(matches, true) - matches.begin();
}

template <typename T>
T get(const void* handle) {
  return std::get<T>(object_of(handle, kind_in<T>(static_cast<const Object*>(nullptr))));
}

template <typename T, typename Handle>
std::vector<T> get_all(std::span<const Handle> handles) {
  std::vector<T> objects;
  for (const Handle handle : handles) objects.push_back(get<T>(handle));
  return objects;
}

/// `*result` is a handle for what `make` returns, or null if that fails.
template <typename Handle>
pumice_status created(Handle* result, const auto& make) noexcept {
  return guarded([&] {
    at(result, "the place for the new handle") = nullptr;
    *result = static_cast<Handle>(new_handle(make()));
  });
}

/// All of them get a handle, or none.
void give_tensors(const std::vector<Tensor>& tensors, std::span<pumice_tensor> handles);

}  // namespace pumice::c
