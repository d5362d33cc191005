#include "base/files.h"

#include <random>
#include <system_error>
#include <tuple>

#include "base/error.h"

namespace pumice {
namespace {

namespace fs = std::filesystem;

/// It is read, and not mapped. A mapping shows what is written to its file later, kills the process
/// if the file gets shorter, and on Windows keeps the file from being replaced.
class OpenedFile final : public ByteSource {
 public:
  explicit OpenedFile(const fs::path& path)
      : path_(text_of(path)),
        file_(path, File::Use::Read),
        opened_(file_.stamp()),
        addresses_(reserve_addresses(opened_.bytes)) {}

  std::span<const std::byte> data() const { return addresses_.data; }
  std::string path() const override { return path_; }

  void read(const std::byte* from, std::span<std::byte> to) const override {
    for (std::uint64_t offset = from - data().data(); !to.empty();) {
      const std::size_t got = with_context([&] { return "cannot read " + path_; },
                                           [&] { return file_.read(offset, to); });
      if (got == 0) changed();
      offset += got;
      to = to.subspan(got);
    }
  }

  void verify() const override {
    if (with_context([&] { return path_; }, [&] { return file_.stamp(); }) != opened_) changed();
  }

 private:
  [[noreturn]] void changed() const {
    fail("{} was overwritten after it was opened, so what it had is lost", path_);
  }

  std::string path_;
  File file_;
  File::Stamp opened_;
  Bytes addresses_;
};

}  // namespace

Bytes open_file(const fs::path& path) {
  return with_context([] { return "cannot read the file"; },
                      [&]() -> Bytes {
                        // This refuses folders, and pipes before they are waited for.
                        std::error_code error;
                        if (fs::is_directory(path, error)) fail("Is a directory");
                        std::ignore = fs::file_size(path, error);
                        if (error) throw Error(error.message());
                        const auto file = std::make_shared<const OpenedFile>(path);
                        return {file, file->data(), file.get()};
                      });
}

void replace_file(const fs::path& path, const std::function<void(File&)>& write) {
  const auto replace = [&] {
    std::error_code error;
    // A pipe, a device or a link, such as /dev/stdout, must stay what it is.
    if (fs::is_other(path, error)) {
      File file(path, File::Use::Write);
      return write(file);
    }
    const fs::path target = fs::weakly_canonical(path, error);
    if (error) throw Error(error.message());
    File draft(fs::path(target) += fmt::format(".{:08x}.tmp", std::random_device{}()),
               File::Use::Draft);
    write(draft);
    draft.keep_as(target);
  };
  with_context([&] { return "cannot write " + text_of(path); }, replace);
}

void write_file(const fs::path& path, std::initializer_list<std::span<const std::byte>> parts) {
  replace_file(path, [&](File& file) {
    for (const auto& part : parts) file.write(part);
  });
}

}  // namespace pumice
