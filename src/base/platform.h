// All that the library asks of the operating system. platform_posix.cpp and platform_windows.cpp
// each have it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace pumice {

/// Text is UTF-8. On Windows, a path's own conversions may use another code page.
std::string text_of(const std::filesystem::path& path);
std::filesystem::path path_of(std::string_view text);

/// An open file, which others may still write to, rename, replace or delete. Its errors have only
/// the system's reason.
class File {
 public:
  enum class Use : std::uint8_t {
    Read,
    Write,  ///< what is there already, such as a pipe
    Draft,  ///< a new one, which is gone with this object or the process, unless it is kept
  };
  /// It differs once the file has been written to.
  struct Stamp {
    std::uint64_t bytes = 0;
    std::int64_t written = 0;

    bool operator==(const Stamp&) const = default;
  };

  File(const std::filesystem::path& path, Use use);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  Stamp stamp() const;
  /// Returns how many bytes it has read, which is 0 at the end. Threads may call it at once.
  std::size_t read(std::uint64_t offset, std::span<std::byte> to) const;
  void write(std::span<const std::byte> bytes);
  /// Where the next write goes.
  void seek(std::uint64_t offset);
  /// Closes a draft, and gives it the name `path` in place of any file that has it.
  void keep_as(const std::filesystem::path& path);

 private:
  std::intptr_t handle_;
  std::filesystem::path draft_;
};

/// As std::filesystem::rename, but the file that it replaces may be open.
void rename_file(const std::filesystem::path& from, const std::filesystem::path& to);

/// Waits until a file's contents, or a folder's names, would outlast a loss of power.
void sync_to_disk(const std::filesystem::path& path);

enum class FolderLock : std::uint8_t { Shared, Exclusive };
/// Waits for an advisory lock, which lasts as long as the result, and calls `poll` meanwhile. A
/// folder that is absent or cannot be locked is not waited for.
std::shared_ptr<void> lock_folder(const std::filesystem::path& folder, FolderLock kind,
                                  void (*poll)() = nullptr);

/// A short text that goes with a file, outside its contents, where the file system keeps such.
void set_file_note(const std::filesystem::path& path, std::string_view note);
/// Empty if there is none.
std::string file_note(const std::filesystem::path& path);

/// Zeros that take no memory, however many they are.
Bytes map_zeros(std::size_t size);
/// Addresses with nothing behind them, for the Bytes of a ByteSource.
Bytes reserve_addresses(std::size_t size);

/// Advises the system to back large, fresh memory with huge pages. Faults on small ones can take
/// longer than a copy from the GPU into it.
void prefer_huge_pages(std::span<std::byte> memory);

/// The bytes of memory that the host could give now, without swapping.
std::int64_t free_host_bytes();

/// An environment variable, or "" if it is not set.
std::string environment(const char* name);

/// The platform's cache folder for Pumice; empty if it has none.
std::filesystem::path default_cache_directory();

/// Whether standard error is a terminal.
bool errors_go_to_terminal();

/// Has exit() call `handler` while the process still has its threads, or else not at all.
void call_at_exit(void (*handler)());
/// Has each child of fork() call `handler`.
void call_in_forks(void (*handler)());
/// For such a child, whose exit() then runs none of the handlers that it has inherited.
void skip_inherited_exit_handlers();

}  // namespace pumice
