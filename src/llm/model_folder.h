// The folder of a saved language model. docs/llm-folder.md specifies it.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/zip.h"
#include "ir/model.h"
#include "llm/memory.h"

namespace pumice::llm {

/// All of one model. Nothing in it follows later changes to the folder.
struct ModelFolder {
  int version = 0;
  std::shared_ptr<const formats::Zip> archive;
  /// Members that the archive is yet to get, whose bytes are in a checkpoint.
  std::map<std::string, Bytes> elsewhere;
  /// As Options::set() takes them.
  std::string precision = "native";
  std::string weights = "none";
  std::string kv_cache = "native";
  bool mixed = false;                   ///< as in passes::Settings
  std::int64_t max_length = 0;          ///< 0 leaves it to the step
  std::optional<std::int64_t> longest;  ///< the model has no positions from here on
  std::vector<std::int64_t> stop_ids;
  std::map<std::string, ir::QuantizedMatrix> quantized;  ///< by member of the archive
  std::map<std::string, Bytes> tokenizer;  ///< its files, by their paths in the folder
  /// The checkpoint that the tokenizer is from, if that is a folder.
  std::filesystem::path checkpoint;

  static ModelFolder read(const std::filesystem::path& folder);

  /// For a step that has just been exported. python/pumice/llm/_step.py makes the description.
  static ModelFolder exported(Bytes archive, std::string_view description);

  ir::Model model() const;
  CacheSettings cache_settings() const { return {max_length, kv_cache == "int8", mixed}; }

  /// `replacement` gives the bytes for a member of the archive, or nothing if it stays as it is.
  void write(const std::filesystem::path& folder,
             const std::function<std::optional<Bytes>(const std::string&)>& replacement) const;

 private:
  Bytes member(const std::string& name) const;
};

}  // namespace pumice::llm
