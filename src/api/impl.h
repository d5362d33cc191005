// What lies behind the public Device and Tensor.
#pragma once

#include <pumice/pumice.h>

#include <atomic>
#include <memory>
#include <vector>

#include "base/lru_cache.h"
#include "base/seed.h"
#include "check/check.h"
#include "ir/packing.h"
#include "runtime/status.h"
#include "runtime/weight_store.h"
#include "vk/fork.h"
#include "vk/gpu.h"

namespace pumice {

namespace api {

struct Compiled;
struct Recipe;

/// All that a kernel must know of a tensor.
struct TensorType {
  /// Throws if the device cannot hold such a tensor.
  TensorType(DType element, Sizes shape, Layout storage, const Capabilities& caps);

  DType dtype;
  Sizes sizes;
  Layout layout;
  Region region;  ///< the memory that it needs

  ir::Shape shape() const { return {sizes.begin(), sizes.end()}; }
  ir::Packed packed() const { return {layout, count(sizes), region.texel}; }
};

struct Quantized {
  /// Throws unless the parameters are sound. The axis is checked where there is a tensor.
  Quantized(gpu::Gpu& gpu, Quantization given);

  void check_fits(DType dtype, const Sizes& sizes) const;

  Quantization parameters;
  /// With an axis: the scales, their inverses and the zero points, as three rows of floats.
  gpu::Slice table;
};
using QuantizedPtr = std::shared_ptr<const Quantized>;

}  // namespace api

struct Device::Impl {
  template <typename Source>
  explicit Impl(const Source& source) : gpu(source) {
    check::turn_off_what_fails(gpu);
  }

  static constexpr std::size_t kEagerCalls = 2048;

  gpu::Gpu gpu;
  const Capabilities offered = gpu.caps();  ///< before the check
  runtime::Watcher watcher{gpu.stream()};
  runtime::WeightStore weights{gpu};
  LruCache<api::Compiled> compiled{kEagerCalls};
  // These three lead to the plan of a size class, for shapes that are new.
  LruCache<std::optional<std::vector<std::string>>> parameter_names{kEagerCalls};
  LruCache<api::Recipe> recipes{kEagerCalls};
  LruCache<api::Compiled> size_classes{kEagerCalls};
  const std::uint32_t seed = fresh_seed();
  std::atomic<std::uint32_t> draws = 0;
  std::atomic<std::int64_t> plans = 0;  ///< made for eager calls
};

struct Tensor::Impl {
  Device device;
  api::TensorType type;
  gpu::Slice memory = {};  ///< all that it may take; null while it is unbound
  api::QuantizedPtr quantized = {};
  runtime::Statuses own_statuses = {};

  /// What operators see of a tensor whose `type` is that of its memory. The strides and the offset
  /// are over the row-major elements of that.
  struct View {
    Sizes sizes;
    Sizes strides;
    std::int64_t offset = 0;
    std::vector<int> order =
        {};  ///< the axes of the memory, if it takes all of that in their order
  };
  std::shared_ptr<const View> view = {};

  /// Where a view of the public interface lies in its base, as that was when the view was made.
  struct Alias {
    std::shared_ptr<Impl> base;
    api::TensorType type;
    gpu::Slice memory;
    Sizes strides;
    std::int64_t offset = 0;
  };
  std::shared_ptr<const Alias> alias = {};

  /// Of the calls that it comes from. Views share those of their base.
  const runtime::Statuses& statuses() const { return (alias ? *alias->base : *this).own_statuses; }
  /// For a write to all its elements.
  void overwrite_statuses(const runtime::Statuses& fresh) {
    if (alias) return runtime::inherit(alias->base->own_statuses, runtime::Statuses(fresh));
    own_statuses = fresh;
  }

  /// Throws if there is none.
  const gpu::Slice& bound_memory() const;
  /// Whether its memory is a row-major buffer of Pumice's own.
  bool is_plain() const {
    return type.layout == Layout{} && gpu::is_own_buffer(*bound_memory().resource);
  }
  /// The bytes of a buffer, unless it is a view that has gaps or another order.
  std::optional<gpu::Slice> bytes_in_order() const;
  /// The same if they can be copied as they are to and from the host or a program.
  std::optional<gpu::Slice> contiguous() const {
    return is_plain() ? bytes_in_order() : std::nullopt;
  }
};

struct Allocation::Impl {
  Device device;
  gpu::BlockPtr block;
  std::int64_t bytes;
};

/// The way in and out of the public classes.
struct Access {
  template <typename Public>
  static auto& impl(const Public& object) {
    return *object.impl_;
  }
  template <typename Public>
  static const auto& pointer(const Public& object) {
    return object.impl_;
  }
  template <typename Public>
  static Public wrap(std::shared_ptr<typename Public::Impl> impl) {
    return Public(std::move(impl));
  }
  static Array array(DType dtype, Sizes sizes, std::shared_ptr<std::byte> data) {
    return {dtype, std::move(sizes), std::move(data)};
  }
};

inline gpu::Gpu& gpu_of(const Device& device) {
  gpu::refuse_bad_fork();
  return Access::impl(device).gpu;
}

inline runtime::WeightStore& store_of(const Device& device) { return Access::impl(device).weights; }

namespace api {

inline Tensor make_tensor(Tensor::Impl impl) {
  return Access::wrap<Tensor>(std::make_shared<Tensor::Impl>(std::move(impl)));
}

/// A tensor in the whole of a resource.
inline Tensor make_tensor(const Device& device, TensorType type, gpu::ResourcePtr resource) {
  const std::int64_t bytes = gpu::size_of(*resource);
  return make_tensor({device, std::move(type), {std::move(resource), 0, bytes}});
}

/// Throws unless `value` is one of its enum's, of which `last` is the last.
template <typename Enum>
void check_enum(Enum value, Enum last, std::string_view name) {
  if (value > last) fail("{} is not a value of {}", static_cast<int>(value), name);
}
void check_enums(Layout layout);
void check_enums(const Options& options);

/// Throws unless `memory` has room for a tensor of `type`.
void check_room(const TensorType& type, const gpu::Slice& memory);

}  // namespace api
}  // namespace pumice
