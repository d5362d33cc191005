// What each platform must do alike with files and their names.
#include "base/files.h"

#include "data.h"
#include "tensors.h"

namespace pumice::testing {
namespace {

namespace fs = std::filesystem;

class Files : public ::testing::Test {
 protected:
  Files() { fs::create_directory(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  static void write(const fs::path& path, std::string_view text) {
    write_file(path, {std::as_bytes(std::span(text))});
  }

  const std::string name_ = "модели 模型 \U0001F30B " + std::to_string(std::random_device{}());
  const fs::path folder_ = fs::temp_directory_path() / path_of(name_);
};

TEST_F(Files, HaveUnicodeNamesAlsoInErrors) {
  EXPECT_EQ(text_of(folder_.filename()), name_);
  const Array array = random_array({2, 3});
  array.save(folder_ / path_of("вход.npy"));
  EXPECT_EQ(values_of(Array::load(folder_ / path_of("вход.npy"))), values_of(array));
  expect_error([&] { Program::load(folder_ / "absent.pt2"); }, name_);
  expect_error([&] { array.save(folder_ / "absent" / "x.npy"); }, name_);
}

TEST_F(Files, OneThatIsOpenCanBeReplacedAndDeleted) {
  const fs::path path = folder_ / "file";
  write(path, "old");
  const Bytes old = open_file(path);
  write(path, "newer");
  const Bytes newer = open_file(path);
  fs::remove(path);
  EXPECT_EQ(old.in_memory().text(), "old");
  EXPECT_EQ(newer.in_memory().text(), "newer");
}

TEST_F(Files, AWriteThatFailsLeavesTheOldOneAndNothingElse) {
  write(folder_ / "file", "old");
  const auto half = [](File& file) {
    file.write(std::as_bytes(std::span("new")));
    throw Error("stopped");
  };
  expect_error([&] { replace_file(folder_ / "file", half); }, "stopped");
  EXPECT_EQ(open_file(folder_ / "file").in_memory().text(), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
}

TEST_F(Files, AFolderIsLockedByOneWriterOrManyReaders) {
  const auto give_up = [] { throw Error("it waits"); };
  std::shared_ptr<void> lock = lock_folder(folder_, FolderLock::Shared);
  lock_folder(folder_, FolderLock::Shared, give_up);
  expect_error([&] { lock_folder(folder_, FolderLock::Exclusive, give_up); }, "it waits");
  lock.reset();
  lock = lock_folder(folder_, FolderLock::Exclusive, give_up);
  expect_error([&] { lock_folder(folder_, FolderLock::Shared, give_up); }, "it waits");
}

TEST_F(Files, ALanguageModelIsSavedOverTheFolderThatItCameFrom) {
  LanguageModel::load(test_data() / "llm-format-1/int8").save(folder_);
  const LanguageModel model = LanguageModel::load(folder_);
  model.save(folder_);
  EXPECT_EQ(values_of(LanguageModel::load(folder_).logits({7})), values_of(model.logits({7})));
}

TEST(Programs, LoadFromMemoryThatIsThenFreed) {
  const fs::path path = test_data() / "releases/torch-2.11.pt2";
  const Bytes file = open_file(path).in_memory();
  std::vector contents(file.data.begin(), file.data.end());
  const Program program = Program::load(contents, {.precision = Precision::Fp16});
  std::ranges::fill(contents, std::byte{0xFF});
  const std::vector inputs{array_of(DType::Int64, {2, 3}, Sizes{0, 1, 2, 2, 1, 0}),
                           random_array({5})};
  EXPECT_EQ(values_of(program.run(inputs).back()),
            values_of(Program::load(path, {.precision = Precision::Fp16}).run(inputs).back()));
  expect_error([&] { Program::load(contents); }, "the model in memory");
  expect_error([&] { Program::load(file.data.first(file.data.size() / 2)); },
               "the model in memory");
}

}  // namespace
}  // namespace pumice::testing
