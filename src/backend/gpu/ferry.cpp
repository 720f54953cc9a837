#include "backend/gpu/ferry.h"

#include <algorithm>
#include <cstring>

#include "base/numbers.h"

namespace terrace::gpu {
namespace {

constexpr int64_t kBatchBytes = 8 << 20;
constexpr size_t kFerriedBytes = 512 << 10;
/// Together these copy faster than the link.
constexpr int kMostFerryThreads = 6;

}  // namespace

Ferry::Ferry(Runtime& runtime, int64_t most_bytes)
    : runtime_(runtime),
      // Even the smallest checkpoint takes several batches, so that both halves of the work overlap.
      batch_bytes_(std::min(kBatchBytes, round_up<int64_t>(most_bytes / 4 + 1, 4096))),
      pinned_{runtime.allocate_host(batch_bytes_), runtime.allocate_host(batch_bytes_)},
      pool_(batch_bytes_ > kFerriedBytes ? std::min(ThreadPool::default_threads(), kMostFerryThreads) : 1) {}

template <class Copy>
void Ferry::for_batch(const ops::Regions& regions, int index, std::span<const std::byte> saved, size_t first,
                      Copy copy) {
  regions.for_each(index, saved, [&](std::span<std::byte> part, size_t offset) {
    const size_t start = std::max(first, offset), end = std::min(first + batch_bytes_, offset + part.size());
    if (start < end) copy(part.data() + (start - offset), buffer_for(first) + (start - first), end - start);
  });
}

void Ferry::copy_on_host(std::byte* to, const std::byte* from, size_t bytes) {
  pool_.for_each(static_cast<int64_t>(ceil_div(bytes, kFerriedBytes)), [&](int64_t piece, int /*thread*/) {
    const size_t at = piece * kFerriedBytes;
    std::memcpy(to + at, from + at, std::min(kFerriedBytes, bytes - at));
  });
}

void Ferry::save(const ops::Regions& regions, int index, std::span<std::byte> saved) {
  const auto fetch = [&](std::byte* device, std::byte* pinned, size_t bytes) { runtime_.copy(pinned, device, bytes); };
  // A page may lie in RAM, and a driver need not hold a copy within RAM back until the last step has ended.
  runtime_.finish();
  for_batch(regions, index, saved, 0, fetch);
  for (size_t first = 0; first < saved.size(); first += batch_bytes_) {
    runtime_.finish();
    for_batch(regions, index, saved, first + batch_bytes_, fetch);
    copy_on_host(&saved[first], buffer_for(first), std::min(batch_bytes_, saved.size() - first));
  }
}

void Ferry::load(const ops::Regions& regions, int index, std::span<const std::byte> saved) {
  const auto send = [&](std::byte* device, std::byte* pinned, size_t bytes) { runtime_.copy(device, pinned, bytes); };
  regions.check(index, saved);
  for (size_t first = 0; first < saved.size(); first += batch_bytes_) {
    copy_on_host(buffer_for(first), &saved[first], std::min(batch_bytes_, saved.size() - first));
    // After this the other buffer is free again.
    runtime_.finish();
    for_batch(regions, index, saved, first, send);
  }
  runtime_.finish();
}

}  // namespace terrace::gpu
