// A name such as 7.npy does not tell whose a file is, so each output carries a note.
#include "outputs.h"

#include <charconv>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/platform.h"

namespace pumice::cli {
namespace {

namespace fs = std::filesystem;

/// It no longer fits once the file is renamed or written to.
std::string note_for(const fs::path& path, bool last) {
  std::error_code error;
  return fmt::format("{} {} {} {}", text_of(path.filename()), fs::file_size(path, error),
                     fs::last_write_time(path, error).time_since_epoch().count(),
                     last ? "last" : "more");
}

bool has_note(const fs::path& path, bool last) { return file_note(path) == note_for(path, last); }

bool is_output(const fs::path& path) { return has_note(path, true) || has_note(path, false); }

std::set<std::size_t> positions_in(const fs::path& folder) {
  std::set<std::size_t> positions;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const std::string name = text_of(path.filename());
    std::size_t position = 0;
    std::from_chars(name.data(), name.data() + name.size(), position);
    if (path.filename() == output_path({}, position)) positions.insert(position);
  }
  return positions;
}

/// The files that must go before `count` outputs are written. The first is replaced in one step.
std::vector<fs::path> stale_files(const fs::path& folder, std::size_t count) {
  const std::set<std::size_t> positions = positions_in(folder);
  std::vector<fs::path> stale;
  for (const std::size_t position : positions) {
    const fs::path path = output_path(folder, position);
    if (position < count ? position > 0 : is_output(path)) stale.push_back(path);
    if (position < count || !file_note(path).empty() || !positions.contains(position - 1)) continue;
    // Copies have no notes, nor has a file whose run was killed just after it wrote it.
    const fs::path before = output_path(folder, position - 1);
    if (has_note(before, false) || (position == count && file_note(before).empty())) {
      fail(
          "{} would pass for an output of this run, and may not be Pumice's to delete; remove it, "
          "or choose another folder",
          text_of(path));
    }
  }
  return stale;
}

}  // namespace

fs::path output_path(const fs::path& folder, std::size_t position) {
  return folder / fmt::format("{}.npy", position);
}

void save_outputs(const std::vector<Array>& outputs, const fs::path& folder) {
  for (std::size_t i = 0; i < outputs.size(); ++i)
    if (outputs[i].dtype() == DType::BFloat16)
      unsupported("output {} is bfloat16, which an .npy file cannot hold", i);
  fs::create_directories(folder);
  const auto lock = lock_folder(folder, FolderLock::Exclusive);
  const std::vector<fs::path> stale = stale_files(folder, outputs.size());
  for (const fs::path& path : std::views::reverse(stale)) fs::remove(path);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const fs::path path = output_path(folder, i);
    outputs[i].save(path);
    set_file_note(path, note_for(path, i + 1 == outputs.size()));
  }
}

}  // namespace pumice::cli
