// Eager operators, a quantized texture, a kernel of one's own, and a graph.
#include <pumice/pumice.h>

#include <iostream>

namespace {

using pumice::DType;
using pumice::Tensor;

void print(const char* title, const Tensor& tensor) {
  const pumice::Array array = tensor.to(DType::Float32).read();
  std::cout << title << ':';
  for (const float value : array.as<float>()) std::cout << ' ' << value;
  std::cout << '\n';
}

void run() {
  std::array<float, 6> numbers{1, -2, 3, -4, 5, -6};
  const Tensor x(pumice::Array::borrow(DType::Float32, {2, 3}, numbers.data()));
  print("eager", sum(relu(x) * 2, {1}));
  print("by name", pumice::call("cumsum", {x, pumice::named("dim", 0)})[0]);

  const Tensor texture = x.to({pumice::Backing::Texture2D, pumice::Packing::Width});
  print("quantized", quantize(texture, {DType::Int8, {4}, {0}}));

  const pumice::Kernel shift(R"(
      void main() {
        ivec2 at = ivec2(gl_GlobalInvocationID);
        y_store(at.y, at.x, x_load(at.y, at.x - by));
      })",
                             {{"x"}, {"y", pumice::Kernel::Use::Write}}, {8, 8, 1});
  const Tensor y = Tensor::empty(DType::Float32, {2, 3});
  shift.run({texture, y}, {.threads = {3, 2}, .push = {{"by", 1}}});
  print("kernel", y);

  const pumice::Graph graph;
  const pumice::Value rows = graph.input("rows", DType::Float32, {graph.dimension(1, 64), 3});
  graph.output(relu(linear(rows, x)));
  print("graph", graph.compile().run({y})[0]);
}

}  // namespace

int main() {
  try {
    run();
  } catch (const std::exception& error) {
    std::cerr << "tensors: " << error.what() << '\n';
    return 1;
  }
}
