#include <fcntl.h>
#include <unistd.h>

#include <map>

#include "base/file_watch.h"
#include "base/random_text.h"
#include "base/read_queue.h"
#include "base/replace_file.h"
#include "format/scratch.h"

namespace terrace {
namespace {

constexpr int64_t kBlock = DirectFile::kBlockBytes;

class Reading : public ScratchTest {
 protected:
  const std::string content_ = random_text(40 * kBlock + 123);
  const File file_{write("file", content_)};
};

TEST_F(Reading, AReplacedFileStaysPrivate) {
  namespace fs = std::filesystem;
  fs::permissions(file_.path(), fs::perms::owner_read | fs::perms::owner_write);
  replace_file(file_.path(), "new");
  EXPECT_EQ(read_file(file_.path()), "new");
  EXPECT_EQ(fs::status(file_.path()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

class Queue : public Reading, public testing::WithParamInterface<ReadQueue::Method> {
 protected:
  /// What each range gave: its bytes, or its error.
  std::vector<std::string> read(const std::vector<std::pair<int64_t, int64_t>>& ranges) {
    const int64_t room = DiskRead::room_for(3 * kBlock);
    const ReadMemory memory(std::ssize(ranges) * room);
    for (int64_t i = 0; i < std::ssize(ranges); ++i) {
      queue_.add({&direct_, ranges[i].first, ranges[i].second, &memory.bytes()[i * room], i});
    }
    std::vector<std::string> found(ranges.size());
    for (queue_.submit(); queue_.pending() > 0;) {
      queue_.wait();
      queue_.collect([&](const DiskRead& ended, const std::string& error) {
        found[ended.tag] = error.empty() ? text_of({ended.data(), static_cast<size_t>(ended.bytes)}) : error;
      });
    }
    return found;
  }

  DirectFile direct_{file_};
  ReadQueue queue_{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(ByEachMethod, Queue, testing::Values(ReadQueue::Method::best, ReadQueue::Method::threads));

TEST_P(Queue, ReadsAnyRangesUpToTheLastByte) {
  std::vector<std::pair<int64_t, int64_t>> ranges{{0, 1}, {kBlock, kBlock}, {kBlock - 1, 2}, {file_.size() - 200, 200}};
  for (std::minstd_rand random; ranges.size() < 300;)
    ranges.emplace_back(random() % (37 * kBlock), 1 + random() % (3 * kBlock));
  const std::vector<std::string> found = read(ranges);
  for (size_t i = 0; i < ranges.size(); ++i) {
    ASSERT_EQ(found[i], content_.substr(ranges[i].first, ranges[i].second)) << "range " << i;
  }
}

TEST_P(Queue, FailsOnlyTheReadsThatAShorterFileCutsOff) {
  std::filesystem::resize_file(file_.path(), 2 * kBlock + 10);
  const auto cut = testing::HasSubstr("file became shorter");
  EXPECT_THAT(read({{kBlock, kBlock + 10}, {kBlock, kBlock + 11}, {2 * kBlock + 10, 1}, {9 * kBlock, 5}}),
              testing::ElementsAre(content_.substr(kBlock, kBlock + 10), cut, cut, cut));
}

TEST_P(Queue, NamesTheFileAndTheSystemsError) {
  const int unreadable = open(file_.path().c_str(), O_WRONLY);
  dup2(unreadable, direct_.descriptor());
  close(unreadable);
  EXPECT_EQ(read({{0, 10}})[0], "cannot read " + file_.path().string() + ": Bad file descriptor");
}

TEST_F(Reading, AskingAboutThePageCacheBringsNothingThere) {
  if (file_.bytes_held_in_ram() > 0) GTEST_SKIP() << "the file has no disk";
  fsync(file_.descriptor());
  drop_from_page_cache(file_);
  for (int64_t offset = 0; offset < file_.size(); offset += 1000) ASSERT_FALSE(is_in_page_cache(file_, offset));
}

class Watch : public Reading {
 protected:
  std::string mapped() {
    std::string text;
    watch_.guard([&] { text = text_of(file_.bytes()); });
    return text;
  }

  FileWatch watch_{std::array{&file_}};
};

TEST_F(Watch, FailsWorkWhileTheFileIsShortAndNoLonger) {
  // The second leaves every page in place, so that none faults.
  for (const int64_t size : {int64_t{0}, file_.size() - 1}) {
    std::filesystem::resize_file(file_.path(), size);
    EXPECT_FAILS(mapped(), "file became shorter");
    EXPECT_FAILS(watch_.guard([] { ADD_FAILURE() << "the work ran"; }), "file became shorter");
    write("file", content_);
    EXPECT_EQ(mapped(), content_);
  }
}

TEST_F(Watch, FailsWorkThatMetAPageWhichCouldNotBeRead) {
  std::vector<std::byte> copy(file_.size());
  const auto work = [&] {
    EXPECT_TRUE(copy_mapped(file_.bytes(), copy.data()));
    std::filesystem::resize_file(file_.path(), kBlock);
    EXPECT_FALSE(copy_mapped(file_.bytes(), copy.data()));
    write("file", content_);
  };
  EXPECT_FAILS(watch_.guard(work), "could not bring a page");
  EXPECT_EQ(mapped(), content_);
}

TEST_F(Watch, ACopyFailsOnBytesThatAreGoneFromTheLastPage) {
  std::vector<std::byte> copy(file_.size());
  std::filesystem::resize_file(file_.path(), file_.size() - 1);
  EXPECT_TRUE(copy_mapped(file_.bytes().first(copy.size() - 1), copy.data()));
  EXPECT_FALSE(copy_mapped(file_.bytes(), copy.data()));
}

TEST_F(Watch, RefusesOtherContentsForGood) {
  const auto time = std::filesystem::last_write_time(file_.path());
  std::filesystem::last_write_time(write("file", random_text(content_.size(), 2)), time + std::chrono::seconds(1));
  EXPECT_FAILS(mapped(), "file was changed");
  write("file", content_);
  EXPECT_FAILS(mapped(), "must be loaded again");
}

TEST_F(Watch, KeepsTheFileThatItOpened) {
  std::filesystem::rename(write("other", "other"), file_.path());
  EXPECT_EQ(mapped(), content_);
}

}  // namespace
}  // namespace terrace
