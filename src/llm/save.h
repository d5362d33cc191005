#pragma once

#include <pumice/program.h>

#include "llm/model_folder.h"
#include "runtime/weight_store.h"

namespace pumice::llm {

/// Writes a model to `folder`, with its weights quantized as `weights` says.
void save(gpu::Gpu& gpu, runtime::WeightStore& store, ModelFolder saved, Weights weights,
          const std::filesystem::path& folder);

}  // namespace pumice::llm
