#include "formats/zip.h"

#include <libdeflate.h>
#include <miniz.h>

#include <algorithm>
#include <ctime>
#include <exception>
#include <map>
#include <mutex>

#include "base/disk_cache.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "formats/limits.h"

namespace pumice::formats {
namespace {

/// Collects a member from miniz, through which no exception may pass.
struct Unpacked {
  std::vector<char> data;
  Zip::Check check;
  std::size_t next_check = 1U << 20U;
  std::exception_ptr error;

  static std::size_t append(void* opaque, mz_uint64 /*offset*/, const void* piece,
                            std::size_t size) {
    Unpacked& self = *static_cast<Unpacked*>(opaque);
    try {
      const auto* first = static_cast<const char*>(piece);
      self.data.insert(self.data.end(), first, first + size);
      if (self.check && self.data.size() >= self.next_check) {
        self.next_check *= 2;
        self.check({self.data.data(), self.data.size()});
      }
      return size;
    } catch (...) {
      self.error = std::current_exception();
      return 0;
    }
  }
};

/// Gives bytes to miniz, which takes a failure for their end.
struct Feed {
  Bytes bytes;
  std::exception_ptr error;

  static std::size_t read(void* opaque, mz_uint64 offset, void* to, std::size_t size) {
    Feed& self = *static_cast<Feed*>(opaque);
    if (offset >= self.bytes.data.size()) return 0;
    size = std::min<std::size_t>(size, self.bytes.data.size() - offset);
    try {
      self.bytes.part(offset, size).copy_to(static_cast<std::byte*>(to));
      return size;
    } catch (...) {
      self.error = std::current_exception();
      return 0;
    }
  }

  void throw_if_failed() {
    if (error) std::rethrow_exception(std::exchange(error, nullptr));
  }
};

/// A member that is stored plainly. What is read in order adds to its CRC, so the usual upload
/// passes over the file only once.
class StoredMember final : public ByteSource {
 public:
  /// PyTorch writes 0 where its CRCs are turned off.
  StoredMember(Bytes bytes, std::string name, std::uint32_t crc)
      : bytes_(std::move(bytes)), name_(std::move(name)), expected_(crc), unchecked_(crc == 0) {}

  std::string path() const override {
    return bytes_.source != nullptr ? bytes_.source->path() : "";
  }

  void read(const std::byte* from, std::span<std::byte> to) const override {
    const std::size_t offset = from - bytes_.data.data();
    bytes_.part(offset, to.size()).copy_to(to.data());
    const std::scoped_lock lock(mutex_);
    if (expected_ != 0 && offset == summed_) return add(to);
    unchecked_ = true;
  }

  void verify() const override {
    const std::scoped_lock lock(mutex_);
    if (expected_ != 0) {
      bytes_.part(summed_, bytes_.data.size() - summed_)
          .for_each_piece([&](std::size_t, auto piece) {
            check_interruption();
            add(piece);
          });
      compare();
    }
    if (unchecked_) bytes_.verify();
  }

 private:
  void add(std::span<const std::byte> piece) const {
    if (piece.empty()) return;  // For a null pointer, the library would start afresh.
    crc_ = libdeflate_crc32(crc_, piece.data(), piece.size());
    summed_ += piece.size();
    if (summed_ == bytes_.data.size()) compare();
  }

  void compare() const {
    if (crc_ == expected_) return;
    bytes_.verify();
    fail("{} is damaged: the member {} has the CRC {:08x}, but was written with {:08x}", path(),
         name_, crc_, expected_);
  }

  Bytes bytes_;
  std::string name_;
  std::uint32_t expected_;
  mutable std::mutex mutex_;
  mutable std::size_t summed_ = 0;
  mutable std::uint32_t crc_ = 0;
  /// Some bytes were given out that the CRC does not cover, so the file must not have changed.
  mutable bool unchecked_;
};

}  // namespace

struct Zip::Reader {
  Feed file;
  mz_zip_archive archive{};
  std::map<std::string, mz_uint> indices;
  std::mutex mutex;

