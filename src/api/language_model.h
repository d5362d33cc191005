#pragma once

#include <pumice/language_model.h>

#include <mutex>

#include "api/impl.h"
#include "formats/model_folder.h"
#include "runtime/decoder.h"

namespace pumice {

struct LanguageModel::Impl {
  Impl(formats::ModelFolder saved, const ir::Model& step, const Options& given);

  /// Its archive stays open, for save().
  formats::ModelFolder folder;
  Options options;
  Device device;
  std::recursive_mutex mutex;  ///< a poll may look at the model
  runtime::Decoder decoder;
  bool busy = false;  ///< but it may not run it
};

}  // namespace pumice
