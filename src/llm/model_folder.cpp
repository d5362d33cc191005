#include "llm/model_folder.h"

#include <nlohmann/json.hpp>

#include "base/disk_cache.h"
#include "base/error.h"
#include "base/files.h"
#include "base/interrupt.h"
#include "formats/limits.h"
#include "formats/pt2.h"
#include "llm/folder_files.h"

namespace pumice::llm {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 2;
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

/// Before the name of a weight, it gives a member that stands in for the one that the graph names.
constexpr std::string_view kWeights = "weights/";

void check_matrix(const ir::QuantizedMatrix& matrix) {
  const ir::QuantFormat& format = *matrix.format;
  if (std::min({matrix.rows, matrix.columns, matrix.stacked}) < 1 ||
      std::max(matrix.rows, matrix.columns) > std::numeric_limits<std::int32_t>::max() ||
      matrix.rows % matrix.stacked != 0 || format.block == ir::QuantFormat::kAnyBlock ||
      (format.in_file.bytes != 0 && matrix.columns % format.block != 0))
    fail("{} x {} in {} is no quantized matrix", matrix.rows, matrix.columns, format.name);
}

ir::QuantizedMatrix matrix_from(const Json& json) {
  const std::string format = json.contains("format")
                                 ? json.at("format").get<std::string>()
                                 : fmt::format("int{}", json.at("bits").get<int>());
  const ir::QuantizedMatrix matrix{.format = &ir::quant_format(format),
                                   .rows = json.at("rows").get<int64_t>(),
                                   .columns = json.at("depth").get<int64_t>(),
                                   .transposed = json.at("transposed").get<bool>(),
                                   .stacked = json.value("stacked", int64_t{1})};
  check_matrix(matrix);
  return matrix;
}

Json json_of(const ir::QuantizedMatrix& matrix, int version) {
  Json json{{"rows", matrix.rows}, {"depth", matrix.columns}, {"transposed", matrix.transposed}};
  if (version == 1) json["bits"] = matrix.format->bits();
  if (version > 1) json.update({{"format", matrix.format->name}, {"stacked", matrix.stacked}});
  return json;
}

/// What both a folder and an exported step say of their model.
void read_facts(const Json& json, ModelFolder& folder) {
  json.at("stop_ids").get_to(folder.stop_ids);
  if (folder.version == 1) return;
  folder.mixed = json.at("mixed").get<bool>();
  if (!json.at("longest").is_null()) folder.longest = json.at("longest").get<int64_t>();
}

/// The files of a checkpoint.
class Checkpoint {
 public:
  explicit Checkpoint(const Json& paths) {
    for (const std::string& name : paths.get<std::vector<std::string>>()) {
      with_context([&] { return name; },
                   [&] {
                     files_.push_back(open_file(path_of(name)));
                     const File::Stamp stamp = File(path_of(name), File::Use::Read).stamp();
                     identity_ += fmt::format("{:?} {} {} ", name, stamp.bytes, stamp.written);
                   });
    }
  }

  /// Each piece has the number of a file, an offset and a size.
  Bytes join(const Json& pieces) const {
    std::vector<Bytes> parts;
    for (const auto& [number, offset, size] :
         pieces.get<std::vector<std::array<std::size_t, 3>>>()) {
      if (number >= files_.size()) fail("it is in no file");
      const Bytes& file = files_[number];
      if (offset > file.data.size() || size > file.data.size() - offset)
        fail("its file is cut off at {} bytes", file.data.size());
      parts.push_back(file.part(offset, size));
    }
    return Bytes::joined(std::move(parts), fingerprint(identity_ + pieces.dump()));
  }

 private:
  std::vector<Bytes> files_;
  std::string identity_;
};

}  // namespace

