#include "formats/zip.h"

#include <miniz.h>

#include <algorithm>
#include <exception>
#include <unordered_map>

#include "base/error.h"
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

}  // namespace

struct Zip::Reader {
  mz_zip_archive archive{};
  std::unordered_map<std::string, mz_uint> indices;

  Reader() = default;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { mz_zip_reader_end(&archive); }

  const char* error() { return mz_zip_get_error_string(mz_zip_get_last_error(&archive)); }
};

Zip::Zip(Bytes file) : file_(std::move(file)), reader_(std::make_unique<Reader>()) {
  mz_zip_archive* archive = &reader_->archive;
  if (mz_zip_reader_init_mem(archive, file_.data.data(), file_.data.size(), 0) == 0) {
    fail("the archive is cut off or damaged ({})", reader_->error());
  }
  const std::uint64_t limit = max_unpacked_bytes(file_.data.size());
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

Bytes Zip::read(const std::string& name, std::uint64_t max_bytes, const Check& check) const {
  if (!contains(name)) fail("the archive has no member {}", name);
  const mz_uint index = reader_->indices.at(name);
  mz_zip_archive_file_stat stat;
  mz_zip_reader_file_stat(&reader_->archive, index, &stat);
  if (stat.m_is_encrypted != 0) unsupported("the member {} is encrypted", name);
  if (stat.m_uncomp_size > max_bytes) {
    unsupported("{} has {} bytes, and the limit is {}", name, stat.m_uncomp_size, max_bytes);
  }
  if (stat.m_method != 0 && stat.m_method != MZ_DEFLATED) {
    unsupported("the member {} is compressed by another method than deflate", name);
  }
  if (stat.m_uncomp_size == 0) return {};
  if (stat.m_comp_size == 0 || stat.m_comp_size > file_.data.size() ||
      (stat.m_method == 0 && stat.m_uncomp_size != stat.m_comp_size)) {
    fail("the member {} is damaged: its size is impossible", name);
  }
  if (stat.m_method == 0) {
    // The iterator has checked the local header and found where the data starts.
    auto* iterator = mz_zip_reader_extract_iter_new(&reader_->archive, index, 0);
    if (iterator == nullptr) fail("cannot read the member {} ({})", name, reader_->error());
    const std::uint64_t start = iterator->cur_file_ofs;
    mz_zip_reader_extract_iter_free(iterator);
    return file_.part(start, stat.m_uncomp_size);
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
    for (const std::string& name : names) {
      const Bytes bytes = member(name);
      check(mz_zip_writer_add_mem(&archive, name.c_str(), bytes.data.data(), bytes.data.size(),
                                  MZ_NO_COMPRESSION));
      release_pages(bytes);
    }
    check(mz_zip_writer_finalize_archive(&archive));
    check(mz_zip_writer_end(&archive));
  });
}

}  // namespace pumice::formats
