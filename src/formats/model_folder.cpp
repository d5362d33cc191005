#include "formats/model_folder.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/limits.h"
#include "formats/pt2.h"
#include "formats/zip.h"

namespace pumice::formats {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
constexpr const char* kSettings = "pumice.json";
constexpr const char* kArchive = "model.pumice";
/// In the archive, so that it is replaced together with the bytes that it describes.
constexpr const char* kCodings = "codings.json";

Bytes bytes_of(const Json& json) {
  const auto text = std::make_shared<const std::string>(json.dump(2) + "\n");
  return {text, std::as_bytes(std::span(*text))};
}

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
  std::error_code error;
  if (!std::filesystem::exists(folder / kSettings, error)) {
    fail(
        "there is no {} in it, so it is not a saved language model. In Python, "
        "LanguageModel.from_pretrained(name).save(folder) makes one",
        kSettings);
  }
  ModelFolder read;
  read_json(
      kSettings, [&] { return map_file(folder / kSettings); },
      [&](const Json& json) {
        const int version = json.at("format_version").get<int>();
        if (version != kVersion)
          unsupported("its format is version {}, and this Pumice reads version {}", version,
                      kVersion);
        json.at("precision").get_to(read.precision);
        json.at("weights").get_to(read.weights);
        json.at("stop_ids").get_to(read.stop_ids);
      });
  read.archive = with_context([] { return kArchive; }, [&] { return map_file(folder / kArchive); });
  const Zip zip(read.archive);
  if (!zip.contains(kCodings)) return read;
  read_json(
      kCodings, [&] { return zip.read(kCodings, kMaxJsonBytes); },
      [&](const Json& json) {
        for (const auto& [name, entry] : json.items()) read.codings[name] = coding_from(entry);
      });
  return read;
}

ir::Model ModelFolder::model() const {
  ir::Model model = read_pt2(archive);
  for (ir::Storage& storage : model.storages) {
    if (codings.contains(storage.name)) storage.coding = codings.at(storage.name);
  }
  return model;
}

void ModelFolder::write(
    const std::filesystem::path& folder,
    const std::function<std::optional<Bytes>(const std::string&)>& replacement) const {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot make the folder {}: {}", folder.string(), error.message());
  Json coded = Json::object();
  for (const auto& [name, coding] : codings) {
    coded[name] = {{"bits", coding.bits},
                   {"rows", coding.rows},
                   {"depth", coding.depth},
                   {"transposed", coding.transposed}};
  }
  const Zip zip(archive);
  std::vector<std::string> names = zip.names();
  if (!zip.contains(kCodings)) names.emplace_back(kCodings);
  write_zip(folder / kArchive, names, [&](const std::string& name) {
    const auto bytes = name == kCodings ? bytes_of(coded) : replacement(name);
    return bytes ? *bytes : zip.read(name);
  });
  const Json settings{{"format_version", kVersion},
                      {"precision", precision},
                      {"weights", weights},
                      {"stop_ids", stop_ids}};
  write_file(folder / kSettings, {bytes_of(settings).data});
}

}  // namespace pumice::formats
