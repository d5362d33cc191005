#include "runtime/transfer.h"

#include <algorithm>

#include "base/math.h"

namespace pumice::runtime {
namespace {

/// The most staging memory for one part of a copy.
constexpr int64_t kPartBytes = 64 << 20;
/// One core copies at a third of the rate of the bus. So large copies go in pieces, which several
/// threads stage while the GPU moves the others.
constexpr int64_t kLeastPieceBytes = 1 << 20;
constexpr int64_t kMostPieceBytes = 4 << 20;
constexpr int64_t kThreads = 8;
/// Reading this many across the bus, uncached, is quicker than having the GPU copy them.
constexpr int64_t kFewBytes = 64;

class Pieces {
 public:
  explicit Pieces(int64_t bytes)
      : bytes_(bytes),
        each_(std::clamp(round_up(ceil_div(bytes, kThreads), 4096), kLeastPieceBytes,
                         kMostPieceBytes)) {}

  int size() const { return static_cast<int>(std::max<int64_t>(ceil_div(bytes_, each_), 1)); }
  int64_t offset(int i) const { return i * each_; }
  int64_t bytes(int i) const { return std::min(each_, bytes_ - offset(i)); }
  gpu::Slice of(const gpu::ResourcePtr& resource, int64_t start, int i) const {
    return {resource, start + offset(i), bytes(i)};
  }

 private:
  int64_t bytes_;
  int64_t each_;
};

bool is_best_read_in_place(gpu::Gpu& gpu, const gpu::Resource& buffer, int64_t bytes) {
  return (bytes <= kFewBytes && gpu::is_mapped(buffer)) ||
         (gpu.caps().unified_memory && gpu::is_quick_to_read(buffer));
}

bool is_readable_in_place(gpu::Gpu& gpu, const gpu::Resource& buffer) {
  return gpu::is_mapped(buffer) && gpu.stream().is_shown_to_host(buffer);
}

/// On the queue, a copy would come after all that was queued since.
void overtake(gpu::Gpu& gpu, const gpu::Slice& from, std::span<std::byte> to) {
  gpu::Stream& stream = gpu.stream();
  stream.wait(stream.last_write(*from.resource));
  if (is_readable_in_place(gpu, *from.resource) &&
      (!stream.has_side_queue() || is_best_read_in_place(gpu, *from.resource, std::ssize(to)))) {
    return unstage(gpu, {from.resource, from.offset, std::ssize(to)}, to);
  }
  for (int64_t done = 0; done < std::ssize(to); done += kPartBytes) {
    const int64_t bytes = std::min(std::ssize(to) - done, kPartBytes);
    const gpu::Slice staged{gpu.memory().pooled(bytes, gpu::Heap::Download), 0, bytes};
    stream.copy_aside({from.resource, from.offset + done, bytes}, staged);
    unstage(gpu, staged, to.subspan(done, bytes));
  }
}

}  // namespace

gpu::Slice stage(gpu::Gpu& gpu, std::span<const std::byte> bytes) {
  const bool whole = Pieces(std::ssize(bytes)).size() == 1;
  gpu::Slice staged{
      gpu.memory().pooled(std::ssize(bytes), whole ? gpu::Heap::Upload : gpu::Heap::Device), 0,
      std::ssize(bytes)};
  whole ? gpu::write(*staged.resource, 0, bytes.data(), staged.bytes) : upload(gpu, bytes, staged);
  return staged;
}

void unstage(gpu::Gpu& gpu, const gpu::Slice& from, std::span<std::byte> to) {
  const Pieces pieces(from.bytes);
  const auto read = [&](int i) {
    gpu::read(*from.resource, from.offset + pieces.offset(i), to.data() + pieces.offset(i),
              pieces.bytes(i));
  };
  gpu.copiers().for_each(pieces.size(), read);
}

void upload(gpu::Gpu& gpu, std::span<const std::byte> from, const gpu::Slice& to) {
  if (gpu.caps().unified_memory && gpu::is_mapped(*to.resource) && gpu::is_idle(*to.resource)) {
    const Pieces pieces(std::ssize(from));
    return gpu.copiers().for_each(pieces.size(), [&](int i) {
      gpu::write(*to.resource, to.offset + pieces.offset(i), from.data() + pieces.offset(i),
                 pieces.bytes(i));
    });
  }
  gpu::Stream& stream = gpu.stream();
  gpu::Ticket previous = 0;
  for (int64_t done = 0; done < std::ssize(from); done += kPartBytes) {
    const int64_t bytes = std::min(std::ssize(from) - done, kPartBytes);
    const gpu::ResourcePtr staged = gpu.memory().pooled(bytes, gpu::Heap::Upload);
    const Pieces pieces(bytes);
    std::vector<gpu::Ticket> tickets(pieces.size());
    const auto send = [&](int i) {
      gpu::write(*staged, pieces.offset(i), from.data() + done + pieces.offset(i), pieces.bytes(i));
      tickets[i] =
          stream.copy(pieces.of(staged, 0, i), pieces.of(to.resource, to.offset + done, i));
      if (pieces.size() > 1) stream.flush();
    };
    gpu.copiers().for_each(pieces.size(), send);
    if (previous != 0) stream.wait(previous);
    previous = std::ranges::max(tickets);
  }
}

void zero(gpu::Gpu& gpu, const gpu::Slice& slice) {
  const gpu::CommandsPtr commands = gpu.stream().record();
  commands->barrier(gpu::Commands::Between::Work);
  commands->zero(slice);
  commands->end();
  gpu.stream().submit({commands});
}

bool can_overtake(gpu::Gpu& gpu, const gpu::Resource& buffer) {
  return gpu::is_own_buffer(buffer) &&
         (gpu.stream().has_side_queue() || is_readable_in_place(gpu, buffer));
}

void download(gpu::Gpu& gpu, const gpu::Slice& from, std::span<std::byte> to) {
  gpu::Stream& stream = gpu.stream();
  if (stream.has_later_work(*from.resource) && can_overtake(gpu, *from.resource))
    return overtake(gpu, from, to);
  if (is_best_read_in_place(gpu, *from.resource, std::ssize(to))) {
    stream.wait(stream.show_to_host());
    return unstage(gpu, {from.resource, from.offset, std::ssize(to)}, to);
  }
  const gpu::ResourcePtr staged =
      gpu.memory().pooled(std::min<int64_t>(std::ssize(to), kPartBytes), gpu::Heap::Download);
  int64_t done = 0;
  do {
    const int64_t bytes = std::min(std::ssize(to) - done, kPartBytes);
    const Pieces pieces(bytes);
    std::vector<gpu::Ticket> tickets;
    for (int i = 0; i < pieces.size(); ++i) {
      tickets.push_back(
          stream.copy(pieces.of(from.resource, from.offset + done, i), pieces.of(staged, 0, i)));
      stream.flush();
    }
    // Earlier work may take long, and only the caller's thread hears of an interruption.
    stream.wait(tickets[0]);
    const auto receive = [&](int i) {
      if (i > 0) stream.wait(tickets[i]);
      gpu::read(*staged, pieces.offset(i), to.data() + done + pieces.offset(i), pieces.bytes(i));
    };
    gpu.copiers().for_each(pieces.size(), receive);
    done += bytes;
  } while (done < std::ssize(to));
}

}  // namespace pumice::runtime
