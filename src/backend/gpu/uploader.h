#pragma once

#include <array>
#include <vector>

#include "backend/gpu/kernels/arguments.h"
#include "backend/gpu/runtime/runtime.h"
#include "base/thread_pool.h"
#include "format/matrix_view.h"

namespace terrace::gpu {

/// Moves matrices from files into tiles. Threads gather one batch into pinned memory while the last crosses the link.
class Uploader {
 public:
  static constexpr size_t kBatchBytes = size_t{64} << 20;

  explicit Uploader(Runtime& runtime, size_t batch_bytes = kBatchBytes);

  /// The tiles are ready after `finish`.
  void add(const MatrixView& view, std::byte* tiles, int tile_bytes, bool to_f16 = false);
  void finish();

 private:
  struct Pending {
    MatrixView view;
    size_t offset;
  };

  void send_batch();

  Runtime& runtime_;
  size_t batch_bytes_;
  ThreadPool pool_;
  std::array<Memory, 2> pinned_;
  Memory staged_;
  std::vector<Pending> pending_;
  std::vector<kernels::Piece> pieces_;
  size_t used_ = 0;
};

}  // namespace terrace::gpu