ModelFolder ModelFolder::exported(Bytes archive, std::string_view description) {
  ModelFolder made{.version = kVersion,
                   .archive = std::make_shared<formats::Zip>(std::move(archive))};
  const auto text = [&] { return Bytes::of(std::string(description)); };
  read_json("the exported step", text, [&](const Json& json) {
    read_facts(json, made);
    const Checkpoint checkpoint(json.at("files"));
    for (const auto& [label, weight] : json.at("weights").items()) {
      const std::string name = std::string(kWeights) + label;
      made.elsewhere[name] =
          with_context([&, &label = label] { return "the weight " + label; },
                       [&, &weight = weight] { return checkpoint.join(weight.at("pieces")); });
      if (!weight.at("format").is_null())
        made.quantized[name] = {&ir::quant_format(weight.at("format").get<std::string>())};
    }
  });
  if (made.quantized.empty()) return made;
  for (const ir::Weight& weight : formats::read_pt2(*made.archive).weights) {
    const auto found = made.quantized.find(std::string(kWeights) + weight.label);
    if (found == made.quantized.end() || weight.type.sizes.empty()) continue;
    ir::QuantizedMatrix& matrix = found->second;
    matrix.columns = weight.type.sizes.back().value();
    matrix.rows = ir::product(weight.type.sizes).value() / std::max<int64_t>(matrix.columns, 1);
  }
  for (const auto& [name, matrix] : made.quantized) check_matrix(matrix);
  return made;
}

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
      [&] { return open_file(locate(folder, kSettingsFile)).in_memory(formats::kMaxJsonBytes); },
      [&](const Json& json) {
        read.version = json.at("format_version").get<int>();
        if (read.version < 1 || read.version > kVersion)
          unsupported("its format is version {}, and this Pumice reads up to version {}",
                      read.version, kVersion);
        json.at("precision").get_to(read.precision);
        json.at("weights").get_to(read.weights);
        read_facts(json, read);
        if (read.version > 1) {
          json.at("kv_cache").get_to(read.kv_cache);
          json.at("max_length").get_to(read.max_length);
        }
        fingerprint = json.value("archive", "");
        read.tokenizer = read_tokenizer(folder, json);
      });
  read.archive = with_context(
      [] { return kArchiveFile; },
      [&] { return std::make_shared<formats::Zip>(open_file(locate(folder, kArchiveFile))); });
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

Bytes ModelFolder::member(const std::string& name) const {
  return elsewhere.contains(name) ? elsewhere.at(name) : archive->open(name);
}

ir::Model ModelFolder::model() const {
  ir::Model model = formats::read_pt2(*archive);
  for (ir::Weight& weight : model.weights) {
    std::string name = std::string(kWeights) + weight.label;
    if (!elsewhere.contains(name) && !archive->contains(name)) continue;
    Bytes bytes = member(name);
    weight.storage = count(model.storages);
    model.storages.push_back({std::move(name), std::move(bytes)});
  }
  for (ir::WeightStorage& storage : model.storages)
    if (quantized.contains(storage.name)) storage.quantized = quantized.at(storage.name);
  return model;
}

void ModelFolder::write(
    const std::filesystem::path& folder,
    const std::function<std::optional<Bytes>(const std::string&)>& replacement) const {
  Json list = Json::object();
  for (const auto& [name, matrix] : quantized) list[name] = json_of(matrix, version);
  std::vector<std::string> names = archive->names();
  for (const auto& [name, bytes] : elsewhere) names.push_back(name);
  if (!archive->contains(kQuantizedList)) names.emplace_back(kQuantizedList);
  replace_model(folder, tokenizer, checkpoint, [&](const std::filesystem::path& path) {
    formats::write_zip(path, names, [&](const std::string& name) {
      check_interruption();
      const auto bytes =
          name == kQuantizedList ? Bytes::of(list.dump(2) + "\n") : replacement(name);
      return bytes ? *bytes : member(name);
    });
    Json settings{{"format_version", version},
                  {"precision", precision},
                  {"weights", weights},
                  {"stop_ids", stop_ids},
                  {"archive", formats::Zip(open_file(path)).fingerprint()}};
    if (version > 1) {
      settings.update({{"kv_cache", kv_cache},
                       {"max_length", max_length},
                       {"mixed", mixed},
                       {"longest", longest ? Json(*longest) : Json()}});
    }
    return settings;
  });
}

}  // namespace pumice::llm
