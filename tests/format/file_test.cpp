#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "scratch.h"

namespace terrace {
namespace {

using FileTest = ScratchTest;

TEST_F(FileTest, MapsAndReadsTheSameBytes) {
  const File file(write("digits", "0123456789"));
  std::array<std::byte, 4> part{};
  file.read(6, part);
  EXPECT_EQ(text_of(part), "6789");
  EXPECT_EQ(text_of(file.bytes()), "0123456789");
  EXPECT_EQ(File(write("empty", "")).size(), 0);
}

TEST_F(FileTest, KnowsWhenItLivesInRam) {
  const int descriptor = memfd_create("model", 0);
  ASSERT_EQ(ftruncate(descriptor, 5000), 0);
  const File file("/proc/self/fd/" + std::to_string(descriptor));
  EXPECT_EQ(file.bytes_held_in_ram(), 0) << "it is all a hole";
  ASSERT_EQ(posix_fallocate(descriptor, 0, 5000), 0);
  EXPECT_EQ(file.bytes_held_in_ram(), 5000);
  close(descriptor);
}

TEST_F(FileTest, RefusesReadsOutsideTheFile) {
  const File file(write("digits", "0123456789"));
  std::array<std::byte, 4> part{};
  for (const int64_t offset : {int64_t{-1}, int64_t{7}, INT64_MAX})
    EXPECT_FAILS(file.read(offset, part), "which has 10");
  std::filesystem::resize_file(file.path(), 8);
  EXPECT_FAILS(file.read(6, part), "became shorter");
}

TEST_F(FileTest, NamesWhyItCannotOpen) {
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  EXPECT_FAILS(File{folder_ / "absent"}, "absent: No such file");
  EXPECT_FAILS(File{folder_ / "pipe"}, "not a regular file");
  EXPECT_FAILS(File{folder_}, "not a regular file");
  EXPECT_FAILS(read_file(folder_), "Is a directory");
}

TEST_F(FileTest, ReadsAWholeFileUpToItsLimit) {
  const std::string content(100'000, 'x');
  EXPECT_EQ(read_file(write("long", content), 100'000), content);
  EXPECT_FAILS(read_file(folder_ / "long", 99'999), "limit of 99999 bytes");
}

TEST_F(FileTest, ReadsAPipe) {
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  const std::jthread writer([&] { write("pipe", "1 2 3"); });
  EXPECT_EQ(read_file(folder_ / "pipe"), "1 2 3");
}

TEST_F(FileTest, ReadsTextSavedOnWindows) {
  EXPECT_EQ(read_text(write("text", "\xef\xbb\xbfone\r\n\r\ntwo\rthree\r")), "one\n\ntwo\rthree\r");
}

}  // namespace
}  // namespace terrace
