// Runs a classifier on one input and prints the class with the highest score.
#include <pumice/pumice.h>

#include <algorithm>
#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: top_score MODEL.pt2 INPUT.npy\n";
    return 2;
  }
  try {
    const pumice::Program program = pumice::Program::load(argv[1]);
    const pumice::Tensor input(pumice::Array::load(argv[2]), program.device());
    // run() only queues the work; read() waits for it.
    const pumice::Array output = program.run({input}).at(0).read();
    if (output.dtype() != pumice::DType::Float32 || output.bytes().empty())
      throw pumice::Error("the model gives no float32 scores");
    const std::span<float> scores = output.as<float>();
    const auto best = std::ranges::max_element(scores);
    std::cout << "class " << best - scores.begin() << ", score " << *best << '\n';
  } catch (const std::exception& error) {
    std::cerr << "top_score: " << error.what() << '\n';
    return 1;
  }
}
