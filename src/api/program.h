#pragma once

#include <variant>

#include "api/impl.h"
#include "runtime/engine.h"
#include "runtime/stages.h"

namespace pumice {

struct Program::Impl {
  Impl(const Device& device, ops::Lowered lowered, const Options& options,
       std::string convention = {});

  const ops::Lowered& model() const;

  Device device;
  /// Both are called alike. Only a model that needs the host in mid-call has stages.
  std::variant<runtime::Engine, runtime::Stages> runner;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::string calling_convention;
  std::vector<std::filesystem::path> data_files;
  bool reads_strides;
};

}  // namespace pumice
