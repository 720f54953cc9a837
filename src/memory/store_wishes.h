#pragma once

#include <deque>
#include <map>
#include <span>
#include <vector>

#include "ops/store.h"

namespace terrace {

/// What a store should read ahead of a step's visits, the earliest layer first: what a prompt is going to want, or what
/// a decode step guesses. It keeps a record of each kind of guess, and lists only kinds that are mostly right.
class StoreWishes {
 public:
  bool empty() const { return wishes_.empty(); }
  ops::ExpertId front() const { return wishes_.front(); }
  void pop_front() { wishes_.pop_front(); }

  /// In place of the layer's earlier wishes.
  void wish(int layer, std::span<const int32_t> experts);
  /// Likewise, from so many layers before. A row uses `used` of the layer's experts.
  void guess(int layer, int distance, int used, std::span<const ops::ExpertGuess> guesses);
  /// All that a decode step wants of a layer, which judges the guesses at it.
  void settle(int layer, std::span<const int32_t> wanted);
  /// The layers before this one want no more.
  void pass(int layer);

 private:
  /// Fading counts. A new kind is tried.
  struct Record {
    double right = 2, made = 2;

    void add(bool was_right);
  };

  struct OpenGuess {
    ops::ExpertId id;
    Record* record;
  };

  std::deque<ops::ExpertId> wishes_;
  std::map<std::pair<int, int>, Record> records_;  ///< by distance and sureness
  std::vector<OpenGuess> open_;
  std::vector<int32_t> trusted_;
};

}  // namespace terrace
