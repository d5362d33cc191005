#include "formats/model_folder.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/interrupt.h"
#include "formats/folder_files.h"
#include "formats/limits.h"
#include "formats/pt2.h"

namespace pumice::formats {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
/// In the archive, so that it is replaced together with the bytes that it describes.
constexpr const char* kCodings = "codings.json";

template <typename Use>
void read_json(const char* name, const std::function<Bytes()>& read, const Use& use) {
  with_context([&] { return name; },
               [&] {
                 try {
                   const Bytes text = read();
                   check_json(text.text());
                   use(Json::parse(text.text()));
                 } catch (const Json::exception& error) {
                   fail("the file is damaged: {}", error.what());
                 }
               });
}

ir::Coding coding_from(const Json& json) {
  const ir::Coding coding{json.at("bits").get<int>(), json.at("rows").get<int64_t>(),
                          json.at("depth").get<int64_t>(), json.at("transposed").get<bool>()};
  if ((coding.bits != 4 && coding.bits != 8) || std::min(coding.rows, coding.depth) < 1 ||
      std::max(coding.rows, coding.depth) > std::numeric_limits<std::int32_t>::max())
    fail("{} is no coding of weights", json.dump());
  return coding;
}

}  // namespace

ModelFolder ModelFolder::read(const std::filesystem::path& folder) {
  const auto lock = lock_folder(folder, FolderLock::Shared, check_interruption);
  std::error_code error;
  if (!std::filesystem::exists(locate(folder, kSettingsFile), error)) {
    fail(
        "there is no {} in it, so it is not a saved language model. In Python, "
        "LanguageModel.from_pretrained(name).save(folder) makes one",
        kSettingsFile);
  }
  ModelFolder read;
  std::string fingerprint;
  read_json(
      kSettingsFile,
      [&] { return map_file(locate(folder, kSettingsFile)).in_memory(kMaxJsonBytes); },
      [&](const Json& json) {
        const int version = json.at("format_version").get<int>();
        if (version != kVersion)
          unsupported("its format is version {}, and this Pumice reads version {}", version,
                      kVersion);
        json.at("precision").get_to(read.precision);
        json.at("weights").get_to(read.weights);
        json.at("stop_ids").get_to(read.stop_ids);
        fingerprint = json.value("archive", "");
        read.tokenizer = read_tokenizer(folder, json);
      });
  read.archive =
      with_context([] { return kArchiveFile; },
                   [&] { return std::make_shared<Zip>(map_file(locate(folder, kArchiveFile))); });
  const Zip& zip = *read.archive;
  if (!fingerprint.empty() && fingerprint != zip.fingerprint())
    fail("{} was not saved with this {}, or one of them is damaged", kArchiveFile, kSettingsFile);
  if (!zip.contains(kCodings)) return read;
  read_json(
      kCodings, [&] { return zip.read(kCodings, kMaxJsonBytes); },
      [&](const Json& json) {
        for (const auto& [name, entry] : json.items()) read.codings[name] = coding_from(entry);
      });
  return read;
}

ir::Model ModelFolder::model() const {
  ir::Model model = read_pt2(*archive);
  for (ir::Storage& storage : model.storages) {
    if (codings.contains(storage.name)) storage.coding = codings.at(storage.name);
  }
  return model;
}

void ModelFolder::write(
    const std::filesystem::path& folder,
    const std::function<std::optional<Bytes>(const std::string&)>& replacement) const {
  Json coded = Json::object();
  for (const auto& [name, coding] : codings) {
    coded[name] = {{"bits", coding.bits},
                   {"rows", coding.rows},
                   {"depth", coding.depth},
                   {"transposed", coding.transposed}};
  }
  std::vector<std::string> names = archive->names();
  if (!archive->contains(kCodings)) names.emplace_back(kCodings);
  replace_model(folder, tokenizer, checkpoint, [&](const std::filesystem::path& path) {
    write_zip(path, names, [&](const std::string& name) {
      check_interruption();
      const auto bytes = name == kCodings ? Bytes::of(coded.dump(2) + "\n") : replacement(name);
      return bytes ? *bytes : archive->open(name);
    });
    return Json{{"format_version", kVersion},
                {"precision", precision},
                {"weights", weights},
                {"stop_ids", stop_ids},
                {"archive", Zip(map_file(path)).fingerprint()}};
  });
}

}  // namespace pumice::formats
