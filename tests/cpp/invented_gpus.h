// GPUs that the test machine is not, and small graphs to plan for them.
#pragma once

#include "ops/common.h"
#include "ops/registry.h"
#include "passes/passes.h"
#include "plan/plan.h"

namespace pumice::testing {

inline Capabilities desktop(int subgroup, bool workgroup_matrix) {
  return {.storage_buffers = 1 << 20,
          .invocations = 1024,
          .shared_bytes = 49152,
          .binding_bytes = 1LL << 31,
          .binding_alignment = 16,
          .spirv_1_6 = true,
          .int64 = true,
          .float16 = true,
          .narrow_stores = true,
          .preserves_nan = true,
          .subgroup = subgroup,
          .matrix = {16, 16, 16},
          .matrix_reductions = workgroup_matrix,
          .workgroup_matrix = workgroup_matrix,
          .workgroup_matrix_shared_bytes = 8192,
          .multiprocessors = 100};
}

class GraphMaker {
 public:
  ops::Tensor input(ir::Shape sizes, DType dtype = DType::Float32) {
    ops::Tensor x = builder_.add(
        {.primitive = ir::Primitive::Input, .dtype = dtype, .sizes = std::move(sizes)});
    graph_.inputs.push_back(x.storage_value());
    return x;
  }

  ops::Tensor weight(ir::Shape sizes) {
    return builder_.add({.primitive = ir::Primitive::Stored, .sizes = std::move(sizes)});
  }

  ops::Tensor call(const std::string& name, const ops::List& arguments) {
    ops::Call::Given given;
    for (const ops::Item& argument : arguments) given.emplace_back("", argument);
    return std::get<ops::Tensor>(
        ops::apply(builder_, ops::builtin_operators().find("aten." + name, {}).value(), given));
  }

  /// The graph for `output` in fp16.
  ir::Graph optimized(const ops::Tensor& output, const Capabilities& caps) {
    const ir::ValueId copy = ops::clone(output).storage_value();
    ir::Graph graph = graph_;
    graph[copy].pinned = true;
    graph.outputs = {copy};
    passes::optimize(graph, {.caps = caps, .half_storage = true});
    return graph;
  }

  plan::Plan plan(const ops::Tensor& output, const Capabilities& caps,
                  const plan::ChooseTiling& choose = kernels::default_tiling) {
    const ir::Graph graph = optimized(output, caps);
    return plan::plan_calls(graph, plan::place_weights(graph, caps), {}, {caps, choose});
  }

 private:
  ir::Graph graph_;
  ops::Builder builder_{graph_};
};

}  // namespace pumice::testing
