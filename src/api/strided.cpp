#include "api/strided.h"

#include <algorithm>
#include <numeric>

#include "api/graph.h"
#include "api/impl.h"
#include "formats/size_expression.h"
#include "runtime/transfer.h"
#include "vk/budget.h"

namespace pumice::api {
namespace {

thread_local std::optional<Draw> thread_draw;  // NOLINT(*-non-const-global-variables)

gpu::Slice part_of(const Tensor& memory, std::int64_t offset, std::int64_t bytes) {
  const gpu::Slice& whole = Access::impl(memory).memory;
  if (offset < 0 || bytes > whole.bytes - offset) {
    fail("a tensor takes the bytes from {} to {} of a storage that has {}", offset, offset + bytes,
         whole.bytes);
  }
  return {whole.resource, whole.offset + offset, bytes};
}

/// Whether the elements follow each other without gaps when the axes go in this order.
bool is_dense(const Sizes& sizes, const Sizes& strides, std::span<const int> order) {
  std::int64_t next = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (sizes[*axis] != 1 && strides[*axis] != next) return false;
    next *= sizes[*axis];
  }
  return true;
}

}  // namespace

Tensor allocate_bytes(const Device& device, std::int64_t bytes) {
  gpu::Gpu& gpu = gpu_of(device);
  return make_tensor(device, {DType::UInt8, {0}, {}, gpu.caps()},
                     gpu.memory().pooled(bytes, gpu::Heap::Device));
}

Tensor allocate_pinned(const Device& device, std::int64_t bytes) {
  gpu::Gpu& gpu = gpu_of(device);
  return make_tensor(device, {DType::UInt8, {0}, {}, gpu.caps()},
                     gpu.memory().pooled(bytes, gpu::Heap::Pinned));
}

std::byte* host_address(const Tensor& pinned) {
  return gpu::mapped(*Access::impl(pinned).memory.resource);
}

void copy_bytes(const Tensor& from, std::int64_t from_offset, const Tensor& to,
                std::int64_t to_offset, std::int64_t bytes) {
  gpu::Stream& stream = gpu_of(from.device()).stream();
  stream.copy(part_of(from, from_offset, bytes), part_of(to, to_offset, bytes));
  stream.flush();
}

void keep_memory_for_repeats(const Device& device) { gpu_of(device).memory().keep_for_repeats(); }

std::map<std::string, std::int64_t> memory_of(const Device& device, bool resets_peaks) {
  gpu::Memory& memory = gpu_of(device).memory();
  const auto [now, peak] = memory.lent(resets_peaks);
  return {{"allocated", now},
          {"allocated_peak", peak},
          {"reserved", memory.budget().taken()},
          {"reserved_peak", memory.budget().peak(resets_peaks)},
          {"free", std::max<std::int64_t>(memory.budget().room(), 0)}};
}

void limit_memory(const Device& device, double share) {
  gpu_of(device).memory().budget().limit_to(share);
}

std::map<std::string, std::int64_t> counters_of(const Device& device) {
  gpu::Gpu& gpu = gpu_of(device);
  gpu.stream().wait_idle();
  const auto [made, kept] = gpu.pipelines().counts();
  return {{"pipelines_made", made},
          {"pipelines_kept", kept},
          {"plans", Access::impl(device).plans},
          {"dispatches_recorded", gpu::Commands::dispatches_recorded()},
          {"bytes_copied", gpu::Commands::bytes_copied()}};
}

std::int64_t capacity_of(const Tensor& memory) { return Access::impl(memory).memory.bytes; }

void write_bytes(const Tensor& memory, std::int64_t offset, std::span<const std::byte> from) {
  runtime::upload(gpu_of(memory.device()), from, part_of(memory, offset, std::ssize(from)));
}

void read_bytes(const Tensor& memory, std::int64_t offset, std::span<std::byte> to) {
  runtime::download(gpu_of(memory.device()), part_of(memory, offset, std::ssize(to)), to);
  memory.device().synchronize();
}

Tensor strided(const Tensor& memory, std::int64_t offset, DType dtype, Sizes sizes,
               const Sizes& strides) {
  const Device& device = memory.device();
  const Capabilities& caps = gpu_of(device).caps();
  const int rank = count(sizes);
  if (rank > ir::kMaxRank)
    unsupported("a tensor has {} dimensions, and the limit is {}", rank, ir::kMaxRank);
  const auto width = static_cast<std::int64_t>(item_size(dtype));
  const bool empty = std::ranges::count(sizes, 0) != 0;
  // A binding starts at a multiple of the alignment, and the elements before the first are skipped.
  const std::int64_t start =
      empty ? 0 : offset - offset % std::max<std::int64_t>(caps.binding_alignment, 16);
  const std::int64_t skipped = empty ? 0 : (offset - start) / width;
  std::array<int, ir::kMaxRank> axes{};
  const std::span order = std::span(axes).first(rank);
  std::iota(order.begin(), order.end(), 0);

  std::shared_ptr<Tensor::Impl::View> view;
  if (!empty && (skipped != 0 || !is_dense(sizes, strides, order))) {
    view = std::make_shared<Tensor::Impl::View>(std::exchange(sizes, {}), strides, skipped);
    std::ranges::stable_sort(order, std::greater{}, [&](int axis) { return strides[axis]; });
    if (skipped == 0 && is_dense(view->sizes, strides, order)) {
      view->order.assign(order.begin(), order.end());
      for (const int axis : order) sizes.push_back(view->sizes[axis]);
    } else {
      sizes = {skipped + 1};
      for (const int axis : order) sizes[0] += (view->sizes[axis] - 1) * strides[axis];
    }
  }
  TensorType type(dtype, std::move(sizes), {}, caps);
  gpu::Slice slice = part_of(memory, start, type.region.bytes);
  return make_tensor({.device = device,
                      .type = std::move(type),
                      .memory = std::move(slice),
                      .view = std::move(view)});
}

bool is_row_major(const Tensor& tensor) { return !Access::impl(tensor).view; }
bool is_same(const Tensor& a, const Tensor& b) { return Access::pointer(a) == Access::pointer(b); }

void set_default_float(const Graph& graph, DType dtype) {
  Access::impl(graph).builder().default_float = dtype;
}

Size parse_size(const Graph& graph, std::string_view text,
                const std::map<std::string, Size>& symbols) {
  return make_size(graph, formats::parse_size(text, [&](std::string_view name) {
                     const auto found = symbols.find(std::string(name));
                     if (found == symbols.end()) unsupported("no input has the size {}", name);
                     return index_in(graph, found->second);
                   }));
}

void draw_from(std::optional<Draw> draw) { thread_draw = draw; }
const std::optional<Draw>& current_draw() { return thread_draw; }

void draw_from(const Graph& graph, const Value& words) {
  const auto word = [&](int i) {
    return ir::to_index(tensor_in(graph, words).at({i}), std::numeric_limits<std::int32_t>::max());
  };
  Access::impl(graph).builder().generator = {word(0), word(1)};
}

}  // namespace pumice::api
