#include "llm/folder_files.h"

#include <algorithm>
#include <array>

#include "base/disk_cache.h"
#include "base/error.h"
#include "base/files.h"
#include "base/interrupt.h"
#include "formats/limits.h"

namespace pumice::llm {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kDraft = ".pumice-saving";
constexpr const char* kCommitted = ".pumice-saved";
constexpr const char* kTokenizerKey = "tokenizer";

/// A tokenizer's files, with the fingerprint of each that Pumice is known to have written, and ""
/// for the others.
using Listing = std::map<std::string, std::string>;

bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

bool is_real_folder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(fs::symlink_status(path, error));
}

bool is_moving(const fs::path& folder, const std::string& name) {
  return is_real_folder(folder / kCommitted) && is_present(folder / kCommitted / path_of(name));
}

bool has_fingerprint(const fs::path& path, const std::string& wanted) {
  return !wanted.empty() && fs::is_regular_file(path) &&
         fingerprint(open_file(path).in_memory().text()) == wanted;
}

void check_name(const std::string& name) {
  const fs::path path = path_of(name);
  const auto is_hidden = [](const fs::path& part) { return text_of(part).starts_with('.'); };
  if (!path.has_filename() || path.has_root_path() || std::ranges::any_of(path, is_hidden) ||
      (fs::path::preferred_separator != '/' && name.find(':') != std::string::npos) ||
      name.find('\0') != std::string::npos || name == kSettingsFile || name == kArchiveFile) {
    fail("{:?} cannot be the name of a tokenizer's file", name);
  }
}

Listing listed(const Json& settings) {
  auto listing = settings.value(kTokenizerKey, Listing{});
  for (const auto& entry : listing) check_name(entry.first);
  return listing;
}

/// For a tokenizer that no settings list: the files that have the names which transformers gives.
Listing unlisted(const fs::path& folder) {
  constexpr std::array kNames = {"added_tokens.json",
                                 "chat_template.jinja",
                                 "emoji.json",
                                 "merges.txt",
                                 "sentencepiece.bpe.model",
                                 "special_tokens_map.json",
                                 "spiece.model",
                                 "tekken.json",
                                 "tokenizer.json",
                                 "tokenizer.model",
                                 "tokenizer_config.json",
                                 "vocab.json",
                                 "vocab.txt"};
  const fs::path templates = "additional_chat_templates";
  std::error_code error;
  Listing listing;
  if (!fs::is_regular_file(folder / "tokenizer_config.json", error)) return listing;
  for (const char* name : kNames)
    if (fs::is_regular_file(folder / path_of(name), error)) listing[name];
  for (const fs::path& file : fs::directory_iterator(folder / templates, error))
    if (file.extension() == ".jinja" && !text_of(file.filename()).starts_with('.'))
      listing[text_of(templates) + '/' + text_of(file.filename())];
  return listing;
}

Json read_settings(const fs::path& folder) {
  const Bytes text = open_file(folder / kSettingsFile).in_memory(formats::kMaxJsonBytes);
  formats::check_json(text.text());
  return Json::parse(text.text());
}

/// The tokenizer of the model that a save replaces, whose settings may be damaged.
Listing outgoing(const fs::path& folder) {
  if (!is_present(folder / kSettingsFile)) return {};
  try {
    const Json settings = read_settings(folder);
    return settings.contains(kTokenizerKey) ? listed(settings) : unlisted(folder);
  } catch (const std::exception&) {
    return unlisted(folder);
  }
}

void set_aside(const fs::path& path) {
  std::string name = text_of(path) + ".old";
  for (int number = 2; is_present(path_of(name)); ++number)
    name = fmt::format("{}.old{}", text_of(path), number);
  rename_file(path, path_of(name));
}

