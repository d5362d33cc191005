// Files that people take for a .pt2, and what to tell them.
#include <algorithm>

#include "base/error.h"
#include "formats/pt2.h"

namespace pumice::formats {
namespace {

constexpr std::string_view kOriginal = "Take the PyTorch module that it was made from";
constexpr std::string_view kLoadWeights = "Build the model in PyTorch, load these weights into it";

[[noreturn]] void foreign(std::string_view what, std::string_view first_step) {
  fail("{}. {} and write it with pumice.export(model, example_args, \"model.pt2\")", what,
       first_step);
}

/// It starts with the length of its JSON in 8 bytes, which may look like any other signature.
bool is_safetensors(std::string_view file) {
  return file.size() > 8 && file.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

}  // namespace

void require_zip(const Bytes& whole) {
  constexpr std::size_t kLongestSignature = 32;
  const Bytes start = whole.in_memory(kLongestSignature);
  const std::string_view file = start.text();
  if (is_safetensors(file))
    foreign("this is a safetensors file, which has weights but no graph", kLoadWeights);
  if (file.starts_with("PK")) return;
  if (file.empty()) fail("the file is empty");
  if (file.starts_with("version https://git-lfs"))
    fail("this is a Git LFS pointer, not the model; fetch it with git lfs pull");
  if (file.starts_with("\x1f\x8b")) fail("this is a gzip file; unpack it first");
  if (file.starts_with("GGUF")) foreign("this is a GGUF file, which has no graph", kOriginal);
  if (file.starts_with('\x80'))
    foreign("this is a pickle or an old checkpoint, which Pumice never loads", kLoadWeights);
  // The first field of ONNX's ModelProto is ir_version, a varint with the number 1.
  if (file.starts_with('\x08')) foreign("this looks like an ONNX model", kOriginal);
  foreign("this is not a .pt2 archive", "Load the model in PyTorch");
}

void refuse_archive(std::span<const std::string> members) {
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(members, [&](const auto& name) { return name.ends_with(ending); });
  };
  if (has("serialized_exported_program.json"))
    fail("this .pt2 has pickled weights; export it again with torch 2.9 or later");
  if (has(".pt2") || has(".pte")) fail("this ZIP archive has a model file in it; unpack it first");
  if (has("archive_format") && has(".so"))
    foreign("this is an AOTInductor package, which has machine code but no graph", kOriginal);
  if (has("constants.pkl")) foreign("this is a TorchScript file", kOriginal);
  if (has("data.pkl")) foreign("this is a torch.save checkpoint, which has no graph", kLoadWeights);
  foreign("this ZIP archive has no exported program in it", "Load the model in PyTorch");
}

}  // namespace pumice::formats
