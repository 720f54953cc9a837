#include "memory/store_ranking.h"

#include <algorithm>
#include <cmath>

namespace terrace {

StoreRanking::StoreRanking(int experts, int slots, int experts_per_token)
    : experts_(experts), half_life_(std::max(kHalfLifePerSlot * slots, kLeastHalfLifeTokens * experts_per_token)) {}

void StoreRanking::favour(int expert, double place) { experts_[expert].level = -16 - place; }

void StoreRanking::count(int expert, double uses) {
  Expert& own = experts_[expert];
  now_ += uses / half_life_;
  own.level = now_ + std::log2(uses + std::exp2(own.level - now_));
  own.last_use = now_;
}

double StoreRanking::rank(int expert) const {
  constexpr double kBelowAll = -1e9;
  const Expert& own = experts_[expert];
  if (own.on_device && (written_back_ || now_ - own.last_use > 1)) return kBelowAll + own.last_use;
  return own.passing ? own.level - 1 : own.level;
}

}  // namespace terrace
