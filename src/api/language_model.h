// What only Python does with a language model. The library exports this for the Python module
// alone, and this header is not installed.
#pragma once

#include <pumice/language_model.h>

#include <map>
#include <string>
#include <string_view>

namespace pumice::api {

/// From the archive of a step that has just been exported, and a description in JSON.
PUMICE_API LanguageModel load_step(const std::filesystem::path& archive,
                                   std::string_view description, const Options& options,
                                   std::int64_t max_length);

/// Throws unless weights of so many bytes fit, of which `tables` may stay on the host.
PUMICE_API void require_room(const Options& options, std::int64_t weights, std::int64_t tables);

/// Entries of the cache on disk.
PUMICE_API std::optional<std::string> cached_step(const std::string& key);
PUMICE_API void cache_step(const std::string& key, std::string_view contents);

/// The contents of a tokenizer's files, by their paths in a folder.
using TokenizerFiles = std::map<std::string, std::string_view>;

/// Those that the model was loaded with. They last as long as it does.
PUMICE_API TokenizerFiles tokenizer_files(const LanguageModel& model);

/// LanguageModel::save() with another tokenizer. `checkpoint` is the folder it is from, or empty.
PUMICE_API void save_with_tokenizer(const LanguageModel& model, const std::filesystem::path& folder,
                                    const TokenizerFiles& files,
                                    const std::filesystem::path& checkpoint);

}  // namespace pumice::api
