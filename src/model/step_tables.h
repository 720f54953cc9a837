#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/file_reader.h"
#include "base/thread_pool.h"
#include "model/operations.h"

namespace terrace::model {

/// Gathers each row's entries of the token table and the n-gram table, as the files store them.
class StepTables {
 public:
  StepTables(const Weights& weights, int most_rows);

  /// Sets the step's `embeddings` and `ngrams`, which stay until the next call.
  void gather(std::span<const Input> inputs, ops::Step& step);

 private:
  void gather_row(int64_t row, int thread);

  const Weights& weights_;
  std::vector<std::span<const int32_t>> prefixes_;  ///< for each row, its sequence up to and including its token
  std::vector<std::byte> embeddings_, ngrams_;
  std::unique_ptr<ThreadPool> readers_;
  std::vector<std::unique_ptr<FileReader>> table_readers_;  ///< by thread, or none
};

}  // namespace terrace::model
