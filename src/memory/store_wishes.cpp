#include "memory/store_wishes.h"

#include <algorithm>

#include "base/numbers.h"

namespace terrace {
namespace {

/// A right guess saves at most the time of its read, and a wrong one may cost as much.
constexpr double kLeastRightShare = 0.5;
constexpr double kRecordFading = 0.99;
/// A row's last choices change places with their rivals far more often than its first.
constexpr int kSurenessGrades = 5;

}  // namespace

void StoreWishes::Record::add(bool was_right) {
  right = kRecordFading * right + (was_right ? 1 : 0);
  made = kRecordFading * made + 1;
}

void StoreWishes::wish(int layer, std::span<const int32_t> experts) {
  const auto [first, end] = std::ranges::equal_range(wishes_, layer, {}, &ops::ExpertId::layer);
  auto place = wishes_.erase(first, end);
  for (const int32_t expert : experts) place = std::next(wishes_.insert(place, {layer, expert}));
}

void StoreWishes::guess(int layer, int distance, int used, std::span<const ops::ExpertGuess> guesses) {
  trusted_.clear();
  for (const auto& [expert, votes] : guesses) {
    Record& record = records_[{distance, ceil_div(kSurenessGrades * std::min(votes, used), used)}];
    open_.push_back({{layer, expert}, &record});
    if (record.right >= kLeastRightShare * record.made) trusted_.push_back(expert);
  }
  wish(layer, trusted_);
}

void StoreWishes::settle(int layer, std::span<const int32_t> wanted) {
  for (const auto& [id, record] : open_) {
    if (id.layer == layer) record->add(std::ranges::count(wanted, id.expert) > 0);
  }
  std::erase_if(open_, [&](const OpenGuess& guess) { return guess.id.layer == layer; });
  wish(layer, {});
}

void StoreWishes::pass(int layer) {
  for (const auto& [id, record] : open_) {
    if (id.layer < layer) record->add(false);
  }
  std::erase_if(open_, [&](const OpenGuess& guess) { return guess.id.layer < layer; });
  while (!wishes_.empty() && wishes_.front().layer < layer) wishes_.pop_front();
}

}  // namespace terrace
