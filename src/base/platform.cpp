#include "base/platform.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <random>
#include <system_error>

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

Bytes mapping(void* address, std::size_t size) {
  return {std::shared_ptr<void>(address, [size](void* start) { ::munmap(start, size); }),
          {static_cast<const std::byte*>(address), size},
          true};
}

}  // namespace

Bytes map_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path, error);
  if (error) fail("cannot read the file: {}", error.message());
  if (size == 0) return {};
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) fail("cannot read the file: {}", last_error().message());
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  error = last_error();
  ::close(file);
  if (address == MAP_FAILED) fail("cannot map the file: {}", error.message());
  return mapping(address, size);
}

Bytes map_zeros(std::size_t size) {
  if (size == 0) return {};
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) fail("cannot map {} bytes of zeros: {}", size, last_error().message());
  return mapping(address, size);
}

void release_pages(const Bytes& bytes) {
  if (!bytes.mapped) return;
  const auto page = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t before = reinterpret_cast<std::uintptr_t>(bytes.data.data()) % page;
  ::madvise(const_cast<std::byte*>(bytes.data.data()) - before, before + bytes.data.size(),
            MADV_DONTNEED);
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
