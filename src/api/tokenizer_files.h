// A language model's tokenizer, as files. The library exports this for the Python module alone, and
// this header is not installed.
#pragma once

#include <pumice/language_model.h>

#include <map>
#include <string>
#include <string_view>

namespace pumice::api {

/// Their contents, by their paths in a folder.
using TokenizerFiles = std::map<std::string, std::string_view>;

/// Those that the model was loaded with. They last as long as it does.
PUMICE_API TokenizerFiles tokenizer_files(const LanguageModel& model);

/// LanguageModel::save() with another tokenizer. `checkpoint` is the folder it is from, or empty.
PUMICE_API void save_with_tokenizer(const LanguageModel& model, const std::filesystem::path& folder,
                                    const TokenizerFiles& files,
                                    const std::filesystem::path& checkpoint);

}  // namespace pumice::api
