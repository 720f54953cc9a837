#include "model/ngram_reader.h"

#include <set>

#include "base/random_text.h"
#include "format/scratch.h"

namespace terrace::model {
namespace {

/// A table in two files.
class TableReading : public ScratchTest, public testing::WithParamInterface<ReadQueue::Method> {
 protected:
  static constexpr int64_t kRows = 4000, kRowBytes = 90, kFirstRows = 1500, kOffset = 192;

  std::vector<int64_t> some_rows(int count) {
    std::vector<int64_t> rows{0, kFirstRows - 1, kFirstRows, kRows - 1};
    while (std::ssize(rows) < count) rows.push_back(static_cast<int64_t>(random_() % kRows));
    return rows;
  }

  void read(const std::vector<int64_t>& rows) {
    std::vector<std::byte> found(rows.size() * kRowBytes);
    reader_.read(rows, found.data());
    std::string expected;
    for (const int64_t row : rows) expected += content_.substr(row * kRowBytes, kRowBytes);
    EXPECT_TRUE(text_of(found) == expected);
  }

  std::minstd_rand random_;
  const std::string content_ = random_text(kRows * kRowBytes);
  const std::string later_ = std::string(kOffset, ' ') + content_.substr(kFirstRows * kRowBytes);
  const File first_{write("first", content_.substr(0, kFirstRows*kRowBytes))}, second_{write("second", later_)};
  const NgramTable table_{
      {{1, 2}, {kRows}, {0}}, TensorType::IQ4_NL, 160, {{&first_, 0, 0}, {&second_, kOffset, kFirstRows}}};
  NgramReader reader_{table_, 1000, GetParam()};
};

INSTANTIATE_TEST_SUITE_P(ByEachMethod, TableReading,
                         testing::Values(ReadQueue::Method::best, ReadQueue::Method::threads));

TEST_P(TableReading, ReadsNoRowTwiceAndNoneThatWasExpected) {
  const std::vector<int64_t> rows = some_rows(1000), later = some_rows(1000);
  std::set distinct(rows.begin(), rows.end());
  read(rows);
  read(rows);
  EXPECT_EQ(reader_.count_reads(), std::ssize(distinct));

  reader_.expect(later);
  distinct.insert(later.begin(), later.end());
  EXPECT_EQ(reader_.count_reads(), std::ssize(distinct));
  read(later);
  EXPECT_EQ(reader_.count_reads(), std::ssize(distinct));

  // A few need no thread.
  const std::vector<int64_t> few = some_rows(40);
  reader_.expect(few);
  reader_.expect(few);
  distinct.insert(few.begin(), few.end());
  EXPECT_EQ(reader_.count_reads(), std::ssize(distinct));
  read(few);
  EXPECT_EQ(reader_.count_reads(), std::ssize(distinct));
}

TEST_P(TableReading, InterruptsWhatIsExpectedForWhatIsNeeded) {
  for (int round = 0; round < 4; ++round) {
    reader_.expect(some_rows(1000));
    read(some_rows(16));
  }
}

TEST_P(TableReading, FailsOnlyWhereARowIsNeededAndMissing) {
  std::filesystem::resize_file(second_.path(), second_.size() - 1);
  reader_.expect(std::vector{kRows - 1});
  read({1, kRows - 2});
  EXPECT_FAILS(read(some_rows(500)), "second became shorter");
  write("second", later_);
  read(some_rows(500));
}

TEST(RowCache, GivesUpTheRowThatWasUsedLongestAgo) {
  RowCache cache(RowCache::kWays, 1);
  for (int row = 0; row <= RowCache::kWays; ++row) {
    cache.add(row, std::array{static_cast<std::byte>(row)}.data());
    cache.find(0);
  }
  EXPECT_EQ(cache.find(1), nullptr);
  for (const int row : {0, 2, +RowCache::kWays}) EXPECT_EQ(*cache.find(row), static_cast<std::byte>(row));
}

}  // namespace
}  // namespace terrace::model
