#include "memory/card_plan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"

namespace terrace {
namespace {

/// More than the context of any supported card takes.
constexpr int64_t kMostDriverStartBytes = int64_t{640} << 20;
/// What the driver adds later: graphs, kernels' stacks, the rounding of allocations, and the buffers of loading.
constexpr int64_t kDriverGrowthBytes = int64_t{256} << 20;
/// An expert cache leaves this much of the card free for a desktop to grow into.
constexpr int64_t kLeftFreeBytes = int64_t{256} << 20;

/// Up to 1 if all is resident, up to 2 with a cache, and more if the card is too small.
double strain_of(const VramPlan& vram) {
  if (!vram.fits()) return 1 + share_of(vram.least_bytes, vram.limit_bytes);
  return vram.cached ? 2 - share_of(vram.expert_bytes, vram.all_expert_bytes())
                     : share_of(vram.total(), vram.limit_bytes);
}

/// Takes a layer from card `from` and gives one to card `to`. Those between keep their numbers of layers.
std::vector<LayerSpan> with_layer_moved(std::vector<LayerSpan> spans, size_t from, size_t to) {
  for (size_t card = std::min(from, to); card < std::max(from, to); ++card) {
    spans[card + 1].first = spans[card].end += from < to ? -1 : 1;
  }
  return spans;
}

}  // namespace

int64_t driver_start_bytes(const Card& card) {
  return std::min(card.total_bytes - card.free_bytes, kMostDriverStartBytes);
}

int64_t usable_bytes(const Card& card) { return (card.free_bytes + driver_start_bytes(card)) / card.namings; }

std::vector<CardRoom> rooms_of(std::span<const Card> cards, std::optional<int64_t> budget, int64_t spare_ram) {
  const auto sharing_ram = std::ranges::count_if(cards, &Card::unified);
  std::vector<CardRoom> rooms;
  int64_t unshared = 0;
  for (const Card& card : cards) {
    const int64_t own = usable_bytes(card);
    const int64_t room = card.unified ? std::clamp<int64_t>(spare_ram / sharing_ram, 0, own) : own;
    rooms.push_back({room, own - kLeftFreeBytes, driver_start_bytes(card) / card.namings + kDriverGrowthBytes});
    unshared += room;
  }
  for (int64_t left = std::min(unshared, budget.value_or(unshared)); CardRoom & room : rooms) {
    const int64_t size = room.limit_bytes;
    room.limit_bytes = std::min<int64_t>(size, std::llround(static_cast<double>(left) * share_of(size, unshared)));
    room.cache_limit_bytes = std::min(room.cache_limit_bytes, room.limit_bytes);
    left -= room.limit_bytes;
    unshared -= size;
  }
  return rooms;
}

VramPlan& VramPlan::operator+=(const VramPlan& other) {
  for (const auto bytes :
       {&VramPlan::limit_bytes, &VramPlan::driver_bytes, &VramPlan::fixed_bytes, &VramPlan::expert_bytes,
        &VramPlan::host_bytes, &VramPlan::least_bytes, &VramPlan::resident_bytes}) {
    this->*bytes += other.*bytes;
  }
  cached = cached || other.cached;
  return *this;
}

VramPlan plan_vram(const CardRoom& room, const ops::MemoryNeeds& needs) {
  VramPlan vram{.limit_bytes = room.limit_bytes,
                .driver_bytes = room.driver_bytes,
                .fixed_bytes = needs.fixed_bytes,
                .host_bytes = needs.host_bytes};
  const int64_t others = vram.total();
  vram.resident_bytes = others + needs.expert_bytes;
  vram.least_bytes = others + std::min(needs.expert_bytes, needs.least_cache_bytes);
  vram.cached = vram.resident_bytes > vram.limit_bytes && vram.least_bytes < vram.resident_bytes;
  vram.expert_bytes =
      vram.cached ? std::max(room.cache_limit_bytes - others, needs.least_cache_bytes) : needs.expert_bytes;
  return vram;
}

std::vector<LayerSpan> divide_layers(int layers, std::span<const int64_t> shares) {
  const auto cards = static_cast<int>(shares.size());
  if (cards > std::max(layers, 1)) fail("{} GPUs cannot share a model of {} layers", cards, layers);
  const int64_t all = std::reduce(shares.begin(), shares.end());
  std::vector<LayerSpan> spans;
  int64_t so_far = 0;
  for (int card = 0, first = 0; card < cards; first = spans[card++].end) {
    so_far += shares[card];
    const auto end = static_cast<int>(std::lround(layers * share_of(so_far, all)));
    spans.push_back({first, card + 1 < cards ? std::clamp(end, first + 1, layers - (cards - 1 - card)) : layers});
  }
  return spans;
}

std::vector<LayerSpan> balance_layers(int layers, std::span<const CardRoom> rooms,
                                      const std::function<ops::MemoryNeeds(LayerSpan)>& needs) {
  std::vector<int64_t> sizes;
  for (const CardRoom& room : rooms) sizes.push_back(room.limit_bytes);
  std::vector<LayerSpan> best = divide_layers(layers, sizes);
  if (rooms.size() < 2) return best;

  std::map<std::pair<int, int>, ops::MemoryNeeds> counted;
  const auto worst_first = [&](const std::vector<LayerSpan>& spans) {
    std::vector<double> strains;
    for (size_t card = 0; const LayerSpan span : spans) {
      const auto [entry, is_new] = counted.try_emplace({span.first, span.end});
      if (is_new) entry->second = needs(span);
      strains.push_back(strain_of(plan_vram(rooms[card++], entry->second)));
    }
    std::ranges::sort(strains, std::greater{});
    return strains;
  };
  for (std::vector<LayerSpan> before; std::exchange(before, best) != best;) {
    for (size_t from = 0; from < rooms.size(); ++from) {
      for (size_t to = 0; to < rooms.size(); ++to) {
        if (from == to || best[from].count() == 1) continue;
        const std::vector<LayerSpan> moved = with_layer_moved(best, from, to);
        if (worst_first(moved) < worst_first(best)) best = moved;
      }
    }
  }
  return best;
}

}  // namespace terrace
