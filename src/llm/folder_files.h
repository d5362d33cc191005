// Which files of a folder belong to its language model, and how one model replaces another.
//
// A save writes its files into the subfolder .pumice-saving, and takes effect when it renames that
// to .pumice-saved. The files then move up, pumice.json last. If it is killed meanwhile, readers
// look in both places, and the next save moves the rest.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "base/bytes.h"

namespace pumice::llm {

inline constexpr const char* kSettingsFile = "pumice.json";
inline constexpr const char* kArchiveFile = "model.pumice";

/// Where the file `name` of the folder's model is.
std::filesystem::path locate(const std::filesystem::path& folder, const std::string& name);

/// The files of the tokenizer that goes with these settings.
std::map<std::string, Bytes> read_tokenizer(const std::filesystem::path& folder,
                                            const nlohmann::json& settings);

/// Makes a model the folder's. `write_archive` makes the file that it is given, and returns the
/// settings. A tokenizer that is in the way is refused, unless it is a saved model's or the folder
/// is `checkpoint`.
void replace_model(
    const std::filesystem::path& folder, const std::map<std::string, Bytes>& tokenizer,
    const std::filesystem::path& checkpoint,
    const std::function<nlohmann::json(const std::filesystem::path&)>& write_archive);

}  // namespace pumice::llm
