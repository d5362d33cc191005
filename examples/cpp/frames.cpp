// Runs a model on 60 frames with two in flight: the GPU works on one while the host reads the one
// before and draws the next. The model has one float32 input, and gives float32 scores.
#include <pumice/pumice.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <optional>

namespace {

constexpr int kFrames = 60;

/// All that one frame in flight needs. It is made once, and used again two frames later.
struct Slot {
  Slot(const pumice::TensorInfo& in, const pumice::TensorInfo& out, const pumice::Device& device)
      : picture(in.dtype, in.sizes, device),
        scores(out.dtype, out.sizes, device),
        input(pumice::Tensor::empty(in.dtype, in.sizes, {}, device)),
        output(pumice::Tensor::empty(out.dtype, out.sizes, {}, device)) {}

  pumice::Staging picture;
  pumice::Staging scores;
  pumice::Tensor input;
  pumice::Tensor output;
  std::optional<pumice::Fence> done;
};

/// Stripes that move stand in for a camera.
void draw(std::span<float> pixels, int frame) {
  for (std::size_t i = 0; i < pixels.size(); ++i)
    pixels[i] = static_cast<float>((i + frame) % kFrames) / kFrames;
}

void run(const pumice::Program& program) {
  std::vector<Slot> slots;
  for (int i = 0; i < 2; ++i)
    slots.emplace_back(program.inputs().at(0), program.outputs().at(0), program.device());

  int ahead = 0;
  const auto start = std::chrono::steady_clock::now();
  for (int frame = 0; frame <= kFrames; ++frame) {
    Slot& next = slots[frame % 2];
    if (frame < kFrames) {
      draw(next.picture.array().as<float>(), frame);
      next.input.upload(next.picture);
      program.run({next.input}, {next.output});
      next.done = next.output.download(next.scores);
    }
    if (frame == 0) continue;

    const Slot& before = slots[(frame - 1) % 2];
    before.done->wait();  // It does not wait for `next`.
    ahead += next.done->ready() ? 0 : 1;
    const std::span<float> scores = before.scores.array().as<float>();
    if (scores.empty()) throw pumice::Error("the model gives no scores");
    const auto best = std::ranges::max_element(scores);
    std::cout << "class " << best - scores.begin() << ", score " << *best << '\n';
  }
  const std::chrono::duration<double, std::milli> spent = std::chrono::steady_clock::now() - start;
  std::cerr << spent.count() / kFrames << " ms a frame; " << ahead << " of " << kFrames - 1
            << " reads ended while the next frame was still running\n";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: frames MODEL.pt2\n";
    return 2;
  }
  try {
    run(pumice::Program::load(argv[1]));
  } catch (const std::exception& error) {
    std::cerr << "frames: " << error.what() << '\n';
    return 1;
  }
}
