// Files that another program writes to while they are being loaded.
#include <fstream>

#include "formats/zip.h"
#include "tensors.h"

namespace pumice::testing {
namespace {

namespace fs = std::filesystem;

class ChangingFiles : public ::testing::Test {
 protected:
  ChangingFiles() {
    formats::write_zip(path_, {"weight"}, [&](const std::string&) { return Bytes::of(text_); });
    fs::last_write_time(path_, fs::last_write_time(path_) - std::chrono::seconds(1));
  }
  void TearDown() override { fs::remove(path_); }

  void overwrite() const {
    std::fstream(path_, std::ios::in | std::ios::out | std::ios::binary).seekp(500'000) << 'b';
  }

  const fs::path path_ = ::testing::TempDir() + std::to_string(std::random_device{}()) + ".zip";
  const std::string text_ = std::string(1 << 20, 'a');
};

TEST_F(ChangingFiles, OneThatGetsShorterIsAnError) {
  const Bytes file = open_file(path_);
  const formats::Zip zip(file);
  const Bytes member = zip.open("weight");
  fs::resize_file(path_, 0);
  expect_error([&] { file.in_memory(); }, "overwritten");
  expect_error([&] { member.for_each_piece([](std::size_t, auto) {}); }, "overwritten");
  expect_error([&] { zip.read("weight"); }, "overwritten");
}

TEST_F(ChangingFiles, OneThatIsOverwrittenIsAnError) {
  const Bytes file = open_file(path_);
  const formats::Zip zip(file);
  const Bytes read_twice = zip.open("weight");
  EXPECT_EQ(read_twice.in_memory().text(), text_);
  overwrite();
  expect_error([&] { file.in_memory(); }, "overwritten");
  expect_error([&] { read_twice.in_memory(); }, "overwritten");
  expect_error([&] { zip.open("weight").part(8, 8).in_memory(); }, "overwritten");
}

TEST_F(ChangingFiles, OneThatIsTouchedOrReplacedStillReads) {
  const formats::Zip zip(open_file(path_));
  fs::last_write_time(path_, fs::file_time_type::clock::now());
  write_file(path_, {});
  EXPECT_EQ(zip.read("weight").text(), text_);
}

}  // namespace
}  // namespace pumice::testing
