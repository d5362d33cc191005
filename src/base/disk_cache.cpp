// An entry is its contents followed by a fingerprint of them and its name, so one that is torn,
// damaged or misplaced is never used.
#include "base/disk_cache.h"

#define XXH_INLINE_ALL
#include <pumice/device.h>
#include <xxhash.h>

#include <algorithm>
#include <mutex>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/log.h"

namespace pumice {
namespace {

constexpr std::size_t kFingerprintLength = 32;

struct Choice {
  std::mutex mutex;
  std::optional<std::filesystem::path> root;
  std::mutex writing;                                        ///< guards the next two
  std::pair<std::filesystem::path, std::int64_t> looked_at;  ///< the folder and its limit
  std::int64_t room = 0;                                     ///< for writes until the next look
};

/// Caches are also written at exit, so this is never destroyed.
Choice& choice() {
  static auto* const chosen = new Choice;
  return *chosen;
}

std::filesystem::path folder() {
  const std::string variable = environment("PUMICE_CACHE_DIR");
  const std::scoped_lock lock(choice().mutex);
  const std::filesystem::path root =
      choice().root.value_or(variable.empty() ? default_cache_directory() : path_of(variable));
  return root.empty() ? root : root / "v2";
}

std::string seal(const std::string& name, const Bytes& contents) {
  return fingerprint(name + fingerprint(contents.text()));
}

/// Removes the files that were used longest ago, until at most `most` bytes are left.
void shrink(const std::filesystem::path& place, std::int64_t most) {
  struct File {
    std::filesystem::file_time_type used;
    std::filesystem::path path;
    std::int64_t bytes;
  };
  std::vector<File> files;
  std::int64_t total = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator it(place, error), end; it != end; it.increment(error)) {
    std::error_code gone;
    const auto bytes = static_cast<std::int64_t>(it->file_size(gone));
    if (gone) continue;
    files.push_back({it->last_write_time(gone), it->path(), bytes});
    total += bytes;
  }
  std::ranges::sort(files, {}, &File::used);
  for (auto file = files.begin(); file != files.end() && total > most; ++file)
    if (std::filesystem::remove(file->path, error)) total -= file->bytes;
}

/// Looking at every file is slow, so each look leaves room for many writes. Other processes write
/// too, which is why a look comes after a sixteenth of the limit at the latest.
void make_room(const std::filesystem::path& place, std::int64_t bytes, std::int64_t limit) {
  Choice& shared = choice();
  if (shared.looked_at != std::pair(place, limit) || shared.room < bytes) {
    shrink(place, limit - std::max(bytes, limit / 16));
    shared.looked_at = {place, limit};
    shared.room = std::max(bytes, limit / 16);
  }
  shared.room -= bytes;
}

}  // namespace

std::int64_t cache_limit() {
  return bytes_in_environment("PUMICE_CACHE_LIMIT").value_or(std::int64_t{1} << 30);
}

void set_cache_directory(const std::filesystem::path& folder) {
  const std::scoped_lock lock(choice().mutex);
  choice().root = folder;
}

std::string fingerprint(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<Bytes> read_cached(const std::string& name) {
  std::error_code error;
  if (folder().empty() || !std::filesystem::exists(folder() / name, error)) return {};
  try {
    const Bytes file = open_file(folder() / name).in_memory();
    if (file.data.size() < kFingerprintLength) return {};
    Bytes contents{file.owner, file.data.first(file.data.size() - kFingerprintLength)};
    if (!file.text().ends_with(seal(name, contents))) return {};
    std::filesystem::last_write_time(folder() / name, std::filesystem::file_time_type::clock::now(),
                                     error);
    return contents;
  } catch (const Error&) {
    return {};
  }
}

void write_cached(const std::string& name, std::span<const std::byte> contents) {
  if (folder().empty()) return;
  std::error_code error;
  std::filesystem::create_directories(folder(), error);
  const std::string mark = seal(name, {.data = contents});
  try {
    const std::int64_t bytes = std::ssize(contents) + std::ssize(mark);
    if (bytes > cache_limit()) return remove_cached(name);
    const std::scoped_lock lock(choice().writing);
    make_room(folder(), bytes, cache_limit());
    write_file(folder() / name, {contents, std::as_bytes(std::span(mark))});
  } catch (const Error& failure) {
    if (debugging(Debug::Device)) log_line(failure.what());
  }
}

void remove_cached(const std::string& name) {
  std::error_code error;
  if (!folder().empty()) std::filesystem::remove(folder() / name, error);
}

std::shared_ptr<void> lock_cache(void (*poll)()) {
  if (folder().empty()) return nullptr;
  std::error_code error;
  std::filesystem::create_directories(folder(), error);
  return lock_folder(folder(), FolderLock::Exclusive, poll);
}

}  // namespace pumice
