#include "backend/gpu/uploader.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "base/error.h"

namespace terrace::gpu {
namespace {

constexpr int kPieceBytes = 512 << 10;
constexpr size_t kMostPieces = 4096;
constexpr size_t kTableBytes = kMostPieces * sizeof(kernels::Piece);
/// More threads than this do not read the page cache faster than the link takes it.
constexpr int kMostUploadThreads = 12;

}  // namespace

Uploader::Uploader(Runtime& runtime, size_t batch_bytes)
    : runtime_(runtime),
      batch_bytes_(batch_bytes),
      pool_(std::min(ThreadPool::default_threads(), kMostUploadThreads)),
      pinned_{runtime.allocate_host(kTableBytes + batch_bytes_), runtime.allocate_host(kTableBytes + batch_bytes_)},
      staged_(runtime.allocate(kTableBytes + batch_bytes_)) {}

void Uploader::add(const MatrixView& view, std::byte* tiles, int tile_bytes, bool to_f16) {
  const int piece_rows = std::max(1, kPieceBytes / tile_bytes) * kTileRows;
  for (int first = 0; first < view.rows; first += piece_rows) {
    const MatrixView piece = view.slice(first, std::min(piece_rows, view.rows - first));
    const auto bytes = round_up<size_t>(piece.bytes(), 16);
    if (bytes > batch_bytes_) fail("a matrix with rows of {} values is too wide for the GPU", view.columns);
    if (used_ + bytes > batch_bytes_ || pieces_.size() == kMostPieces) send_batch();
    pending_.push_back({piece, kTableBytes + used_});
    pieces_.push_back({staged_.get() + kTableBytes + used_, tiles + int64_t{first / kTileRows} * tile_bytes, view.type,
                       piece.rows, static_cast<int>(view.row_bytes()), tile_bytes, to_f16});
    used_ += bytes;
  }
}

void Uploader::finish() {
  if (!pieces_.empty()) send_batch();
  runtime_.finish();
}

void Uploader::send_batch() {
  std::byte* pinned = pinned_[0].get();
  std::memcpy(pinned, pieces_.data(), pieces_.size() * sizeof(kernels::Piece));
  pool_.for_each(std::ssize(pending_), [&](int64_t index, int /*thread*/) {
    const auto& [view, offset] = pending_[index];
    std::memcpy(pinned + offset, view.data, view.bytes());
  });
  // After this the other pinned buffer is free again.
  runtime_.finish();
  runtime_.copy(staged_.get(), pinned, kTableBytes + used_);
  const kernels::Retile task{.pieces = reinterpret_cast<const kernels::Piece*>(staged_.get())};
  runtime_.launch(task.kName, {{8, static_cast<int>(pieces_.size())}, task.kMaxTeams},
                  std::as_bytes(std::span(&task, 1)), nullptr);
  std::swap(pinned_[0], pinned_[1]);
  pending_.clear();
  pieces_.clear();
  used_ = 0;
}

}  // namespace terrace::gpu
