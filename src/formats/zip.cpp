#include "formats/zip.h"

#include <libdeflate.h>
#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "base/disk_cache.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "formats/limits.h"
#include "formats/zip_io.h"

namespace pumice::formats {
namespace {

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

/// minizip does not look at the last record of a ZIP64 archive.
bool has_its_end(const Bytes& file) {
  constexpr std::size_t kRecordBytes = 22;
  const std::size_t size = std::min(file.data.size(), kRecordBytes + UINT16_MAX);
  const Bytes tail = file.part(file.data.size() - size, size).in_memory();
  const std::size_t record = tail.text().rfind("PK\5\6");
  return record != std::string_view::npos && record + kRecordBytes <= size;
}

}  // namespace

struct Zip::Reader {
  struct Member {
    unz64_file_pos position{};
    unz_file_info64 info{};
  };

  ZipIo io;
  std::unique_ptr<void, int (*)(unzFile)> archive{nullptr, unzClose};
  std::map<std::string, Member> members = {};
  std::mutex mutex = {};

  /// Throws `complaint`, unless the cause is that the file cannot be read or has changed.
  void require(bool holds, std::string_view complaint) {
    if (holds) return;
    io.throw_if_failed();
    io.input().verify();
    fail("{}", complaint);
  }

  /// Checks the member's own header against the directory.
  bool open(const Member& member) const {
    return unzGoToFilePos64(archive.get(), &member.position) == UNZ_OK &&
           unzOpenCurrentFile(archive.get()) == UNZ_OK;
  }

