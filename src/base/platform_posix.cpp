#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/platform.h"

namespace pumice {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNote = "user.pumice";
/// macOS refuses to read or write 2 GiB at once.
constexpr std::size_t kMostAtOnce = 1 << 30;

std::string last_error() { return std::generic_category().message(errno); }

/// Repeats a call that a signal has interrupted, and throws if it fails.
template <typename Call>
auto checked(const Call& call) {
  for (;;) {
    if (const auto result = call(); result >= 0) return result;
    if (errno != EINTR) throw Error(last_error());
  }
}

int number_of(std::intptr_t handle) { return static_cast<int>(handle); }

std::string link_to(std::intptr_t handle) { return fmt::format("/proc/self/fd/{}", handle); }

int open_as(const fs::path& path, File::Use use) {
  constexpr mode_t kAsUmaskAllows = 0666;
  constexpr std::array kFlags = {O_RDONLY, O_WRONLY, O_WRONLY | O_CREAT | O_EXCL};
#ifdef O_TMPFILE
  // Where the file system can, a draft has no name, so a process that is killed leaves nothing.
  if (use == File::Use::Draft) {
    const fs::path folder = path.parent_path() / ".";
    const int file = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kAsUmaskAllows);
    if (::access(link_to(file).c_str(), W_OK) == 0) return file;
    if (file >= 0) ::close(file);
  }
#endif
  const int flags = kFlags.at(static_cast<std::size_t>(use)) | O_CLOEXEC;
  return checked([&] { return ::open(path.c_str(), flags, kAsUmaskAllows); });
}

/// Negative if the path cannot be opened.
std::shared_ptr<const int> descriptor_of(const fs::path& path) {
  return {new int(::open(path.c_str(), O_RDONLY | O_CLOEXEC)), [](const int* number) {
            if (*number >= 0) ::close(*number);
            delete number;
          }};
}

Bytes anonymous(std::size_t size, int protection) {
  if (size == 0) return {};
  void* address = ::mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) fail("cannot map {} bytes: {}", size, last_error());
  return {std::shared_ptr<void>(address, [size](void* start) { ::munmap(start, size); }),
          {static_cast<const std::byte*>(address), size}};
}

}  // namespace

std::string text_of(const fs::path& path) { return path.native(); }

fs::path path_of(std::string_view text) { return text; }

File::File(const fs::path& path, Use use)
    : handle_(open_as(path, use)), draft_(use == Use::Draft ? path : fs::path()) {}

File::~File() {
  if (handle_ >= 0) ::close(number_of(handle_));
  if (!draft_.empty()) ::unlink(draft_.c_str());
}

File::Stamp File::stamp() const {
  struct stat found{};
  checked([&] { return ::fstat(number_of(handle_), &found); });
#ifdef __APPLE__
  const timespec written = found.st_mtimespec;
#else
  const timespec written = found.st_mtim;
#endif
  // Only whether two differ matters, so this may wrap.
  const std::uint64_t time = static_cast<std::uint64_t>(written.tv_sec) * 1'000'000'000;
  return {static_cast<std::uint64_t>(found.st_size),
          static_cast<std::int64_t>(time + written.tv_nsec)};
}

std::size_t File::read(std::uint64_t offset, std::span<std::byte> to) const {
  return checked([&] {
    return ::pread(number_of(handle_), to.data(), std::min(to.size(), kMostAtOnce),
                   static_cast<off_t>(offset));
  });
}

void File::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    bytes = bytes.subspan(checked([&] {
      return ::write(number_of(handle_), bytes.data(), std::min(bytes.size(), kMostAtOnce));
    }));
  }
}

void File::seek(std::uint64_t offset) {
  checked([&] { return ::lseek(number_of(handle_), static_cast<off_t>(offset), SEEK_SET); });
}

