#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/step.h"

namespace terrace {

/// Lays an encoder's inputs end to end in a step, with one output for each. Where an input starts like an earlier one
/// of the step, or like the kept prefix, it takes that one's keys and values and brings only the rest as rows.
class Packer {
 public:
  /// A step has at most `chunk` rows, unless its first input alone has more.
  Packer(const ops::Capacity& capacity, int chunk) : capacity_(capacity), chunk_(chunk) {}

  /// Starts a step. The last one must have run, or else `forget` must have been called.
  void begin();
  /// False if the step has no room. `input` has from 1 to the context's tokens, and must outlive the step.
  bool add(std::span<const int32_t> input);
  /// Ends a step that has inputs. What the last has in common with `next` becomes the kept prefix, as far as it fits.
  void keep_for(std::span<const int32_t> next);
  /// Drops the kept prefix.
  void forget();

  ops::Step& step() { return step_; }
  /// One for each row.
  std::span<const int32_t> tokens() const { return tokens_; }

 private:
  /// Positions from `first` to `end`, which are within one page, and the page that has them before any copy.
  struct Origin {
    int first, end;
    int32_t page;
  };

  struct Placed {
    std::span<const int32_t> tokens;
    std::vector<int32_t> pages;  ///< none for the kept prefix
    std::vector<Origin> origins;
  };

  ops::Capacity capacity_;
  int chunk_;
  std::vector<int32_t> kept_, next_kept_;
  std::vector<Placed> placed_;  ///< the kept prefix, and then the step's inputs
  int used_pages_ = 0;
  ops::Step step_;
  std::vector<int32_t> tokens_;
};

}  // namespace terrace
