// Everything that depends on the operating system.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace pumice {

/// Read-only bytes together with whatever keeps them alive.
struct Bytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> data;
  bool mapped = false;  ///< their pages can be released

  Bytes part(std::size_t offset, std::size_t size) const {
    return {owner, data.subspan(offset, size), mapped};
  }

  std::string_view text() const {
    return {reinterpret_cast<const char*>(data.data()), data.size()};
  }
};

/// Maps a whole file into memory.
Bytes map_file(const std::filesystem::path& path);

/// Zeros that take no memory, however many they are.
Bytes map_zeros(std::size_t size);

/// Takes the pages of a mapped file out of the process's memory. Reading them brings them back.
void release_pages(const Bytes& bytes);

/// Has `write` make a file under another name and then renames it, so that nobody sees a part of
/// it.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path&)>& write);
void write_file(const std::filesystem::path& path,
                std::initializer_list<std::span<const std::byte>> parts);

/// An environment variable, or "" if it is not set.
std::string environment(const char* name);

/// The platform's cache folder for Pumice; empty if it has none.
std::filesystem::path default_cache_directory();

}  // namespace pumice