void File::keep_as(const fs::path& path) {
  if (::access(draft_.c_str(), F_OK) != 0) {
    const std::string nameless = link_to(handle_);
    checked([&] {
      return ::linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW);
    });
  }
  // A network's file system may tell of a full disk only now.
  if (::close(number_of(std::exchange(handle_, -1))) != 0 && errno != EINTR)
    throw Error(last_error());
  checked([&] { return ::rename(draft_.c_str(), path.c_str()); });
  draft_.clear();
}

void rename_file(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail("cannot write {}: {}", text_of(to), error.message());
}

void sync_to_disk(const fs::path& path) {
  const auto file = descriptor_of(path);
  // EINVAL is from a file system that has no such thing.
  if (*file < 0 || (::fsync(*file) != 0 && errno != EINVAL))
    fail("cannot write {}: {}", text_of(path), last_error());
}

std::shared_ptr<void> lock_folder(const fs::path& folder, FolderLock kind, void (*poll)()) {
  const auto held = descriptor_of(folder / ".");
  const int operation = (kind == FolderLock::Shared ? LOCK_SH : LOCK_EX) | LOCK_NB;
  while (::flock(*held, operation) != 0 && errno == EWOULDBLOCK) {
    if (poll != nullptr) poll();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  // Closing would not be enough where a fork has the descriptor too.
  return {nullptr, [held](void*) { ::flock(*held, LOCK_UN); }};
}

void set_file_note(const fs::path& path, std::string_view note) {
#ifdef __APPLE__
  ::setxattr(path.c_str(), kNote, note.data(), note.size(), 0, 0);
#else
  ::setxattr(path.c_str(), kNote, note.data(), note.size(), 0);
#endif
}

std::string file_note(const fs::path& path) {
  std::array<char, 256> note{};
#ifdef __APPLE__
  const ssize_t size = ::getxattr(path.c_str(), kNote, note.data(), note.size(), 0, 0);
#else
  const ssize_t size = ::getxattr(path.c_str(), kNote, note.data(), note.size());
#endif
  return size < 0 ? std::string() : std::string(note.data(), size);
}

Bytes map_zeros(std::size_t size) { return anonymous(size, PROT_READ); }

Bytes reserve_addresses(std::size_t size) { return anonymous(size, PROT_NONE); }

void prefer_huge_pages([[maybe_unused]] std::span<std::byte> memory) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = 2 << 20;
  void* start = memory.data();
  std::size_t size = memory.size();
  if (size >= 2 * kHugePage && std::align(kHugePage, kHugePage, start, size) != nullptr)
    ::madvise(start, size / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

std::int64_t free_host_bytes() {
  constexpr std::int64_t kUnit = 1024;
  std::ifstream figures("/proc/meminfo");
  figures.imbue(std::locale::classic());
  std::int64_t free = 0;
  for (std::string word; figures >> word;)
    if (word == "MemAvailable:" && figures >> free) return free * kUnit;
  return static_cast<std::int64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(*-mt-unsafe): Pumice never sets one
  return value != nullptr ? value : "";
}

fs::path default_cache_directory() {
#ifdef __APPLE__
  constexpr const char* kInHome = "Library/Caches";
#else
  constexpr const char* kInHome = ".cache";
#endif
  if (auto cache = environment("XDG_CACHE_HOME"); !cache.empty()) return path_of(cache) / "pumice";
  if (auto home = environment("HOME"); !home.empty()) return path_of(home) / kInHome / "pumice";
  return {};
}

bool errors_go_to_terminal() { return ::isatty(STDERR_FILENO) != 0; }

void call_at_exit(void (*handler)()) { std::ignore = std::atexit(handler); }

void call_in_forks(void (*handler)()) {
  if (::pthread_atfork(nullptr, nullptr, handler) != 0) fail("cannot register a handler for fork");
}

void skip_inherited_exit_handlers() {
#ifdef __GLIBC__
  // Handlers run newest first.
  ::on_exit(
      [](int status, void* /*unused*/) {
        static_cast<void>(std::fflush(nullptr));
        std::_Exit(status);
      },
      nullptr);
#endif
}

}  // namespace pumice
