#include <filesystem>

#include "base/platform.h"
#include "tensors.h"

namespace pumice::testing {
namespace {

namespace fs = std::filesystem;

TEST(CacheDirectory, GetsTheShadersOrIsTurnedOff) {
  const fs::path folder = fs::path(::testing::TempDir()) / std::to_string(std::random_device{}());
  const auto compile_new = [&](int number) {
    const Tensor x = Tensor::empty(DType::Int32, {1});
    Kernel("void main() { x_store(0, " + std::to_string(number) + "); }",
           {{"x", Kernel::Use::Write}})
        .run({x}, {.threads = {1}});
    EXPECT_EQ(values_of<int>(x)[0], number);
    return std::ranges::count(fs::recursive_directory_iterator(folder), ".spv",
                              [](const auto& entry) { return entry.path().extension(); });
  };
  set_cache_directory(folder);
  EXPECT_EQ(compile_new(101), 1);
  set_cache_directory({});
  EXPECT_EQ(compile_new(102), 1);

  const std::string usual = environment("PUMICE_CACHE_DIR");
  set_cache_directory(usual.empty() ? default_cache_directory() : fs::path(usual));
  fs::remove_all(folder);
}

}  // namespace
}  // namespace pumice::testing
