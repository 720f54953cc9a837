#pragma once

#include <exception>

#include "backend/gpu/kernels/layouts.h"
#include "backend/gpu/runtime/runtime.h"
#include "backend/gpu/storage.h"

namespace terrace::gpu {

/// A step as kernels read it. The addresses depend only on `draft`, on its numbers of rows, runs and outputs, and on
/// whether its n-gram rows are late.
struct SentStep {
  StepLayout layout;
  const std::byte *embeddings = nullptr, *ngrams = nullptr;
  const ops::HiddenSource* sources = nullptr;
  const ops::PageCopy *shares = nullptr, *keeps = nullptr;
  const int32_t* reached_pages = nullptr;  ///< see `Context::reached_pages`
  int outputs = 0;
  bool guesses = false;  ///< whether it is a draft step on the decode path
};

/// Takes a step to the device in one copy.
class StepBuffer {
 public:
  /// `table_row_bytes` bounds what a row brings from the token and n-gram tables.
  StepBuffer(Runtime& runtime, Storage& storage, const ops::Capacity& capacity, int64_t table_row_bytes);

  /// The last step must have ended. This one stays in place until it has.
  SentStep send(const ops::Step& step, int reached_pages);

  /// Waits for the n-gram rows of the step that was sent, if they were late. Kernels read those in RAM.
  void await_ngrams() noexcept;
  /// Fails if that wait failed. A step goes on with old rows until then, since its kernels may wait for each other.
  void check_ngrams() const;

  /// See ops::Device::inbox.
  std::byte* inbox() const { return host_.get(); }
  std::byte* memory() const { return device_; }
  /// The most of that memory that a step of `rows` rows uses.
  int64_t bytes_for(int rows) const;

 private:
  /// Makes room for `count` values, and points `on_device` at where they will be.
  template <class T>
  T* append(int64_t count, const T*& on_device);

  Runtime& runtime_;
  ops::Capacity capacity_;
  int64_t table_row_bytes_;
  int64_t size_, used_ = 0;
  Memory host_;
  std::byte* device_;
  const ops::Step* late_step_ = nullptr;
  std::byte* late_ngrams_ = nullptr;
  std::exception_ptr ngram_failure_;
};

}  // namespace terrace::gpu
