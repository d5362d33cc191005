#include "formats/limits.h"

#include "base/error.h"

namespace pumice::formats {
namespace {

/// A subgraph takes 7 levels, and a node about 60 values.
constexpr int kMaxJsonDepth = 256;
constexpr int kMaxJsonValues = 10'000'000;

/// The position of the quote that closes the one at `open`, or the end of the text.
std::size_t end_of_string(std::string_view text, std::size_t open) {
  for (std::size_t at = open; (at = text.find('"', at + 1)) != text.npos;) {
    const std::size_t backslashes = at - 1 - text.find_last_not_of('\\', at - 1);
    if (backslashes % 2 == 0) return at;
  }
  return text.size();
}

}  // namespace

void check_nodes(std::int64_t nodes) {
  if (nodes > kMaxNodes) unsupported("the model has over {} nodes, which is the limit", kMaxNodes);
}

void check_json(std::string_view text) {
  std::int64_t depth = 0;
  std::int64_t values = 0;
  std::int64_t nodes = 0;
  std::string_view last_string;
  for (std::size_t at = 0; at < text.size(); ++at) {
    switch (text[at]) {
      case '"': {
        const std::size_t end = end_of_string(text, at);
        last_string = text.substr(at + 1, end - at - 1);
        at = end;
        break;
      }
      case ':':
        if (last_string == "target") check_nodes(++nodes);
        break;
      case '{':
      case '[':
        if (++depth > kMaxJsonDepth)
          unsupported("the JSON nests over {} deep, which is the limit", kMaxJsonDepth);
        [[fallthrough]];
      case ',':
        if (++values > kMaxJsonValues)
          unsupported("the JSON has over {} values, which is the limit", kMaxJsonValues);
        break;
      case '}':
      case ']':
        --depth;
        break;
      default:
        break;
    }
  }
}

}  // namespace pumice::formats
