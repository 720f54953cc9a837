#include "memory/store_wishes.h"

#include <algorithm>

#include "base/numbers.h"

namespace terrace {
namespace {

constexpr double kRecordFading = 0.99;
/// A row's last choices change places with their rivals far more often than its first.
constexpr int kSurenessGrades = 5;

}  // namespace

void StoreWishes::Record::add(bool was_right) {
  right = kRecordFading * right + (was_right ? 1 : 0);
  made = kRecordFading * made + 1;
}

std::optional<ops::ExpertId> StoreWishes::first(double least_chance) const {
  const auto found = std::ranges::find_if(wishes_, [&](const Wish& wish) { return wish.chance >= least_chance; });
  return found != wishes_.end() ? std::optional(found->id) : std::nullopt;
}

void StoreWishes::remove(ops::ExpertId id) { wishes_.erase(std::ranges::find(wishes_, id, &Wish::id)); }

std::deque<StoreWishes::Wish>::iterator StoreWishes::remove_layer(int layer) {
  const auto [first, end] =
      std::ranges::equal_range(wishes_, layer, {}, [](const Wish& wish) { return wish.id.layer; });
  return wishes_.erase(first, end);
}

void StoreWishes::wish(int layer, std::span<const int32_t> experts) {
  auto place = remove_layer(layer);
  for (const int32_t expert : experts) place = std::next(wishes_.insert(place, Wish{{layer, expert}}));
}

void StoreWishes::guess(int layer, int distance, int used, std::span<const ops::ExpertGuess> guesses) {
  auto place = remove_layer(layer);
  for (const auto& [expert, votes] : guesses) {
    Record& record = records_[{distance, ceil_div(kSurenessGrades * std::min(votes, used), used)}];
    open_.push_back({{layer, expert}, &record});
    place = std::next(wishes_.insert(place, Wish{{layer, expert}, record.right / record.made}));
  }
}

void StoreWishes::settle(int layer, std::span<const int32_t> wanted) {
  for (const auto& [id, record] : open_) {
    if (id.layer <= layer) record->add(id.layer == layer && std::ranges::count(wanted, id.expert) > 0);
  }
  std::erase_if(open_, [&](const OpenGuess& guess) { return guess.id.layer <= layer; });
  while (!wishes_.empty() && wishes_.front().id.layer <= layer) wishes_.pop_front();
}

}  // namespace terrace
