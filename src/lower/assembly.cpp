#include "lower/assembly.h"

#include <algorithm>

#include "builder/common.h"
#include "ops/sizes.h"

namespace pumice::lower {

using namespace ops;  // NOLINT(*-using-namespace)

Tensor result_as_tensor(Builder& builder, const Item& item) {
  const auto tensor = as_tensor(builder, for_shaders(item, reads_float64(item)));
  if (!tensor) unsupported("an output is neither a tensor nor a number");
  return tensor->is_number() ? clone(*tensor) : *tensor;
}

void keep_as_state(const Tensor& tensor, ir::ValueId initial, std::string name) {
  ir::Graph& graph = tensor.builder().graph();
  graph[initial].make_state(std::move(name));
  if (tensor.storage_value() == initial) return;
  // The new contents are complete before the old are touched, since they may read any of them.
  graph[tensor.storage_value()].pinned = true;
  const ir::ValueId update = clone(tensor).storage_value();
  graph[update].overwrites = initial;
  graph[update].pinned = true;
  graph.updates.push_back(update);
}

Tensor Assembly::add_input(ir::Port port) {
  builder_.set_origin("input " + port.name);
  const Tensor& input = inputs_.emplace_back(
      builder_.add({.primitive = ir::Input{}, .dtype = port.dtype, .sizes = port.sizes}));
  model_.graph.inputs.push_back(input.storage_value());
  model_.inputs.push_back(std::move(port));
  return input;
}

/// Each output gets a value of its own, which fusion merges with its producer where it can.
Tensor Assembly::pinned_copy(const Tensor& tensor) {
  Tensor copy = clone(tensor);
  model_.graph[copy.storage_value()].pinned = true;
  model_.graph.outputs.push_back(copy.storage_value());
  return copy;
}

void Assembly::add_output(std::string name, const Item& item) {
  builder_.set_origin("output");
  const Tensor output = pinned_copy(result_as_tensor(builder_, item));
  model_.outputs.push_back({std::move(name), output.dtype(), output.sizes()});
}

/// Values are numbered in the order of the operators that made them.
void Assembly::find_reads_before_writes() {
  const ir::Graph& graph = model_.graph;
  const std::vector<std::vector<ir::ValueId>> users = graph.users();
  for (int other = 0; other < count(inputs_); ++other) {
    if (inputs_[other].first_write() || model_.inputs[other].number) continue;
    for (const int written : model_.mutated_inputs) {
      const auto is_earlier = [&](ir::ValueId id) { return id <= inputs_[written].first_write(); };
      if (std::ranges::all_of(users[graph.inputs[other]], is_earlier))
        model_.read_before_write.emplace(written, other);
    }
  }
}

ir::Lowered Assembly::finish() {
  builder_.set_origin("output");
  for (int i = 0; i < count(inputs_); ++i) {
    if (inputs_[i].storage_value() == model_.graph.inputs[i]) continue;
    model_.mutated_inputs.push_back(i);
    pinned_copy(inputs_[i]);
  }
  if (!model_.mutated_inputs.empty()) find_reads_before_writes();
  if (!builder_.host_steps().empty()) builder_.add_host_step();
  model_.host_steps = std::move(builder_.host_steps());
  return std::move(model_);
}

}  // namespace pumice::lower
