// The files of src/kernels, which the build embeds.
#include <map>

#include "codegen/shader.h"

namespace pumice::codegen {

std::string glsl_file(std::string_view name) {
  static const std::map<std::string_view, std::string_view> files = {
#include "glsl_files.inc"
  };
  std::string text(files.at(name));
  constexpr std::string_view kInclude = "#include \"";
  for (std::size_t at = 0; (at = text.find(kInclude, at)) != std::string::npos;) {
    const std::size_t start = at + kInclude.size();
    const std::size_t end = text.find('"', start);
    text.replace(at, end + 1 - at, glsl_file(text.substr(start, end - start)));
  }
  return text;
}

}  // namespace pumice::codegen
