#include "model/step_tables.h"

#include <cstring>

#include "model/ngram_reader.h"

namespace terrace::model {
namespace {

/// Readers mostly wait for the disk, so their number is a queue depth and not a count of cores.
constexpr int kReaders = 16;

/// Below this many rows, waking the readers costs more than it saves.
constexpr int kRowsForReaders = 32;

}  // namespace

StepTables::StepTables(const Weights& weights, int most_rows, bool with_ngrams)
    : token_table_(weights.embeddings),
      table_(with_ngrams && weights.ngram_table ? &*weights.ngram_table : nullptr),
      embeddings_(most_rows * weights.embeddings.row_bytes()) {
  if (table_ != nullptr) {
    ngrams_.resize(most_rows * table_->row_bytes() * table_->hash.heads());
    readers_ = std::make_unique<ThreadPool>(kReaders);
    if (!is_in_ram(*table_)) disk_ = std::make_unique<NgramReader>(*table_, int64_t{most_rows} * table_->hash.heads());
    // A table in many files has too many to open again, and its readers seldom meet at one.
    for (int i = 0; !disk_ && i < kReaders && table_->parts.size() == 1; ++i)
      table_readers_.push_back(std::make_unique<FileReader>(*table_->parts[0].file));
  }
}

StepTables::~StepTables() = default;

int64_t StepTables::reader_bytes(const Weights& weights, int most_rows) {
  const auto& table = weights.ngram_table;
  return table ? NgramReader::bytes_for(*table, int64_t{most_rows} * table->hash.heads()) : 0;
}

void StepTables::gather(std::span<const Input> inputs, ops::Step& step) {
  prefixes_.clear();
  for (const auto& [run, sequence] : inputs) {
    for (int i = 1; i <= run.count; ++i) prefixes_.push_back(sequence.first(run.position + i));
  }
  const auto rows = static_cast<int>(prefixes_.size());
  step.embeddings = {token_table_.type, token_table_.columns, rows, embeddings_.data()};
  if (table_ != nullptr) {
    step.ngrams = {table_->type, table_->columns * table_->hash.heads(), rows, ngrams_.data()};
  }
  if (readers_ && rows >= kRowsForReaders) {
    readers_->for_each(rows, [this](int64_t row, int thread) { gather_row(row, thread); });
  } else {
    for (int row = 0; row < rows; ++row) gather_row(row, 0);
  }
  step.await_ngrams = {};
  if (!disk_) return;
  list_disk_rows(inputs);
  if (step.path == ops::Path::prompt) return read_from_disk();
  disk_->expect(table_rows_);
  step.await_ngrams = [this] { read_from_disk(); };
}

void StepTables::expect(std::span<const int32_t> sequence, std::span<const int32_t> guesses) {
  if (!disk_) return;
  const std::span<const int32_t> hashed = sequence.last(std::min(sequence.size(), table_->hash.multipliers.size()));
  std::vector<int32_t> tokens(hashed.begin(), hashed.end());
  tokens.insert(tokens.end(), guesses.begin(), guesses.end());
  coming_rows_.clear();
  list_table_rows(tokens, coming_rows_);
  disk_->expect(coming_rows_);
}

void StepTables::list_table_rows(std::span<const int32_t> tokens, std::vector<int64_t>& rows) const {
  for (int head = 0; head < table_->hash.heads(); ++head) rows.push_back(table_->hash.row(tokens, head));
}

void StepTables::list_disk_rows(std::span<const Input> inputs) {
  table_rows_.clear();
  for (const std::span<const int32_t> tokens : prefixes_) list_table_rows(tokens, table_rows_);

  coming_rows_.clear();
  for (const auto& [run, sequence] : inputs) {
    const int64_t end = run.position + run.count;
    for (int64_t i = 1; i <= run.count && end + i <= std::ssize(sequence); ++i)
      list_table_rows(sequence.first(end + i), coming_rows_);
  }
}

void StepTables::read_from_disk() {
  disk_->read(table_rows_, ngrams_.data());
  if (!coming_rows_.empty()) disk_->expect(coming_rows_);
}

void StepTables::gather_row(int64_t row, int thread) {
  const std::span<const int32_t> tokens = prefixes_[row];
  const MatrixView entry = token_table_.slice(tokens.back(), 1);
  std::memcpy(&embeddings_[row * entry.bytes()], entry.data, entry.bytes());
  if (table_ != nullptr && !disk_) {
    const int heads = table_->hash.heads();
    for (int head = 0; head < heads; ++head) {
      const std::span out(&ngrams_[(row * heads + head) * table_->row_bytes()], table_->row_bytes());
      if (table_readers_.empty()) {
        table_->read(tokens, head, out.data());
      } else {
        table_readers_[thread]->read(table_->parts[0].offset + table_->hash.row(tokens, head) * table_->row_bytes(),
                                     out);
      }
    }
  }
}

}  // namespace terrace::model
