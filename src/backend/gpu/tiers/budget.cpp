#include "backend/gpu/tiers/budget.h"

#include <limits>
#include <optional>

#include "base/error.h"

namespace terrace::gpu {
namespace {

constexpr int64_t kAlignment = 256;
/// All waves together take at most one part in this many.
constexpr int64_t kWavesPart = 4;
/// The link's share of the misses of some tens of rows.
constexpr int kMostSparesPerChoice = 3;

}  // namespace

CacheBudget::CacheBudget(ExpertLayers& layers) {
  for (ExpertLayer& layer : layers) {
    auto pool = std::ranges::find(pools, layer.slot_bytes(), &Pool::slot_bytes);
    if (pool == pools.end()) pool = pools.insert(pool, {.slot_bytes = layer.slot_bytes()});
    pool->experts += layer.bank.count;
    pool->choices += layer.bank.used;
    pool->most_spares = std::min({pool->experts, kMostSparesPerChoice * pool->choices,
                                  int{std::numeric_limits<decltype(kernels::Placement::place)>::max()}});
    layer.pool = static_cast<int>(pool - pools.begin());
  }
}

int64_t CacheBudget::expert_bytes() const {
  int64_t bytes = 0;
  for (const Pool& pool : pools) bytes += pool.experts * pool.slot_bytes;
  return bytes;
}

int64_t CacheBudget::least_wave_bytes() const {
  return round_up(std::ranges::max(pools, {}, &Pool::slot_bytes).slot_bytes, kAlignment);
}

int64_t CacheBudget::least_bytes() const {
  int64_t bytes = (kWavesAhead + 1) * least_wave_bytes();
  for (const Pool& pool : pools) bytes += pool.slot_bytes;
  return bytes;
}

void CacheBudget::divide(int64_t bytes, int64_t wanted_wave_bytes) {
  if (bytes < least_bytes()) fail("the expert cache needs at least {} bytes, not {}", least_bytes(), bytes);
  int64_t rest = bytes - least_bytes();
  const int64_t afforded = std::min(rest / kWavesPart / (kWavesAhead + 1), wanted_wave_bytes);
  wave_bytes = std::max(least_wave_bytes(), afforded / kAlignment * kAlignment);
  rest -= (kWavesAhead + 1) * (wave_bytes - least_wave_bytes());

  // What rounding leaves over in one pool goes to the next.
  int64_t unplaced = expert_bytes();
  for (Pool& pool : pools) {
    const double share = static_cast<double>(rest) / static_cast<double>(unplaced);
    const int64_t more = std::min({static_cast<int64_t>(std::min(share, 2.0) * pool.experts), rest / pool.slot_bytes,
                                   int64_t{pool.most_slots()} - 1});
    pool.slots = 1 + static_cast<int>(more);
    rest -= more * pool.slot_bytes;
    unplaced -= pool.experts * pool.slot_bytes;
  }
}

std::vector<std::vector<std::byte*>> CacheBudget::cut(std::span<const std::span<std::byte>> memory) const {
  std::vector<std::vector<std::byte*>> slots(pools.size());
  const auto share = [&](size_t p) { return static_cast<double>(slots[p].size()) / pools[p].experts; };
  for (const std::span<std::byte> span : memory) {
    for (auto at = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(span.data()) % kAlignment);;) {
      std::optional<size_t> neediest;
      for (size_t p = 0; p < pools.size(); ++p) {
        const bool fits = at + pools[p].slot_bytes <= std::ssize(span);
        const bool wanted = pools[p].slots + std::ssize(slots[p]) < pools[p].most_slots();
        if (fits && wanted && (!neediest || share(p) < share(*neediest))) neediest = p;
      }
      if (!neediest) break;
      slots[*neediest].push_back(span.data() + std::exchange(at, at + pools[*neediest].slot_bytes));
    }
  }
  return slots;
}

int64_t CacheBudget::slots_bytes() const {
  int64_t bytes = 0;
  for (const Pool& pool : pools) bytes += pool.slots * pool.slot_bytes;
  return bytes;
}

}  // namespace terrace::gpu
