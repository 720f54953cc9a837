#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/file_reader.h"
#include "base/thread_pool.h"
#include "model/operations.h"

namespace terrace::model {

class NgramReader;

/// Gathers each row's entries of the token table and the n-gram table, as the files store them.
class StepTables {
 public:
  /// Without `with_ngrams` it leaves that table alone.
  StepTables(const Weights& weights, int most_rows, bool with_ngrams);
  ~StepTables();

  /// The RAM that reading the n-gram table from disk takes.
  static int64_t reader_bytes(const Weights& weights, int most_rows);

  /// Sets the step's `embeddings` and `ngrams`, which stay until the next call. A decode step's rows from disk come
  /// while it runs. If a sequence goes on after its run, the n-gram rows of as many tokens again are then sent for.
  void gather(std::span<const Input> inputs, ops::Step& step);
  /// Sends for the n-gram rows of the last token of a sequence that goes on with `guesses`.
  void expect(std::span<const int32_t> sequence, std::span<const int32_t> guesses);

 private:
  void gather_row(int64_t row, int thread);
  void list_table_rows(std::span<const int32_t> tokens, std::vector<int64_t>& rows) const;
  void list_disk_rows(std::span<const Input> inputs);
  void read_from_disk();

  MatrixView token_table_;
  const NgramTable* table_;                         ///< or null
  std::vector<std::span<const int32_t>> prefixes_;  ///< for each row, its sequence up to and including its token
  std::vector<std::byte> embeddings_, ngrams_;
  std::unique_ptr<ThreadPool> readers_;
  std::vector<std::unique_ptr<FileReader>> table_readers_;  ///< by thread, or none
  std::unique_ptr<NgramReader> disk_;                       ///< unless RAM has the table
  std::vector<int64_t> table_rows_, coming_rows_;
};

}  // namespace terrace::model
