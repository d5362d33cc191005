// Files, the environment and whatever else the library asks of the operating system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace pumice {

/// A whole file, which stays open. It verifies until the file is written to.
Bytes map_file(const std::filesystem::path& path);

/// Zeros that take no memory, however many they are.
Bytes map_zeros(std::size_t size);

/// Advises the system to back large, fresh memory with huge pages. Faults on small ones can take
/// longer than a copy from the GPU into it.
void prefer_huge_pages(std::span<std::byte> memory);

/// Has `write` make a file under another name and then renames it, so that nobody sees a part of
/// it.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path&)>& write);
void write_file(const std::filesystem::path& path,
                std::initializer_list<std::span<const std::byte>> parts);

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

/// The bytes of memory that the host could give now, without swapping.
std::int64_t free_host_bytes();

/// An environment variable, or "" if it is not set.
std::string environment(const char* name);

/// The platform's cache folder for Pumice; empty if it has none.
std::filesystem::path default_cache_directory();

}  // namespace pumice
