#include "check/solve.h"

#include <cmath>

#include "base/dtype.h"
#include "lower/assembly.h"
#include "runtime/run.h"

namespace pumice::check {
namespace {

gpu::Slice staged(gpu::Gpu& gpu, std::span<const std::byte> bytes, gpu::Heap heap) {
  // Shaders may read whole vectors.
  gpu::Slice slice{gpu.memory().pooled(round_up(std::ssize(bytes), 16), heap), 0,
                   std::ssize(bytes)};
  gpu::write(*slice.resource, 0, bytes.data(), slice.bytes);
  return slice;
}

}  // namespace

compile::Specialized pose(const Exercise& exercise, const Capabilities& caps) {
  lower::Assembly assembly;
  std::vector<ops::Tensor> inputs;
  for (const Numbers& input : exercise.inputs)
    inputs.push_back(
        assembly.add_input({"x", input.dtype, {input.sizes.begin(), input.sizes.end()}}));
  assembly.add_output("y", exercise.build(inputs));
  compile::Settings settings(caps, {.storage = Storage::Buffer});
  settings.fuse = true;
  const compile::Module module = compile::compile_models({assembly.finish()}, settings);
  compile::Specialized posed = compile::specialize(module, module.models[0].stages[0], {});
  posed.settings.direct_ports = plan::DirectPorts::None;
  return posed;
}

std::vector<double> solve(gpu::Gpu& gpu, const Exercise& exercise,
                          const compile::Specialized& posed, plan::Plan plan) {
  runtime::Executable executable(gpu, std::move(plan), true);
  std::vector<gpu::ResourcePtr> arena;
  executable.bind({}, arena);
  const DType dtype = posed.graph[posed.graph.outputs[0]].dtype;
  std::vector<std::byte> bytes(exercise.answer.size() * item_size(dtype));
  const gpu::Slice result = staged(gpu, bytes, gpu::Heap::Download);
  runtime::Run run(gpu, executable, {});
  for (int i = 0; i < count(exercise.inputs); ++i)
    run.bring_in(i, staged(gpu, exercise.inputs[i].bytes(), gpu::Heap::Upload));
  run.take_out(executable.plan().outputs[0], result);
  gpu.stream().wait(run.finish(executable.record({})));
  gpu::read(*result.resource, 0, bytes.data(), result.bytes);
  return Numbers::read(dtype, bytes);
}

std::vector<bool> mistakes(const Exercise& exercise, std::span<const double> result, double slack) {
  std::vector<bool> wrong;
  for (const double answer : exercise.answer) {
    const double found = result[wrong.size()];
    wrong.push_back(std::isnan(answer) ? !std::isnan(found)
                                       : found != answer && !(std::abs(found - answer) <=
                                                              exercise.tolerance + slack));
  }
  return wrong;
}

bool executes(gpu::Gpu& gpu) {
  std::array<std::byte, 4> word{};
  const gpu::Slice to = staged(gpu, word, gpu::Heap::Download);
  word[0] = std::byte{1};
  gpu.stream().wait(gpu.stream().copy(staged(gpu, word, gpu::Heap::Upload), to));
  gpu::read(*to.resource, 0, word.data(), to.bytes);
  return word[0] == std::byte{1};
}

}  // namespace pumice::check
