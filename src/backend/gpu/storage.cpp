#include "backend/gpu/storage.h"

#include <algorithm>

#include "base/error.h"
#include "format/codebooks.h"

namespace terrace::gpu {
namespace {

/// Drivers round an allocation up to 2 MiB, so smaller things share one of this size.
constexpr size_t kSlabBytes = size_t{64} << 20;
constexpr size_t kAllocationAlignment = 256;
/// An audited device holds little, and pinning the usual buffers would take most of its life.
constexpr size_t kAuditBatchBytes = size_t{1} << 20;

}  // namespace

void Storage::add_guard(std::byte* at) {
  static const std::vector kGuard(ops::Audit::kGuardBytes, ops::Audit::kGuard);
  runtime_.copy(audit_->guards.emplace_back(at), kGuard.data(), kGuard.size());
}

/// Each is the driver's own allocation, so that a sanitiser knows its bounds.
std::byte* Storage::allocate_guarded(size_t bytes) {
  bytes = round_up(bytes, sizeof(float));
  std::byte* start = allocations_.emplace_back(runtime_.allocate(bytes + ops::Audit::kGuardBytes)).get();
  add_guard(start + bytes);
  return start;
}

std::byte* Storage::allocate_host_bytes(size_t bytes) {
  host_bytes_ += static_cast<int64_t>(bytes);
  const size_t backed = runtime_.chip().only_counts ? 0 : bytes;
  std::byte* start = host_allocations_.emplace_back(runtime_.allocate_host(backed + ops::Audit::kGuardBytes)).get();
  if (audit_ != nullptr) add_guard(start + backed);
  return start;
}

bool Storage::is_on_host(const std::byte* start) const {
  return std::ranges::any_of(host_allocations_, [&](const Memory& memory) { return memory.get() == start; });
}

std::byte* Storage::allocate_bytes(size_t bytes) {
  if (audit_ != nullptr) return allocate_guarded(bytes);
  bytes = round_up(std::max(bytes, size_t{1}), kAllocationAlignment);
  if (bytes > spare_.size()) {
    const size_t size = bytes > kSlabBytes / 8 ? bytes : kSlabBytes;
    const std::span fresh(allocations_.emplace_back(runtime_.allocate(size)).get(), size);
    bytes_ += static_cast<int64_t>(size);
    if (size > largest_.size()) largest_ = fresh;
    if (size == bytes) return fresh.data();
    spare_ = fresh;
  }
  std::byte* start = spare_.data();
  spare_ = spare_.subspan(bytes);
  return start;
}

const uint32_t* Storage::codebook(TensorType type) {
  const auto [entry, added] = codebooks_.try_emplace(type);
  const std::span<const uint32_t> words = terrace::codebook(type);
  if (added) entry->second = upload(std::vector(words.begin(), words.end()));
  return entry->second;
}

Matrix Storage::describe(const MatrixView& view) {
  if (view.columns % kTileRows != 0) {
    fail("the GPU needs matrix rows that are a multiple of {} values long, not {}", kTileRows, view.columns);
  }
  const bool to_f16 = only_prompts_ && view.type == TensorType::BF16 && !runtime_.chip().amd;
  const bool quantised = is_quantised(view.type);
  const int span_values = quantised ? kSpanValues : kFloatSpanBytes / info(view.type).block_bytes;
  const int spans = ceil_div(view.columns, span_values);
  return {.codebook = codebook(view.type),
          .type = to_f16 ? TensorType::F16 : view.type,
          .inputs = view.columns,
          .outputs = view.rows,
          .span_values = span_values,
          .spans = spans,
          .tile_bytes = kTileRows * (quantised ? static_cast<int>(view.row_bytes()) : spans * kFloatSpanBytes),
          .span_bytes = kTileRows * static_cast<int>(byte_size(view.type, 256) * span_values / 256),
          .codebook_bytes = static_cast<int>(terrace::codebook(view.type).size_bytes())};
}

void Storage::upload(const MatrixView& view, std::byte* tiles) {
  if (runtime_.chip().only_counts) return;
  if (!uploader_) uploader_.emplace(runtime_, audit_ != nullptr ? kAuditBatchBytes : Uploader::kBatchBytes);
  const Matrix matrix = describe(view);
  uploader_->add(view, tiles, matrix.tile_bytes, matrix.type != view.type);
}

MatrixStack Storage::upload_stack(const std::vector<MatrixView>& views) {
  std::vector<Matrix> parts;
  int64_t bytes = 0;
  for (const MatrixView& view : views) bytes += parts.emplace_back(describe(view)).bytes();
  auto* tiles = allocate<std::byte>(bytes);
  for (size_t i = 0; i < views.size(); ++i) {
    upload(views[i], tiles);
    parts[i].tiles = tiles;
    tiles += parts[i].bytes();
  }
  return stack_of(parts);
}

const float* Storage::upload_taps(const std::vector<float>& by_channel, int taps) {
  std::vector<float> by_tap(by_channel.size());
  const size_t channels = by_channel.size() / taps;
  for (size_t i = 0; i < by_channel.size(); ++i) by_tap[i % taps * channels + i / taps] = by_channel[i];
  return upload(by_tap);
}

void Storage::finish_uploads() {
  if (uploader_) uploader_->finish();
  uploader_.reset();
}

MatrixStack stack_of(const std::vector<Matrix>& parts) {
  MatrixStack stack;
  for (const Matrix& part : parts) {
    stack.first_tile[stack.count] = stack.tiles;
    stack.parts[stack.count++] = part;
    stack.tiles += part.tile_count();
  }
  return stack;
}

}  // namespace terrace::gpu
