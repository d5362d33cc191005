#pragma once

#include "api/impl.h"
#include "runtime/runner.h"

namespace pumice {

struct Program::Impl {
  /// For the model at `position` in the instance.
  Impl(const Device& device, std::shared_ptr<const runtime::Instance> instance, int position);

  const ir::Lowered& model() const { return runner.model(); }

  Device device;
  runtime::Runner runner;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::string calling_convention;
  std::vector<std::filesystem::path> data_files;
  bool reads_strides;
};

namespace api {

/// A program for each model. They share their state.
std::vector<Program> make_programs(const Device& device, std::vector<ir::Lowered> models,
                                   const Options& options, bool borrows = false);

/// Throws if inputs have memory in common where that would change PyTorch's result.
void check_overlaps(const ir::Lowered& model, const std::vector<Array>& inputs);
void check_overlaps(const ir::Lowered& model, const std::vector<Tensor>& inputs);
/// For views with gaps, whether the bytes from the first to the last element do.
bool may_overlap(const Tensor& a, const Tensor& b);

}  // namespace api
}  // namespace pumice
