#include "model/step_tables.h"

#include <cstring>

namespace terrace::model {
namespace {

/// Readers mostly wait for the disk, so their number is a queue depth and not a count of cores.
constexpr int kReaders = 16;

/// Below this many rows, waking the readers costs more than it saves.
constexpr int kRowsForReaders = 32;

}  // namespace

StepTables::StepTables(const Weights& weights, int most_rows)
    : weights_(weights), embeddings_(most_rows * weights.embeddings.row_bytes()) {
  if (const auto& table = weights.ngram_table) {
    ngrams_.resize(most_rows * table->row_bytes() * table->hash.heads());
    readers_ = std::make_unique<ThreadPool>(kReaders);
    // A table in many files has too many to open again, and its readers seldom meet at one.
    for (int i = 0; i < kReaders && table->parts.size() == 1; ++i)
      table_readers_.push_back(std::make_unique<FileReader>(*table->parts[0].file));
  }
}

void StepTables::gather(std::span<const Input> inputs, ops::Step& step) {
  prefixes_.clear();
  for (const auto& [run, sequence] : inputs) {
    for (int i = 1; i <= run.count; ++i) prefixes_.push_back(sequence.first(run.position + i));
  }
  const auto rows = static_cast<int>(prefixes_.size());
  step.embeddings = {weights_.embeddings.type, weights_.embeddings.columns, rows, embeddings_.data()};
  if (const auto& table = weights_.ngram_table) {
    step.ngrams = {table->type, table->columns * table->hash.heads(), rows, ngrams_.data()};
  }
  if (readers_ && rows >= kRowsForReaders) {
    readers_->for_each(rows, [this](int64_t row, int thread) { gather_row(row, thread); });
  } else {
    for (int row = 0; row < rows; ++row) gather_row(row, 0);
  }
}

void StepTables::gather_row(int64_t row, int thread) {
  const std::span<const int32_t> tokens = prefixes_[row];
  const MatrixView entry = weights_.embeddings.slice(tokens.back(), 1);
  std::memcpy(&embeddings_[row * entry.bytes()], entry.data, entry.bytes());
  if (const auto& table = weights_.ngram_table) {
    const int heads = table->hash.heads();
    for (int head = 0; head < heads; ++head) {
      const std::span out(&ngrams_[(row * heads + head) * table->row_bytes()], table->row_bytes());
      if (table_readers_.empty()) {
        table->read(tokens, head, out.data());
      } else {
        table_readers_[thread]->read(table->parts[0].offset + table->hash.row(tokens, head) * table->row_bytes(), out);
      }
    }
  }
}

}  // namespace terrace::model
