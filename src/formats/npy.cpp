#include "formats/npy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/dtype.h"
#include "base/math.h"

namespace pumice::formats {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
/// By DType, where NumPy has it.
constexpr std::array<std::string_view, 17> kCodes = {
    "b1", "u1", "i1", "i2", "i4", "i8", "f2", "", "f4", "f8", "u2", "u4", "", "", "", "c8", "c16"};

/// The text after `key` in the header's dictionary, between `open` and one of `close`.
std::string_view field(std::string_view header, std::string_view key, char open,
                       std::string_view close) {
  const std::size_t at = header.find(key);
  const std::size_t start = at == header.npos ? at : header.find(open, at + key.size());
  const std::size_t end = start == header.npos ? start : header.find_first_of(close, start + 1);
  if (end == header.npos) fail("the .npy header has no {}", key);
  return header.substr(start + 1, end - start - 1);
}

std::vector<int64_t> parse_sizes(std::string_view text) {
  constexpr int kMaxRank = 64;  // NumPy's
  std::vector<int64_t> sizes;
  for (std::size_t at = 0; (at = text.find_first_not_of(", L", at)) != text.npos;) {
    if (count(sizes) == kMaxRank) unsupported("the rank is over {}, which is the limit", kMaxRank);
    const auto [end, error] =
        std::from_chars(text.data() + at, text.data() + text.size(), sizes.emplace_back());
    if (error != std::errc{}) fail("the .npy header has the shape ({})", text.substr(0, 80));
    at = end - text.data();
  }
  return sizes;
}

}  // namespace

Npy parse_npy(const Bytes& file) {
  const std::string_view text = file.text();
  if (text.starts_with("PK")) fail("this is an .npz archive; save each array with numpy.save");
  if (!text.starts_with(kMagic) || text.size() < 12) fail("this is not an .npy file");
  const std::size_t start = text[6] == 1 ? 10 : 12;
  std::size_t length = 0;
  for (std::size_t i = start; i-- > 8;) length = length << 8U | static_cast<std::uint8_t>(text[i]);
  if (length > text.size() - start) fail("the file is cut off in its header");
  const std::string_view header = text.substr(start, length);

  if (field(header, "'descr'", ':', "'").find('[') != header.npos)
    unsupported("NumPy's structured types are not supported");
  const std::string_view code = field(header, "'descr'", '\'', "'");
  const auto known = std::ranges::find(kCodes, code.size() > 1 ? code.substr(1) : "?");
  if (known == kCodes.end()) unsupported("the NumPy type {} is not supported", code.substr(0, 20));
  Npy npy{.dtype = static_cast<DType>(known - kCodes.begin()),
          .sizes = parse_sizes(field(header, "'shape'", '(', ")")),
          .data = file.data.subspan(start + length),
          .fortran_order = field(header, "'fortran_order'", ':', ",}").ends_with("True"),
          .big_endian = code[0] == '>'};
  const int64_t bytes = dense_bytes(npy.dtype, npy.sizes);
  if (std::ssize(npy.data) < bytes)
    fail("the file is cut off: it has {} of {} bytes of data", npy.data.size(), bytes);
  npy.data = npy.data.first(bytes);
  return npy;
}

void Npy::copy_to(std::span<std::byte> target) const {
  if (!fortran_order && !big_endian) {
    std::ranges::copy(data, target.begin());
    return;
  }
  const auto width = static_cast<int64_t>(item_size(dtype));
  for (int64_t from = 0; from * width < std::ssize(data); ++from) {
    int64_t to = fortran_order ? 0 : from;
    for (int64_t axis = 0, rest = from; fortran_order && axis < count(sizes); ++axis) {
      to = to * sizes[axis] + rest % sizes[axis];
      rest /= sizes[axis];
    }
    const auto item = target.subspan(to * width, width);
    std::ranges::copy(data.subspan(from * width, width), item.begin());
    const std::size_t part = item_size(real_of(dtype));
    for (std::size_t first = 0; big_endian && first < item.size(); first += part)
      std::ranges::reverse(item.subspan(first, part));
  }
}

std::string npy_header(DType dtype, std::span<const int64_t> sizes) {
  const std::string_view code = kCodes.at(static_cast<std::size_t>(dtype));
  if (code.empty()) unsupported("an .npy file cannot hold {}", dtype);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 item_size(dtype) == 1 ? '|' : '<', code, fmt::join(sizes, ", "),
                                 sizes.size() == 1 ? "," : "");
  // Spaces and a newline bring the data to a multiple of 64 bytes.
  const int64_t length = round_up(std::ssize(text) + 11, 64) - 10;
  text.resize(length - 1, ' ');
  return fmt::format("{}\x01{}{}{}{}\n", kMagic, '\0', static_cast<char>(length % 256),
                     static_cast<char>(length / 256), text);
}

}  // namespace pumice::formats
