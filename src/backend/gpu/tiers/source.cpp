#include "backend/gpu/tiers/source.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace terrace::gpu {
namespace {

/// More threads than this do not copy faster than the link takes it.
constexpr int kMostThreads = 12;
constexpr int64_t kHugePageBytes = 2 << 20, kGatheredBytes = 256 << 10;

int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

}  // namespace

ExpertSource::ExpertSource(Runtime& runtime, ExpertLayers& layers, Pinning pinning)
    : runtime_(runtime), pool_(std::min(ThreadPool::default_threads(), kMostThreads)) {
  std::vector<Region> regions = regions_of(layers);
  const auto allows = [&](Pinning way) { return pinning == way || pinning == Pinning::any; };
  if (!(allows(Pinning::file) && pin(regions, false)) && !(allows(Pinning::copy) && pin(regions, true))) return;

  for (ExpertLayer& layer : layers) {
    for (ops::FeedForwardWeights& expert : layer.experts) {
      for (MatrixView* view : {&expert.gate, &expert.up, &expert.down}) {
        const Region& region = *(std::ranges::upper_bound(regions, view->data, {}, &Region::start) - 1);
        layer.mapped.push_back(region.device + (view->data - region.start));
        view->data = region.host + (view->data - region.start);
      }
    }
  }
}

std::string_view ExpertSource::description() const {
  return !pinned() ? "not pinned" : copies_.empty() ? "pinned in place" : "pinned copy";
}

std::vector<ExpertSource::Region> ExpertSource::regions_of(const ExpertLayers& layers) {
  const int64_t page = page_bytes();
  std::vector<Region> pages, merged;
  for (const ExpertLayer& layer : layers) {
    for (int expert = 0; expert < layer.bank.count; ++expert) {
      for (const MatrixView& view : layer.parts(expert)) {
        const auto lead = static_cast<int64_t>(reinterpret_cast<uintptr_t>(view.data) % page);
        pages.push_back({view.data - lead, round_up(lead + view.bytes(), page)});
      }
    }
  }
  std::ranges::sort(pages, {}, &Region::start);
  for (const Region& next : pages) {
    if (merged.empty() || next.start > merged.back().start + merged.back().bytes) merged.push_back(next);
    merged.back().bytes = std::max(merged.back().bytes, next.start + next.bytes - merged.back().start);
  }
  return merged;
}

bool ExpertSource::pin(std::vector<Region>& regions, bool copy) {
  for (Region& region : regions) {
    if (!copy) touch(region);
    region.host = copy ? make_copy(region) : region.start;
    if (region.host != nullptr) {
      pins_.push_back(runtime_.pin({region.host, static_cast<size_t>(region.bytes)}, Access::read));
    }
    if (region.host == nullptr || !pins_.back()) {
      pins_.clear();
      copies_.clear();
      return false;
    }
    region.device = pins_.back().get();
  }
  return true;
}

/// A driver would read the file's pages with one thread.
void ExpertSource::touch(const Region& region) {
  pool_.for_each(ceil_div(region.bytes, kHugePageBytes), [&](int64_t index, int /*thread*/) {
    const int64_t first = index * kHugePageBytes;
    madvise(const_cast<std::byte*>(region.start + first), std::min(kHugePageBytes, region.bytes - first),
            MADV_POPULATE_READ);
  });
}

const std::byte* ExpertSource::make_copy(const Region& region) {
  const size_t size = region.bytes + kHugePageBytes;
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) return nullptr;
  copies_.emplace_back(static_cast<std::byte*>(address), [size](std::byte* start) { munmap(start, size); });
  madvise(address, size, MADV_HUGEPAGE);
  std::byte* copy = copies_.back().get() + -reinterpret_cast<uintptr_t>(address) % kHugePageBytes;
  pool_.for_each(ceil_div(region.bytes, kHugePageBytes), [&](int64_t index, int /*thread*/) {
    const int64_t first = index * kHugePageBytes;
    std::memcpy(copy + first, region.start + first, std::min(kHugePageBytes, region.bytes - first));
  });
  return copy;
}

void ExpertSource::gather(std::span<const Stretch> stretches, std::byte* buffer) {
  if (stretches.empty()) return;
  const int64_t total = stretches.back().offset + stretches.back().bytes;
  pool_.for_each(ceil_div(total, kGatheredBytes), [&](int64_t index, int /*thread*/) {
    for (const auto& [from, offset, bytes] : stretches) {
      const int64_t first = std::max(offset, index * kGatheredBytes);
      const int64_t end = std::min(offset + bytes, (index + 1) * kGatheredBytes);
      if (first < end) std::memcpy(buffer + first, from + (first - offset), end - first);
    }
  });
}

}  // namespace terrace::gpu
