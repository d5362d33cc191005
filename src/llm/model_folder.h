// The folder of a saved language model. docs/llm.md specifies it.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/zip.h"
#include "ir/model.h"

namespace pumice::llm {

/// All of one model. Nothing in it follows later changes to the folder.
struct ModelFolder {
  std::shared_ptr<const formats::Zip> archive;
  /// As Options::set() takes them.
  std::string precision;
  std::string weights;
  std::vector<std::int64_t> stop_ids;
  std::map<std::string, ir::QuantizedMatrix> quantized;  ///< by member of the archive
  std::map<std::string, Bytes> tokenizer;  ///< its files, by their paths in the folder
  /// The checkpoint that the tokenizer is from, if that is a folder.
  std::filesystem::path checkpoint;

  static ModelFolder read(const std::filesystem::path& folder);

  ir::Model model() const;

  /// `replacement` gives the bytes for a member of the archive, or nothing if it stays as it is.
  void write(const std::filesystem::path& folder,
             const std::function<std::optional<Bytes>(const std::string&)>& replacement) const;
};

}  // namespace pumice::llm
