#include "backend/gpu/tuning.h"

#include <utility>

namespace terrace::gpu {

int Tuning::way(const Site& site, int ways) {
  met_[site] = ways;
  int way = 0;
  if (const auto common = everywhere_.find(site.kind); common != everywhere_.end()) way = common->second;
  if (const auto own = chosen_.find(site); own != chosen_.end()) way = own->second;
  return way > 0 && way < ways ? way : 0;
}

void Tuning::choose(const Site& site, int way) {
  chosen_[site] = way;
  if (way == 0) chosen_.erase(site);
  ++revision_;
}

void Tuning::choose_everywhere(const std::string& kind, int way) {
  everywhere_[kind] = way;
  ++revision_;
}

std::map<Site, int> Tuning::take_met() {
  ++revision_;
  return std::exchange(met_, {});
}

}  // namespace terrace::gpu
