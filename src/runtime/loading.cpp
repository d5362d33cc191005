#include "runtime/loading.h"

#include <algorithm>
#include <utility>

#include "base/interrupt.h"

namespace pumice::runtime {
namespace {

using Between = gpu::Commands::Between;

constexpr int64_t kStagingBytes = 16 << 20;

/// One batch of commands runs while the host fills the next.
class Loader {
 public:
  Loader(gpu::Gpu& gpu, const Executable& executable) : gpu_(gpu), executable_(executable) {
    for (const plan::Step& step : executable.plan().steps)
      if (step.upload) total_ += std::ssize(step.upload->data);
  }

  void run() && {
    flush();
    for (const Executable::Turn turn : executable_.turns({})) {
      const plan::Step& step = executable_.plan().steps[turn.step];
      const double work = executable_.work_of(turn);
      if (work_ > 0 && work_ + work > gpu_.caps().flops_per_submission) flush();
      if (step.barrier || turn.piece > 0) commands_->barrier(Between::Work);
      work_ += work;
      if (step.upload)
        upload(*step.upload, step.dispatch.bindings[0].place);
      else
        executable_.add_step(*commands_, turn, {}, {});
    }
    flush();
    gpu_.stream().wait(previous_);
    report_progress(total_, total_);
  }

 private:
  void flush() {
    gpu::Stream& stream = gpu_.stream();
    if (commands_) {
      commands_->barrier(Between::Host);
      commands_->end();
      stream.wait(std::exchange(previous_, stream.submit({commands_})));
    }
    commands_ = stream.record();
    commands_->barrier(Between::Work);
    staging_ = nullptr;
    staged_ = 0;
    work_ = 0;
  }

  void write(const Bytes& from, gpu::Resource& to, int64_t offset) {
    constexpr int64_t kShare = 1 << 20;
    const int64_t bytes = std::ssize(from.data);
    const int64_t share = from.identity().empty() ? bytes : kShare;
    if (bytes == 0) return;
    gpu_.copiers().for_each(static_cast<int>(ceil_div(bytes, share)), [&](int i) {
      from.part(i * share, std::min(share, bytes - i * share))
          .for_each_piece([&](std::size_t within, auto piece) {
            gpu::write(to, offset + i * share + static_cast<int64_t>(within), piece.data(),
                       std::ssize(piece));
          });
    });
    report_progress(done_ += bytes, total_);
  }

  void upload(const Bytes& bytes, const Place& place) {
    constexpr int64_t kWorthWaiting = 1 << 20;
    const gpu::ResourcePtr& target = executable_.memory(place.region).resource;
    // Earlier steps may still be using its place in the arena. Only a large one is worth the wait.
    const bool waits = place.region >= executable_.plan().shared_regions;
    const bool is_near = gpu_.caps().unified_memory || gpu::heap_of(*target) == gpu::Heap::Pinned;
    if (is_near && gpu::is_mapped(*target) && (!waits || place.bytes >= kWorthWaiting)) {
      if (waits) flush();
      if (waits) gpu_.stream().wait(previous_);
      return write(bytes, *target, place.offset);
    }
    for (int64_t done = 0; done < std::ssize(bytes.data);) {
      if (staged_ == kStagingBytes) flush();
      if (!staging_) staging_ = gpu_.memory().pooled(kStagingBytes, gpu::Heap::Upload);
      const int64_t part = std::min(std::ssize(bytes.data) - done, kStagingBytes - staged_);
      write(bytes.part(done, part), *staging_, staged_);
      commands_->copy({staging_, staged_, part}, target, place.offset + done);
      done += part;
      staged_ = round_up(staged_ + part, 16);
    }
  }

  gpu::Gpu& gpu_;
  const Executable& executable_;
  gpu::CommandsPtr commands_;
  gpu::ResourcePtr staging_;
  int64_t staged_ = 0;
  double work_ = 0;
  gpu::Ticket previous_ = 0;
  int64_t done_ = 0;
  int64_t total_ = 0;
};

}  // namespace

void run_once(gpu::Gpu& gpu, const Executable& executable) { Loader(gpu, executable).run(); }

}  // namespace pumice::runtime