  Bytes unpack(const std::string& name, const Member& member, const Check& check) {
    const std::string complaint =
        fmt::format("cannot unpack the member {}, which is damaged", name);
    const std::uint64_t size = member.info.uncompressed_size;
    const std::shared_ptr<std::byte> memory = allocate_on_host(size);
    const Bytes unpacked{memory, {memory.get(), size}};
    require(open(member), complaint);
    constexpr std::uint64_t kPieceBytes = 1 << 20;
    for (std::uint64_t done = 0, next_check = kPieceBytes; done < size;) {
      const auto wanted = static_cast<unsigned>(std::min(size - done, kPieceBytes));
      const int got = unzReadCurrentFile(archive.get(), memory.get() + done, wanted);
      require(got > 0, complaint);
      done += got;
      if (!check || done < next_check) continue;
      next_check *= 2;
      check(unpacked.part(0, done).text());
    }
    require(libdeflate_crc32(0, memory.get(), size) == member.info.crc, complaint);
    return unpacked;
  }
};

Zip::Zip(Bytes file) : reader_(std::make_unique<Reader>(ZipIo(std::move(file)))) {
  constexpr std::string_view kDamaged = "the archive is cut off or damaged";
  reader_->require(has_its_end(reader_->io.input()), kDamaged);
  zlib_filefunc64_def functions = reader_->io.functions();
  reader_->archive.reset(unzOpen2_64("", &functions));
  unzFile archive = reader_->archive.get();
  unz_global_info64 whole{};
  reader_->require(unzGetGlobalInfo64(archive, &whole) == UNZ_OK, kDamaged);
  const std::uint64_t limit = max_unpacked_bytes(reader_->io.input().data.size());
  std::uint64_t room = limit;
  std::vector<char> text(UINT16_MAX + 1);
  for (std::uint64_t i = 0; i < whole.number_entry; ++i) {
    Reader::Member member;
    reader_->require((i == 0 ? unzGoToFirstFile : unzGoToNextFile)(archive) == UNZ_OK &&
                         unzGetFilePos64(archive, &member.position) == UNZ_OK &&
                         unzGetCurrentFileInfo64(archive, &member.info, text.data(), UINT16_MAX + 1,
                                                 nullptr, 0, nullptr, 0) == UNZ_OK,
                     kDamaged);
    std::string name = text.data();
    std::ranges::replace(name, '\\', '/');  // Windows PowerShell writes these.
    if (name.ends_with('/')) continue;
    const std::uint64_t unpacked =
        member.info.compression_method == 0 ? 0 : member.info.uncompressed_size;
    if (unpacked > room) {
      unsupported(
          "the archive unpacks to over {} bytes, which is the limit for its size; zip it again "
          "without compression",
          limit);
    }
    room -= unpacked;
    if (reader_->members.try_emplace(name, member).second) names_.push_back(std::move(name));
  }
  reader_->io.input().verify();
}

Zip::~Zip() = default;

bool Zip::contains(const std::string& name) const { return reader_->members.contains(name); }

std::string Zip::fingerprint() const {
  std::string listing;
  for (const auto& [name, member] : reader_->members)
    listing += fmt::format("{} {} {:08x}\n", name, member.info.uncompressed_size, member.info.crc);
  return pumice::fingerprint(listing);
}

Bytes Zip::read(const std::string& name, std::uint64_t max_bytes, const Check& check) const {
  return find(name, max_bytes, check).in_memory();
}

Bytes Zip::find(const std::string& name, std::uint64_t max_bytes, const Check& check) const {
  if (!contains(name)) fail("the archive has no member {}", name);
  const std::scoped_lock lock(reader_->mutex);
  const Bytes& whole = reader_->io.input();
  const Reader::Member& member = reader_->members.at(name);
  const std::uint64_t size = member.info.uncompressed_size;
  const std::uint64_t packed = member.info.compressed_size;
  const bool is_stored = member.info.compression_method == 0;
  if ((member.info.flag & 1U) != 0) unsupported("the member {} is encrypted", name);
  if (size > max_bytes) unsupported("{} has {} bytes, and the limit is {}", name, size, max_bytes);
  if (!is_stored && member.info.compression_method != Z_DEFLATED)
    unsupported("the member {} is compressed by another method than deflate", name);
  if (size == 0) return {};
  if (packed == 0 || packed > whole.data.size() || (is_stored && size != packed))
    fail("the member {} is damaged: its size is impossible", name);
  if (!is_stored) return reader_->unpack(name, member, check);
  const bool opened = reader_->open(member);
  const std::uint64_t start = unzGetCurrentFileZStreamPos64(reader_->archive.get());
  reader_->require(opened && start <= whole.data.size() - size,
                   fmt::format("cannot read the member {}, whose header is damaged", name));
  const Bytes stored = whole.part(start, size);
  const auto source = std::make_shared<const StoredMember>(stored, name, member.info.crc);
  return {source, stored.data, source.get()};
}

void write_zip(const std::filesystem::path& path, const std::vector<std::string>& names,
               const std::function<Bytes(const std::string&)>& member) {
  replace_file(path, [&](File& file) {
    ZipIo io(file);
    zlib_filefunc64_def functions = io.functions();
    std::unique_ptr<void, int (*)(zipFile)> archive(
        zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions),
        [](zipFile unfinished) { return zipClose(unfinished, nullptr); });
    const auto check = [&](int result) {
      io.throw_if_failed();
      if (result != ZIP_OK) fail("the archive cannot be made (error {} of minizip)", result);
    };
    constexpr zip_fileinfo kNoDate{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
    constexpr uLong kNamesAreUtf8 = 1U << 11U;
    constexpr std::size_t kMostAtOnce = 1 << 30;
    for (const std::string& name : names) {
      const Bytes bytes = member(name);
      check(zipOpenNewFileInZip4_64(archive.get(), name.c_str(), &kNoDate, nullptr, 0, nullptr, 0,
                                    nullptr, /*method=*/0, /*level=*/0, /*raw=*/0, 0, 0, 0, nullptr,
                                    0, 0, kNamesAreUtf8, bytes.data.size() >= UINT32_MAX ? 1 : 0));
      bytes.for_each_piece([&](std::size_t /*offset*/, std::span<const std::byte> piece) {
        for (std::size_t size = 0; !piece.empty(); piece = piece.subspan(size)) {
          size = std::min(piece.size(), kMostAtOnce);
          check(zipWriteInFileInZip(archive.get(), piece.data(), static_cast<unsigned>(size)));
        }
      });
      check(zipCloseFileInZip(archive.get()));
      bytes.verify();
    }
    check(zipClose(archive.release(), nullptr));
  });
}

}  // namespace pumice::formats
