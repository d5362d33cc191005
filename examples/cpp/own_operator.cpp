// Runs a model that uses the custom PyTorch operator acme::quantize_to(Tensor x, float step).
#include <pumice/pumice.h>

#include <iostream>

namespace {

std::vector<pumice::Value> quantize_to(const pumice::Graph& graph,
                                       const pumice::Arguments& arguments) {
  const double step = arguments[1].real();
  return {graph.call("round", {arguments[0].value() / step})[0] * step};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: own_operator MODEL.pt2 INPUT.npy OUTPUT.npy\n";
    return 2;
  }
  try {
    pumice::register_operator("acme::quantize_to(x, step)", quantize_to);
    pumice::Program::load(argv[1]).run({pumice::Array::load(argv[2])}).at(0).save(argv[3]);
  } catch (const std::exception& error) {
    std::cerr << "own_operator: " << error.what() << '\n';
    return 1;
  }
}
