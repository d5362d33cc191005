#include "llm/model_folder.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/interrupt.h"
#include "formats/limits.h"
#include "formats/pt2.h"
#include "llm/folder_files.h"

namespace pumice::llm {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
/// In the archive, so that it is replaced together with the bytes that it describes.
constexpr const char* kQuantizedList = "codings.json";

template <typename Use>
void read_json(const char* name, const std::function<Bytes()>& read, const Use& use) {
  with_context([&] { return name; },
               [&] {
                 try {
                   const Bytes text = read();
                   formats::check_json(text.text());
                   use(Json::parse(text.text()));
                 } catch (const Json::exception& error) {
                   fail("the file is damaged: {}", error.what());
                 }
               });
}

ir::QuantizedMatrix matrix_from(const Json& json) {
  const int bits = json.at("bits").get<int>();
  const auto rows = json.at("rows").get<int64_t>();
  const auto columns = json.at("depth").get<int64_t>();
  if ((bits != 4 && bits != 8) || std::min(rows, columns) < 1 ||
      std::max(rows, columns) > std::numeric_limits<std::int32_t>::max())
    fail("{} is no quantized matrix", json.dump());
  return {&ir::quant_format(fmt::format("int{}", bits)), rows, columns,
          json.at("transposed").get<bool>()};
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
      [&] { return map_file(locate(folder, kSettingsFile)).in_memory(formats::kMaxJsonBytes); },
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
  read.archive = with_context(
      [] { return kArchiveFile; },
      [&] { return std::make_shared<formats::Zip>(map_file(locate(folder, kArchiveFile))); });
  const formats::Zip& zip = *read.archive;
  if (!fingerprint.empty() && fingerprint != zip.fingerprint())
    fail("{} was not saved with this {}, or one of them is damaged", kArchiveFile, kSettingsFile);
  if (!zip.contains(kQuantizedList)) return read;
  read_json(
      kQuantizedList, [&] { return zip.read(kQuantizedList, formats::kMaxJsonBytes); },
      [&](const Json& json) {
        for (const auto& [name, entry] : json.items()) read.quantized[name] = matrix_from(entry);
      });
  return read;
}

ir::Model ModelFolder::model() const {
  ir::Model model = formats::read_pt2(*archive);
  for (ir::WeightStorage& storage : model.storages)
    if (quantized.contains(storage.name)) storage.quantized = quantized.at(storage.name);
  return model;
}

void ModelFolder::write(
    const std::filesystem::path& folder,
    const std::function<std::optional<Bytes>(const std::string&)>& replacement) const {
  Json list = Json::object();
  for (const auto& [name, matrix] : quantized) {
    list[name] = {{"bits", matrix.format->bits},
                  {"rows", matrix.rows},
                  {"depth", matrix.columns},
                  {"transposed", matrix.transposed}};
  }
  std::vector<std::string> names = archive->names();
  if (!archive->contains(kQuantizedList)) names.emplace_back(kQuantizedList);
  replace_model(folder, tokenizer, checkpoint, [&](const std::filesystem::path& path) {
    formats::write_zip(path, names, [&](const std::string& name) {
      check_interruption();
      const auto bytes =
          name == kQuantizedList ? Bytes::of(list.dump(2) + "\n") : replacement(name);
      return bytes ? *bytes : archive->open(name);
    });
    return Json{{"format_version", kVersion},
                {"precision", precision},
                {"weights", weights},
                {"stop_ids", stop_ids},
                {"archive", formats::Zip(map_file(path)).fingerprint()}};
  });
}

}  // namespace pumice::llm
