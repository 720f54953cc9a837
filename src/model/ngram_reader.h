#pragma once

#include <map>
#include <thread>
#include <unordered_set>

#include "base/read_queue.h"
#include "model/ngram_table.h"
#include "model/row_cache.h"

namespace terrace::model {

/// Reads rows of an n-gram table from disk, many at once and past the page cache. One thread uses it at a time.
class NgramReader {
 public:
  /// `most_rows` are asked for at once. The table outlives it.
  NgramReader(const NgramTable& table, int64_t most_rows, ReadQueue::Method method = ReadQueue::Method::best);
  static int64_t bytes_for(const NgramTable& table, int64_t most_rows);

  /// Writes each row to its place in `out`, and reads none twice.
  void read(std::span<const int64_t> rows, std::byte* out);
  /// Brings rows to the cache in the background. The next `read` drops those that have not started. A read that fails
  /// there is only tried again.
  void expect(std::span<const int64_t> rows);

  /// From the disk. It waits until what is expected has come.
  int64_t count_reads();

 private:
  struct Miss {
    int64_t row, place;
  };

  /// Lists the rows that are neither cached nor under way, equal ones together, and copies the others to `out` if there
  /// is one.
  void list_misses(std::span<const int64_t> rows, std::byte* out);
  /// Starts as many as there is room for, from `next` on, and returns the first that is left.
  std::vector<Miss>::iterator start_reads(std::vector<Miss>::iterator next);
  /// Waits for what `expect` has started. Returns an error only if the disk does not answer.
  std::string settle();
  /// Takes in the reads that have ended. Returns the first error of a miss, or nothing.
  std::string collect(std::byte* out);
  /// Returns the same. Only a thread that reads ahead has a `stop`.
  std::string read_misses(std::byte* out, const std::stop_token& stop = {});

  const NgramTable& table_;
  int64_t row_bytes_;
  std::map<const File*, DirectFile> files_;
  RowCache cache_;
  ReadMemory memory_;
  ReadQueue queue_;
  std::vector<std::byte*> free_rooms_;
  std::unordered_set<int64_t> under_way_;
  std::vector<Miss> misses_;
  int64_t reads_ = 0;
  std::jthread ahead_;  ///< has all of the above to itself while it runs
};

/// Whether RAM seems to have the whole table already, so that reading it there is faster and takes no more.
bool is_in_ram(const NgramTable& table);

}  // namespace terrace::model
