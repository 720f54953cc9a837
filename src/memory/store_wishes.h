#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ops/store.h"

namespace terrace {

/// What a store should read ahead of a step's visits: what a prompt is going to want, or what a decode step guesses. A
/// guess has the chance that its kind has had lately.
class StoreWishes {
 public:
  /// Of those that have this chance, the one that is wanted first.
  std::optional<ops::ExpertId> first(double least_chance) const;
  void remove(ops::ExpertId id);

  /// In place of the layer's earlier wishes.
  void wish(int layer, std::span<const int32_t> experts);
  /// Likewise, from so many layers before. A row uses `used` of the layer's experts.
  void guess(int layer, int distance, int used, std::span<const ops::ExpertGuess> guesses);
  /// All that a decode step wants of a layer, which judges the guesses at it. Earlier layers want no more.
  void settle(int layer, std::span<const int32_t> wanted);
  /// The layers before this one want no more.
  void pass(int layer) { settle(layer - 1, {}); }

 private:
  /// Fading counts. A new kind is tried.
  struct Record {
    double right = 2, made = 2;

    void add(bool was_right);
  };

  struct Wish {
    ops::ExpertId id;
    double chance = 1;
  };

  struct OpenGuess {
    ops::ExpertId id;
    Record* record;
  };

  /// Returns their place.
  std::deque<Wish>::iterator remove_layer(int layer);

  std::deque<Wish> wishes_;                        ///< by layer
  std::map<std::pair<int, int>, Record> records_;  ///< by distance and sureness
  std::vector<OpenGuess> open_;
};

}  // namespace terrace
