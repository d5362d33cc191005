#include "base/platform.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <random>
#include <system_error>
#include <thread>
#include <tuple>

#include "base/error.h"

namespace pumice {
namespace {

std::error_code last_error() { return {errno, std::generic_category()}; }

/// Has `write` make the file `path`. Where the file system can, it gets that name only once it is
/// whole, so a process that is killed leaves nothing behind.
void make_file(const std::filesystem::path& path,
               const std::function<void(const std::filesystem::path&)>& write) {
#ifdef O_TMPFILE
  constexpr mode_t kAsUmaskAllows = 0666;
  const std::filesystem::path folder = path.parent_path() / ".";
  const int file = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kAsUmaskAllows);
  const std::shared_ptr<void> closer(nullptr, [file](void*) {
    if (file >= 0) ::close(file);
  });
  const std::string nameless = fmt::format("/proc/self/fd/{}", file);
  if (::access(nameless.c_str(), W_OK) == 0) {
    write(nameless);
    if (::linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0)
      return;
  }
#endif
  write(path);
}

class OpenFile {
 public:
  OpenFile(const std::filesystem::path& path, int flags)
      : number_(::open(path.c_str(), flags | O_CLOEXEC)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (number_ >= 0) ::close(number_);
  }

  int number() const { return number_; }

 private:
  int number_;
};

std::shared_ptr<void> mapping(void* address, std::size_t size) {
  return {address, [size](void* start) { ::munmap(start, size); }};
}

class MappedFile final : public ByteSource {
 public:
  explicit MappedFile(const std::filesystem::path& path) : path_(path), file_(path, O_RDONLY) {
    if (file_.number() < 0 || ::fstat(file_.number(), &opened_) != 0)
      fail("cannot read the file: {}", last_error().message());
    const auto size = static_cast<std::size_t>(opened_.st_size);
    if (size == 0) return;
    void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file_.number(), 0);
    if (address == MAP_FAILED) fail("cannot map the file: {}", last_error().message());
    mapping_ = mapping(address, size);
    data_ = {static_cast<const std::byte*>(address), size};
  }

  std::span<const std::byte> data() const { return data_; }
  std::string path() const override { return path_; }

  void read(const std::byte* from, std::span<std::byte> to) const override {
    for (off_t offset = from - data_.data(); !to.empty();) {
      const ssize_t got = ::pread(file_.number(), to.data(), to.size(), offset);
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail("cannot read {}: {}", path_, last_error().message());
      if (got == 0) changed();
      offset += got;
      to = to.subspan(got);
    }
  }

  void verify() const override {
    struct stat now{};
    if (::fstat(file_.number(), &now) != 0 || now.st_size != opened_.st_size ||
        now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
      changed();
    }
  }

 private:
  [[noreturn]] void changed() const {
    fail("{} was overwritten after it was opened, so what it had is lost", path_);
  }

  std::string path_;
  OpenFile file_;
  struct stat opened_{};
  std::shared_ptr<void> mapping_;
  std::span<const std::byte> data_;
};

constexpr const char* kNote = "user.pumice";

}  // namespace

Bytes map_file(const std::filesystem::path& path) {
  // This refuses folders, and pipes before they are waited for.
  std::error_code error;
  std::ignore = std::filesystem::file_size(path, error);
  if (error) fail("cannot read the file: {}", error.message());
  const auto file = std::make_shared<const MappedFile>(path);
  return {file, file->data(), file.get()};
}

Bytes map_zeros(std::size_t size) {
  if (size == 0) return {};
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) fail("cannot map {} bytes of zeros: {}", size, last_error().message());
  return {mapping(address, size), {static_cast<const std::byte*>(address), size}};
}

std::int64_t free_host_bytes() {
  constexpr std::int64_t kUnit = 1024;
  std::ifstream figures("/proc/meminfo");
  std::int64_t free = 0;
  for (std::string word; figures >> word;)
    if (word == "MemAvailable:" && figures >> free) return free * kUnit;
  return static_cast<std::int64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
}

void replace_file(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path&)>& write) {
  std::filesystem::path temporary;
  std::error_code error;
  try {
    with_context([&] { return "cannot write " + path.string(); },
                 [&] {
                   // A pipe, a device or a link, such as /dev/stdout, must stay what it is.
                   if (std::filesystem::is_other(path, error)) return write(path);
                   const auto target = std::filesystem::weakly_canonical(path, error);
                   if (error) throw Error(error.message());
                   temporary = target;
                   temporary += fmt::format(".{:08x}.tmp", std::random_device{}());
                   make_file(temporary, write);
                   std::filesystem::rename(temporary, target, error);
                   if (error) throw Error(error.message());
                 });
  } catch (...) {
    std::filesystem::remove(temporary, error);
    throw;
  }
}

void write_file(const std::filesystem::path& path,
                std::initializer_list<std::span<const std::byte>> parts) {
  replace_file(path, [&](const std::filesystem::path& temporary) {
    std::ofstream file(temporary, std::ios::binary);
    for (const auto& part : parts)
      file.write(reinterpret_cast<const char*>(part.data()), std::ssize(part));
    file.close();
    if (!file) throw Error(last_error().message());
  });
}

void sync_to_disk(const std::filesystem::path& path) {
  const OpenFile file(path, O_RDONLY);
  // EINVAL is from a file system that has no such thing.
  if (file.number() < 0 || (::fsync(file.number()) != 0 && errno != EINVAL))
    fail("cannot write {}: {}", path.string(), last_error().message());
}

std::shared_ptr<void> lock_folder(const std::filesystem::path& folder, FolderLock kind,
                                  void (*poll)()) {
  const auto held = std::make_shared<const OpenFile>(folder / ".", O_RDONLY | O_DIRECTORY);
  const int operation = (kind == FolderLock::Shared ? LOCK_SH : LOCK_EX) | LOCK_NB;
  while (::flock(held->number(), operation) != 0 && errno == EWOULDBLOCK) {
    if (poll != nullptr) poll();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  // Closing would not be enough where a fork has the descriptor too.
  return {nullptr, [held](void*) { ::flock(held->number(), LOCK_UN); }};
}

void prefer_huge_pages(std::span<std::byte> memory) {
  constexpr std::size_t kHugePage = 2 << 20;
  void* start = memory.data();
  std::size_t size = memory.size();
  if (size >= 2 * kHugePage && std::align(kHugePage, kHugePage, start, size) != nullptr)
    ::madvise(start, size / kHugePage * kHugePage, MADV_HUGEPAGE);
}

void set_file_note(const std::filesystem::path& path, std::string_view note) {
  ::setxattr(path.c_str(), kNote, note.data(), note.size(), 0);
}

std::string file_note(const std::filesystem::path& path) {
  std::array<char, 256> note{};
  const ssize_t size = ::getxattr(path.c_str(), kNote, note.data(), note.size());
  return size < 0 ? std::string() : std::string(note.data(), size);
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(*-mt-unsafe): Pumice never sets one
  return value != nullptr ? value : "";
}

std::filesystem::path default_cache_directory() {
  using std::filesystem::path;
  if (auto cache = environment("XDG_CACHE_HOME"); !cache.empty()) return path(cache) / "pumice";
  if (auto home = environment("HOME"); !home.empty()) return path(home) / ".cache" / "pumice";
  return {};
}

}  // namespace pumice
