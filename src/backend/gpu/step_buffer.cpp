#include "backend/gpu/step_buffer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace terrace::gpu {
namespace {

constexpr int64_t kFieldAlignment = 16;
constexpr int64_t kLeastBytes = 1 << 20;

/// A draft head caches one place ahead.
int pages_in_use(const ops::Run& run) { return ceil_div(run.position + run.count + 1, ops::kPageTokens); }

}  // namespace

StepBuffer::StepBuffer(Runtime& runtime, Storage& storage, const ops::Capacity& capacity, int64_t table_row_bytes)
    : runtime_(runtime),
      capacity_(capacity),
      table_row_bytes_(table_row_bytes),
      size_(bytes_for(capacity.rows)),
      host_(runtime.allocate_host(size_)),
      device_(storage.allocate<std::byte>(size_)) {}

int64_t StepBuffer::bytes_for(int rows) const {
  const int64_t row_bytes = table_row_bytes_ + int64_t{sizeof(RowPlace) + sizeof(ops::HiddenSource)} + 4;
  const int64_t run_bytes = 4 + int64_t{4} * ceil_div(capacity_.context + 1, ops::kPageTokens);
  return kLeastBytes + rows * row_bytes + capacity_.sequences * run_bytes;
}

template <class T>
T* StepBuffer::append(int64_t count, const T*& on_device) {
  const int64_t start = used_;
  used_ += round_up(count * int64_t{sizeof(T)}, kFieldAlignment);
  if (used_ > size_) fail("a step exceeds the capacity that the device was opened with");
  on_device = reinterpret_cast<const T*>(device_ + start);
  return reinterpret_cast<T*>(host_.get() + start);
}

SentStep StepBuffer::send(const ops::Step& step, int reached_pages) {
  SentStep sent{.outputs = static_cast<int>(step.outputs.size()),
                .guesses = step.draft && step.path == ops::Path::decode};
  used_ = 0;
  ngram_failure_ = nullptr;
  const bool has_rows_elsewhere = step.embeddings.data != nullptr && step.embeddings.data != inbox();
  std::copy_n(step.embeddings.data, has_rows_elsewhere ? step.embeddings.bytes() : 0,
              append(step.embeddings.bytes(), sent.embeddings));
  std::byte* ngrams = append(step.ngrams.bytes(), sent.ngrams);
  late_step_ = step.await_ngrams ? &step : nullptr;
  if (late_step_ != nullptr) {
    sent.ngrams = late_ngrams_ = ngrams;
  } else {
    std::copy_n(step.ngrams.data, step.ngrams.bytes(), ngrams);
  }
  std::ranges::copy(step.outputs, append(std::ssize(step.outputs), sent.layout.outputs));
  std::ranges::copy(step.sources, append(std::ssize(step.sources), sent.sources));
  std::ranges::copy(step.shares, append(std::ssize(step.shares), sent.shares));
  std::ranges::copy(step.keeps, append(std::ssize(step.keeps), sent.keeps));
  *append(1, sent.reached_pages) = reached_pages;
  RowPlace* rows = append(step.rows(), sent.layout.rows);
  int32_t* run_starts = append(std::ssize(step.runs), sent.layout.run_starts);

  // The pages come last, as their number changes from step to step.
  int page_count = 0;
  for (const ops::Run& run : step.runs) page_count += pages_in_use(run);
  int32_t* pages = append(page_count, sent.layout.pages);
  int row = 0, page = 0;
  for (const ops::Run& run : step.runs) {
    *run_starts++ = row;
    for (int i = 0; i < run.count; ++i) {
      rows[row++] = {run.slot, run.position + i, i, run.count - 1 - i, page, run.drafts, run.accepted};
    }
    std::copy_n(run.pages.begin(), std::min<size_t>(pages_in_use(run), run.pages.size()), pages + page);
    page += pages_in_use(run);
  }
  runtime_.copy(device_, host_.get(), used_);
  return sent;
}

void StepBuffer::await_ngrams() noexcept try {
  const ops::Step* step = std::exchange(late_step_, nullptr);
  if (step == nullptr) return;
  step->await_ngrams();
  std::copy_n(step->ngrams.data, step->ngrams.bytes(), late_ngrams_);
} catch (...) {
  ngram_failure_ = std::current_exception();
}

void StepBuffer::check_ngrams() const {
  if (ngram_failure_) std::rethrow_exception(ngram_failure_);
}

}  // namespace terrace::gpu
