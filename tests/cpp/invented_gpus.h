// GPUs that the test machine is not, and small graphs to plan for them.
#pragma once

#include "builder/common.h"
#include "compile/pipeline.h"
#include "lower/assembly.h"
#include "ops/registry.h"

namespace pumice::testing {

inline Capabilities desktop(int subgroup, bool fragments) {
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
          .widest_subgroup = subgroup,
          .matrix = {16, 16, 16},
          .matrix_reductions = fragments,
          .bfloat16_matrix = true,
          .fragments = fragments,
          .multiprocessors = 100,
          .registers = fragments ? 255 : 128,
          .fitted = fragments,
          .packs_to_nearest = fragments,
          .precise_is_free = fragments};
}

class GraphMaker {
 public:
  ops::Builder& builder() { return assembly_.builder(); }

  ops::Tensor input(ir::Shape sizes, DType dtype = DType::Float32) {
    return assembly_.add_input({"x", dtype, std::move(sizes)});
  }

  /// Each is a tensor of its own, with every byte set to `fill`.
  ops::Tensor weight(ir::Shape sizes, DType dtype = DType::Float32, char fill = 0x3c) {
    const Bytes bytes = Bytes::of(std::string(ir::product(sizes).value() * item_size(dtype), fill));
    return builder().add(
        {.primitive = ir::Stored{bytes}, .dtype = dtype, .sizes = std::move(sizes)});
  }

  ops::Tensor call(const std::string& name, const ops::List& arguments) {
    return ops::apply_builtin("aten." + name, arguments);
  }

  /// The model with these outputs. The maker stays as it is.
  ir::Lowered model(const std::vector<ops::Tensor>& outputs) {
    auto unfinished = std::tuple(assembly_.model(), builder().host_steps());
    for (const ops::Tensor& output : outputs) assembly_.add_output("y", output);
    ir::Lowered model = assembly_.finish();
    std::tie(assembly_.model(), builder().host_steps()) = std::move(unfinished);
    return model;
  }

  /// For `output` in fp16.
  compile::Specialized specialized(const ops::Tensor& output, const Capabilities& caps) {
    const compile::Module module = compile::compile_models(
        {model({output})}, compile::Settings(caps, {.precision = Precision::Fp16}));
    return compile::specialize(module, module.models[0].stages[0], {});
  }

  plan::Plan plan(const ops::Tensor& output, const Capabilities& caps,
                  const plan::ChooseTiling& choose = kernels::default_tiling) {
    compile::Specialized stage = specialized(output, caps);
    stage.settings.choose = choose;
    return stage.plan();
  }

 private:
  lower::Assembly assembly_;
};

}  // namespace pumice::testing
