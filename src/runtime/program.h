#pragma once

#include "ir/model.h"
#include "runtime/engine.h"

namespace pumice {

struct Program::Impl {
  Impl(const Device& device, const ir::Model& model, const Options& options);

  runtime::Engine engine;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::string calling_convention;
};

}  // namespace pumice
