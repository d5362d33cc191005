#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace pumice {

/// Memory that is not set. Throws Error if there is none.
std::shared_ptr<std::byte> allocate_on_host(std::size_t bytes);

/// An open file, or a member of an archive in one. Its errors name the file.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  virtual std::string path() const { return ""; }
  /// Empty, or a text that tells what lies from the address `from` on, without reading it.
  /// Threads may then read at once and in any order.
  virtual std::string identity(const std::byte* /*from*/) const { return ""; }
  /// Fills `to` with what the file has for the address `from`.
  virtual void read(const std::byte* from, std::span<std::byte> to) const = 0;
  /// Throws unless all that has been read is as it was written.
  virtual void verify() const = 0;
};

/// Read-only bytes together with whatever keeps them alive.
///
/// With a `source`, take their contents from the methods: `data` has only their addresses.
struct Bytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> data;
  const ByteSource* source = nullptr;  ///< null if they are in memory

  static Bytes of(std::string text);
  /// Parts of files, end to end. The result has no contents but through its source.
  static Bytes joined(std::vector<Bytes> parts, std::string identity);

  Bytes part(std::size_t offset, std::size_t size) const {
    return {owner, data.subspan(offset, size), source};
  }

  /// As that of their source, if they have one.
  std::string identity() const;

  /// Of bytes that are in memory.
  std::string_view text() const {
    return {reinterpret_cast<const char*>(data.data()), data.size()};
  }

  /// These, or a verified copy of them. Only the first `most` are taken.
  Bytes in_memory(std::size_t most = std::dynamic_extent) const;

  // What the next two give can be trusted once verify() has passed.
  void copy_to(std::byte* to) const;
  /// In order, and in pieces that stay in the CPU's cache.
  void for_each_piece(
      const std::function<void(std::size_t offset, std::span<const std::byte>)>& use) const;
  void verify() const;
};

}  // namespace pumice
