// Reads, fences and staging memory.
#include <fmt/ranges.h>

#include <algorithm>

#include "api/eager.h"
#include "runtime/transfer.h"

namespace pumice {

struct Fence::Impl {
  Device device;
  gpu::Ticket ticket;
  /// The calls whose failures it reports. Without a list, all that nobody has seen.
  std::optional<runtime::Statuses> statuses = {};
};

struct Staging::Impl {
  Device device;
  gpu::Slice memory;
  Array array;
};

struct Readback::Impl {
  Tensor source;        ///< dense
  gpu::Ticket written;  ///< the source's last write when the read began
  Staging copy;
  Fence copied;
};

namespace {

gpu::Stream& stream_of(const Device& device) { return gpu_of(device).stream(); }

void throw_failures(const runtime::Statuses& statuses) {
  for (const runtime::StatusPtr& status : statuses) status->throw_if_failed();
}

/// The ticket by which the elements are made, and the checks of the calls behind them are done.
gpu::Ticket ticket_of(const Tensor::Impl& tensor) {
  gpu::Ticket ticket = stream_of(tensor.device).last_write(*tensor.bound_memory().resource);
  for (const runtime::StatusPtr& status : tensor.statuses())
    ticket = std::max(ticket, status->ticket.load());
  return ticket;
}

void check_alike(const Array& array, const Tensor& tensor) {
  if (array.dtype() != tensor.dtype() || array.sizes() != tensor.sizes()) {
    fail("the array is {} {}, but the tensor is {} {}", array.dtype(), array.sizes(),
         tensor.dtype(), tensor.sizes());
  }
}

const Staging::Impl& staging_for(const Staging& staging, const Tensor& tensor) {
  const Staging::Impl& impl = Access::impl(staging);
  if (&gpu_of(impl.device) != &gpu_of(tensor.device()))
    fail("the staging memory is for another device than the tensor's");
  check_alike(impl.array, tensor);
  return impl;
}

Fence after_copy(const Device& device, const gpu::Slice& from, const gpu::Slice& to,
                 runtime::Statuses statuses) {
  gpu::Stream& stream = stream_of(device);
  stream.copy(from, to);
  return Access::wrap<Fence>(
      std::make_shared<Fence::Impl>(device, stream.submit_all(), std::move(statuses)));
}

/// Whether the source still has the elements, and gives them without waiting for later work.
bool can_overtake_copy(const Readback::Impl& read) {
  const gpu::Resource& memory = *Access::impl(read.source).memory.resource;
  gpu::Gpu& gpu = gpu_of(read.source.device());
  return gpu.stream().last_write(memory) == read.written && runtime::can_overtake(gpu, memory);
}

}  // namespace

Fence::Fence(const Device& device) {
  device.flush();
  impl_ = std::make_shared<Impl>(device, stream_of(device).submit_all());
}

bool Fence::ready() const { return stream_of(impl_->device).has_reached(impl_->ticket); }

void Fence::wait() const { wait_for(std::chrono::nanoseconds::max()); }

bool Fence::wait_for(std::chrono::nanoseconds limit) const {
  if (!stream_of(impl_->device).wait_for(impl_->ticket, limit)) return false;
  impl_->statuses ? throw_failures(*impl_->statuses)
                  : Access::impl(impl_->device).watcher.check(impl_->ticket);
  return true;
}

Staging::Staging(DType dtype, Sizes sizes, const Device& device) {
  const std::int64_t bytes = dense_bytes(dtype, sizes);
  // The device must outlast its memory.
  const auto owner = std::make_shared<std::pair<Device, gpu::ResourcePtr>>(
      device, gpu_of(device).memory().pooled(bytes, gpu::Heap::Pinned));
  impl_ = std::make_shared<Impl>(
      device, gpu::Slice{owner->second, 0, bytes},
      Access::array(dtype, std::move(sizes), {owner, gpu::mapped(*owner->second)}));
}

const Array& Staging::array() const { return impl_->array; }

bool Readback::ready() const {
  return impl_->copied.ready() || (can_overtake_copy(*impl_) && impl_->source.ready());
}

Array Readback::get() const {
  const Staging::Impl& copy = Access::impl(impl_->copy);
  Array array(copy.array.dtype(), copy.array.sizes());
  if (!impl_->copied.ready() && can_overtake_copy(*impl_)) {
    impl_->source.read(array);
    // Another thread may have written to it meanwhile.
    if (can_overtake_copy(*impl_) && !impl_->copied.ready()) return array;
  }
  impl_->copied.wait();
  runtime::unstage(gpu_of(copy.device), copy.memory, array.bytes());
  return array;
}

bool Tensor::ready() const {
  gpu::Stream& stream = stream_of(device());
  return stream.has_reached(ticket_of(*impl_));
}

Array Tensor::read() const {
  Array array(dtype(), sizes());
  read(array);
  return array;
}

void Tensor::read(const Array& array) const {
  check_alike(array, *this);
  const std::optional<gpu::Slice> bytes = impl_->contiguous();
  if (!bytes) return to(Layout{}).read(array);
  runtime::download(gpu_of(device()), *bytes, array.bytes());
  if (impl_->statuses().empty()) return;
  stream_of(device()).wait(ticket_of(*impl_));
  throw_failures(impl_->statuses());
}

Readback Tensor::read_async() const {
  // A tensor of its own, since this one may be given other sizes or memory.
  Impl snapshot = impl_->contiguous() ? *impl_ : *to(Layout{}).impl_;
  snapshot.own_statuses = snapshot.statuses();
  snapshot.alias = nullptr;
  const Tensor source = api::make_tensor(std::move(snapshot));
  const Staging copy(dtype(), sizes(), device());
  const Fence copied = source.download(copy);
  const gpu::Ticket written = stream_of(device()).last_write(*source.impl_->memory.resource);
  return Access::wrap<Readback>(std::make_shared<Readback::Impl>(source, written, copy, copied));
}

Fence Tensor::download(const Staging& staging) const {
  const gpu::Slice& target = staging_for(staging, *this).memory;
  const std::optional<gpu::Slice> bytes = impl_->contiguous();
  if (!bytes) return to(Layout{}).download(staging);
  return after_copy(device(), *bytes, target, impl_->statuses());
}

void Tensor::write(const Array& array) const {
  check_alike(array, *this);
  const std::optional<gpu::Slice> bytes = impl_->contiguous();
  if (!bytes) return api::copy_elements(Tensor(array, device()), *this);
  runtime::upload(gpu_of(device()), array.bytes(), *bytes);
  impl_->overwrite_statuses({});
}

Fence Tensor::upload(const Staging& staging) const {
  const gpu::Slice& source = staging_for(staging, *this).memory;
  const std::optional<gpu::Slice> bytes = impl_->contiguous();
  if (bytes) {
    Fence copied = after_copy(device(), source, *bytes, {});
    impl_->overwrite_statuses({});
    return copied;
  }
  const Tensor plain = empty(dtype(), sizes(), {}, device());
  Fence copied = plain.upload(staging);
  api::copy_elements(plain, *this);
  return copied;
}

}  // namespace pumice
