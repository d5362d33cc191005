#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"

namespace pumice::formats {

/// A ZIP archive. Its directory is read once, so members are those that it had then, or an error.
/// Threads may share it.
class Zip {
 public:
  using Check = std::function<void(std::string_view start)>;

  explicit Zip(Bytes file);
  Zip(const Zip&) = delete;
  Zip& operator=(const Zip&) = delete;
  ~Zip();

  /// Of the files, without the folders.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const;
  /// Of the members' names, sizes and CRCs. Zipping them again does not change it.
  std::string fingerprint() const;

  /// A member that is stored plainly stays in the file, and its CRC is computed as it is read.
  Bytes open(const std::string& name) const { return find(name, UINT64_MAX, {}); }
  /// A member in memory, checked against its CRC. One of more than `max_bytes` is refused before it
  /// is unpacked. While it is unpacked, `check` sees what is there each time that has doubled, and
  /// may throw.
  Bytes read(const std::string& name, std::uint64_t max_bytes = UINT64_MAX,
             const Check& check = {}) const;

 private:
  Bytes find(const std::string& name, std::uint64_t max_bytes, const Check& check) const;

  struct Reader;
  std::unique_ptr<Reader> reader_;
  std::vector<std::string> names_;
};

/// Writes an archive without compression, asking for one member at a time.
void write_zip(const std::filesystem::path& path, const std::vector<std::string>& names,
               const std::function<Bytes(const std::string&)>& member);

}  // namespace pumice::formats