/// It may be stopped and run again. The old model's files go before the first new one comes, so
/// that not even another program's reader finds parts of both.
void move_into_place(const fs::path& folder) {
  const fs::path committed = folder / kCommitted;
  if (is_moving(folder, kSettingsFile)) {
    const Listing incoming = listed(read_settings(committed));
    Listing going = outgoing(folder);
    for (const auto& entry : incoming) going.try_emplace(entry.first);
    for (const auto& [name, written] : going) {
      const fs::path path = folder / path_of(name);
      if (!is_present(path) || (incoming.contains(name) && !is_moving(folder, name))) continue;
      if (has_fingerprint(path, written))
        fs::remove(path);
      else
        set_aside(path);
    }
    std::vector<std::string> names{kArchiveFile};
    for (const auto& entry : incoming) names.push_back(entry.first);
    names.emplace_back(kSettingsFile);
    for (const std::string& name : names) {
      if (!is_moving(folder, name)) continue;
      fs::create_directories((folder / path_of(name)).parent_path());
      rename_file(committed / path_of(name), folder / path_of(name));
    }
    sync_to_disk(folder);
  }
  if (is_real_folder(committed)) fs::remove_all(committed);
}

/// Someone else's file that is as it should be stays theirs, and is not written.
Listing plan_tokenizer(const fs::path& folder, const std::map<std::string, Bytes>& tokenizer,
                       const fs::path& checkpoint) {
  std::error_code error;
  const bool may_displace =
      is_present(folder / kSettingsFile) || fs::equivalent(folder, checkpoint, error);
  Listing old = outgoing(folder);
  Listing listing;
  for (const auto& [name, bytes] : tokenizer) {
    check_name(name);
    const std::string own = fingerprint(bytes.text());
    const bool same = has_fingerprint(folder / path_of(name), own);
    if (!same && !may_displace && is_present(folder / path_of(name))) {
      fail("{} is another tokenizer's, and Pumice did not write it; save to another folder",
           text_of(folder / path_of(name)));
    }
    listing[name] = same && old[name] != own ? "" : own;
  }
  return listing;
}

void write_durably(const fs::path& path, const Bytes& bytes) {
  fs::create_directories(path.parent_path());
  write_file(path, {bytes.data});
  sync_to_disk(path);
}

}  // namespace

fs::path locate(const fs::path& folder, const std::string& name) {
  return is_moving(folder, name) ? folder / kCommitted / path_of(name) : folder / path_of(name);
}

std::map<std::string, Bytes> read_tokenizer(const fs::path& folder, const Json& settings) {
  Listing listing = listed(settings);
  // One may have been put there since, unless those are still the files of the model before.
  if (listing.empty() && !is_moving(folder, kSettingsFile)) listing = unlisted(folder);
  std::map<std::string, Bytes> files;
  for (const auto& entry : listing) {
    const fs::path path = locate(folder, entry.first);
    if (!is_present(path)) continue;
    files[entry.first] =
        with_context([&] { return entry.first; }, [&] { return open_file(path).in_memory(); });
  }
  // What is left of a tokenizer would give other tokens.
  return files.size() == listing.size() ? files : decltype(files){};
}

void replace_model(const fs::path& folder, const std::map<std::string, Bytes>& tokenizer,
                   const fs::path& checkpoint,
                   const std::function<Json(const fs::path&)>& write_archive) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot make the folder {}: {}", text_of(folder), error.message());
  const auto lock = lock_folder(folder, FolderLock::Exclusive, check_interruption);
  const fs::path draft = folder / kDraft;
  const std::shared_ptr<void> cleaner(nullptr, [&](void*) { fs::remove_all(draft, error); });
  try {
    move_into_place(folder);
    const Listing listing = plan_tokenizer(folder, tokenizer, checkpoint);
    fs::remove_all(draft);
    fs::create_directory(draft);
    Json settings = write_archive(draft / kArchiveFile);
    sync_to_disk(draft / kArchiveFile);
    for (const auto& [name, written] : listing)
      if (!written.empty()) write_durably(draft / path_of(name), tokenizer.at(name));
    settings[kTokenizerKey] = listing;
    write_durably(draft / kSettingsFile, Bytes::of(settings.dump(2) + "\n"));
    sync_to_disk(draft);
    rename_file(draft, folder / kCommitted);
    sync_to_disk(folder);
    move_into_place(folder);
  } catch (const fs::filesystem_error& failure) {
    fail("cannot write {}: {}", text_of(failure.path1()), failure.code().message());
  } catch (const Json::exception& failure) {
    fail("cannot save to {}: {}", text_of(folder), failure.what());
  }
}

}  // namespace pumice::llm
