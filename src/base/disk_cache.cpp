// An entry is its contents followed by a fingerprint of them and its name, so one that is torn,
// damaged or misplaced is never used.
#include "base/disk_cache.h"

#define XXH_INLINE_ALL
#include <pumice/device.h>
#include <xxhash.h>

#include <mutex>

#include "base/error.h"
#include "base/log.h"

namespace pumice {
namespace {

constexpr std::size_t kFingerprintLength = 32;

struct Choice {
  std::mutex mutex;
  std::optional<std::filesystem::path> root;
};

/// Caches are also written at exit, so this is never destroyed.
Choice& choice() {
  static auto* const chosen = new Choice;
  return *chosen;
}

std::filesystem::path folder() {
  const std::string variable = environment("PUMICE_CACHE_DIR");
  const std::scoped_lock lock(choice().mutex);
  const std::filesystem::path root = choice().root.value_or(
      variable.empty() ? default_cache_directory() : std::filesystem::path(variable));
  return root.empty() ? root : root / "v2";
}

std::string seal(const std::string& name, const Bytes& contents) {
  return fingerprint(name + fingerprint(contents.text()));
}

}  // namespace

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
    const Bytes file = map_file(folder() / name).in_memory();
    if (file.data.size() < kFingerprintLength) return {};
    Bytes contents{file.owner, file.data.first(file.data.size() - kFingerprintLength)};
    if (!file.text().ends_with(seal(name, contents))) return {};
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