  explicit Reader(Bytes bytes) : file{std::move(bytes)} {
    archive.m_pRead = Feed::read;
    archive.m_pIO_opaque = &file;
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { mz_zip_reader_end(&archive); }

  mz_zip_archive_file_stat stat(mz_uint index) {
    mz_zip_archive_file_stat found{};
    mz_zip_reader_file_stat(&archive, index, &found);
    return found;
  }

  /// miniz's last error, unless the cause is that the file cannot be read or has changed.
  const char* error() {
    file.throw_if_failed();
    file.bytes.verify();
    return mz_zip_get_error_string(mz_zip_get_last_error(&archive));
  }
};

Zip::Zip(Bytes file) : reader_(std::make_unique<Reader>(std::move(file))) {
  const Bytes& whole = reader_->file.bytes;
  mz_zip_archive* archive = &reader_->archive;
  if (mz_zip_reader_init(archive, whole.data.size(), 0) == 0)
    fail("the archive is cut off or damaged ({})", reader_->error());
  whole.verify();
  const std::uint64_t limit = max_unpacked_bytes(whole.data.size());
  std::uint64_t room = limit;
  for (mz_uint i = 0; i < mz_zip_reader_get_num_files(archive); ++i) {
    mz_zip_archive_file_stat stat;
    if (mz_zip_reader_file_stat(archive, i, &stat) == 0 || stat.m_is_directory != 0) continue;
    const std::uint64_t unpacked = stat.m_method == 0 ? 0 : stat.m_uncomp_size;
    if (unpacked > room) {
      unsupported(
          "the archive unpacks to over {} bytes, which is the limit for its size; zip it again "
          "without compression",
          limit);
    }
    room -= unpacked;
    std::string name = stat.m_filename;
    std::ranges::replace(name, '\\', '/');  // Windows PowerShell writes these.
    if (reader_->indices.try_emplace(name, i).second) names_.push_back(std::move(name));
  }
}

Zip::~Zip() = default;

bool Zip::contains(const std::string& name) const { return reader_->indices.contains(name); }

std::string Zip::fingerprint() const {
  const std::scoped_lock lock(reader_->mutex);
  std::string listing;
  for (const auto& [name, index] : reader_->indices) {
    const mz_zip_archive_file_stat stat = reader_->stat(index);
    listing += fmt::format("{} {} {:08x}\n", name, stat.m_uncomp_size, stat.m_crc32);
  }
  return pumice::fingerprint(listing);
}

Bytes Zip::read(const std::string& name, std::uint64_t max_bytes, const Check& check) const {
  return find(name, max_bytes, check).in_memory();
}

Bytes Zip::find(const std::string& name, std::uint64_t max_bytes, const Check& check) const {
  if (!contains(name)) fail("the archive has no member {}", name);
  const std::scoped_lock lock(reader_->mutex);
  const Bytes& whole = reader_->file.bytes;
  const mz_uint index = reader_->indices.at(name);
  const mz_zip_archive_file_stat stat = reader_->stat(index);
  if (stat.m_is_encrypted != 0) unsupported("the member {} is encrypted", name);
  if (stat.m_uncomp_size > max_bytes)
    unsupported("{} has {} bytes, and the limit is {}", name, stat.m_uncomp_size, max_bytes);
  if (stat.m_method != 0 && stat.m_method != MZ_DEFLATED)
    unsupported("the member {} is compressed by another method than deflate", name);
  if (stat.m_uncomp_size == 0) return {};
  if (stat.m_comp_size == 0 || stat.m_comp_size > whole.data.size() ||
      (stat.m_method == 0 && stat.m_uncomp_size != stat.m_comp_size)) {
    fail("the member {} is damaged: its size is impossible", name);
  }
  if (stat.m_method == 0) {
    // The iterator has checked the local header and found where the data starts.
    auto* iterator = mz_zip_reader_extract_iter_new(&reader_->archive, index, 0);
    if (iterator == nullptr) fail("cannot read the member {} ({})", name, reader_->error());
    const std::uint64_t start = iterator->cur_file_ofs;
    mz_zip_reader_extract_iter_free(iterator);
    const Bytes stored = whole.part(start, stat.m_uncomp_size);
    const auto member = std::make_shared<const StoredMember>(stored, name, stat.m_crc32);
    return {member, stored.data, member.get()};
  }
  const auto unpacked = std::make_shared<Unpacked>();
  unpacked->check = check;
  unpacked->data.reserve(stat.m_uncomp_size);
  if (mz_zip_reader_extract_to_callback(&reader_->archive, index, Unpacked::append, unpacked.get(),
                                        0) == 0) {
    if (unpacked->error) std::rethrow_exception(unpacked->error);
    fail("cannot unpack the member {} ({})", name, reader_->error());
  }
  return {unpacked, std::as_bytes(std::span(unpacked->data))};
}

void write_zip(const std::filesystem::path& path, const std::vector<std::string>& names,
               const std::function<Bytes(const std::string&)>& member) {
  replace_file(path, [&](const std::filesystem::path& temporary) {
    mz_zip_archive archive{};
    const std::unique_ptr<mz_zip_archive, decltype(&mz_zip_end)> closer(&archive, mz_zip_end);
    const auto check = [&](mz_bool succeeded) {
      if (succeeded == 0) throw Error(mz_zip_get_error_string(mz_zip_get_last_error(&archive)));
    };
    check(mz_zip_writer_init_file_v2(&archive, temporary.c_str(), 0, MZ_ZIP_FLAG_WRITE_ZIP64));
    const std::time_t now = std::time(nullptr);
    for (const std::string& name : names) {
      Feed feed{member(name)};
      const mz_bool added = mz_zip_writer_add_read_buf_callback(
          &archive, name.c_str(), Feed::read, &feed, feed.bytes.data.size(), &now, nullptr, 0,
          MZ_NO_COMPRESSION, nullptr, 0, nullptr, 0);
      feed.throw_if_failed();
      check(added);
      feed.bytes.verify();
    }
    check(mz_zip_writer_finalize_archive(&archive));
    check(mz_zip_writer_end(&archive));
  });
}

}  // namespace pumice::formats
