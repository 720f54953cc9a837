#pragma once

#include "backend/gpu/kernels/layouts.h"
#include "backend/gpu/runtime/runtime.h"
#include "backend/gpu/storage.h"

namespace terrace::gpu {

/// A step as kernels read it. The addresses depend only on `draft` and its numbers of rows, runs and outputs.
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

  /// The last step must have ended.
  SentStep send(const ops::Step& step, int reached_pages);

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
};

}  // namespace terrace::gpu
