#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ops/audit.h"
#include "ops/observable.h"
#include "ops/regions.h"
#include "ops/step.h"
#include "ops/tiers.h"
#include "ops/weights.h"

namespace terrace::ops {

/// A vector for each row of a step, in memory that its device owns and alone may touch.
struct Rows {
  float* values = nullptr;
  int width = 0;
  void* rounded = nullptr;  ///< the device's own copy in a narrower format, if it keeps one
};

/// The residual streams R[c] = streams[c] + gains[c] * update. A block's output waits in `update`, so that the next
/// read can add it in the pass that it makes anyway.
struct Residual {
  Rows streams, gains, update;
};

/// Adds the update to the streams, writes a block's input `x`, and sets the gains for that block's output.
class Read {
 public:
  virtual ~Read() = default;
  virtual void apply(const Step& step, const Residual& residual, const Rows& x) = 0;
};

/// A mixer or feed-forward block, with its state for every slot.
class Block {
 public:
  virtual ~Block() = default;
  virtual void apply(const Step& step, const Rows& x, const Rows& y) = 0;
  /// Changes the state as `apply` does, and leaves `y` unspecified.
  virtual void absorb(const Step& step, const Rows& x, const Rows& y) { apply(step, x, y); }
};

/// Starts the residual of a draft step from its embeddings and its `sources`. `hidden` may be the residual's streams.
class Join {
 public:
  virtual ~Join() = default;
  virtual void apply(const Step& step, const Rows& hidden, const Residual& residual) = 0;
};

/// Adds the update and then a term of its own to the streams, and leaves the update zero.
class Injection {
 public:
  virtual ~Injection() = default;
  virtual void apply(const Step& step, const Residual& residual) = 0;
};

struct Leader {
  float logit;
  int32_t token;
};

inline constexpr int kLeaders = 64;

/// logits = W·x for the step's `outputs`, which are numbered from 0 here. Results stay until the next step.
class Head {
 public:
  virtual ~Head() = default;
  virtual void apply(const Step& step, const Rows& x) = 0;

  /// Called while loading. Draft steps may then give -∞ for the tokens that a cheaper ranking finds unlikely.
  virtual void allow_shortlists() {}

  /// The others are called after `Device::run`.
  virtual std::span<const float> logits(int output) = 0;
  /// The token with the largest logit, ties going to the lower id; -1 if any logit is NaN.
  virtual int32_t best(int output) = 0;

  /// After a trunk's step: `kLeaders` tokens or more, in no order, whose logits are larger than all others. Empty if
  /// the device has no cheaper way to them than `logits`, or if any logit is NaN.
  virtual std::span<const Leader> leaders(int /*output*/) { return {}; }

  /// After a draft step: about the probability of the best token; 0 if there is none.
  virtual float chance(int output) {
    constexpr float kNegligible = -20;
    const int32_t token = best(output);
    const std::span<const float> row = logits(output);
    if (token < 0 || !std::isfinite(row[token])) return 0;
    float total = 0;
    for (const float logit : row) {
      if (logit - row[token] > kNegligible) total += std::exp(logit - row[token]);
    }
    return 1 / total;
  }
};

/// A back end. A model makes its operations once, calls `finish_loading`, and then runs steps, on one thread at a time.
/// Operations and rows must not outlive their device. Every failure is an `Error`.
class Device : public Observable {
 public:
  /// From now on, reports allocations and launches to `audit`, which outlives the device.
  virtual void audit(Audit& /*audit*/) {}

  virtual Rows make_rows(int width) = 0;
  virtual std::unique_ptr<Read> make(const NormWeights& weights) = 0;
  virtual std::unique_ptr<Read> make(const HyperWeights& weights) = 0;
  virtual std::unique_ptr<Injection> make(const NgramWeights& weights) = 0;
  virtual std::unique_ptr<Block> make(const DeltaNetWeights& weights) = 0;
  virtual std::unique_ptr<Block> make(const AttentionWeights& weights) = 0;
  virtual std::unique_ptr<Block> make(const FeedForwardWeights& weights) = 0;
  virtual std::unique_ptr<Block> make(const MixtureWeights& weights) = 0;
  virtual std::unique_ptr<Join> make(const JoinWeights& weights) = 0;
  virtual std::unique_ptr<Head> make_head(const MatrixView& weights) = 0;

  /// Reserves working memory. No step allocates after this.
  virtual void finish_loading() {}

  /// After `finish_loading`: room for a step's `embeddings` that spares the device a copy, or null. It may be written
  /// once the last step's results have been read.
  virtual std::byte* inbox() { return nullptr; }

  /// Runs a step, whose results can then be read. Which operations `operations` applies, and to which rows, depends
  /// only on `draft` and the numbers of rows and outputs, so a device may record it once and replay it.
  virtual void run(const Step& /*step*/, const std::function<void()>& operations) { operations(); }

  /// An operation: sets every stream to the row's embedding, and the gains and the update to zero.
  virtual void embed(const Step& step, const Residual& residual) = 0;

  /// An operation: moves the rows that are the step's outputs to the front of the residual, in order.
  virtual void narrow(const Step& step, const Residual& residual) = 0;

  /// Checkpoints, between steps. A slot's state saved after a prompt step can be loaded into any slot. With pages that
  /// hold the same tokens, the sequence then continues with the same bytes. No run writes to a page that ends before
  /// it.
  int64_t state_bytes() const { return kept().slots.bytes(); }
  int64_t page_bytes() const { return kept().pages.bytes(); }
  void save_state(int slot, std::span<std::byte> saved) { save(kept().slots, slot, saved); }
  void load_state(int slot, std::span<const std::byte> saved) { load(kept().slots, slot, saved); }
  void save_page(int page, std::span<std::byte> saved) { save(kept().pages, page, saved); }
  void load_page(int page, std::span<const std::byte> saved) { load(kept().pages, page, saved); }

  /// Copy whole rows, from row 0, between steps. `write` prepares them for a step on `path`.
  virtual void write(Path path, std::span<const float> values, const Rows& rows) = 0;
  virtual void read(const Rows& rows, std::span<float> values) = 0;
  /// RAM that those two reach at full speed. It must not outlive the device.
  virtual std::shared_ptr<float> make_parcel(int64_t values) {
    const auto parcel = std::make_shared<std::vector<float>>(values);
    return {parcel, parcel->data()};
  }

  /// After `finish_loading`. Without an expert cache all of it counts as fixed.
  virtual MemoryNeeds memory_needs() const { return {}; }

 private:
  virtual const Kept& kept() const = 0;

  /// These two suit a device that works in RAM.
  virtual void save(const Regions& regions, int index, std::span<std::byte> saved) {
    regions.for_each(index, saved, [&](auto part, size_t at) { std::ranges::copy(part, saved.data() + at); });
  }
  virtual void load(const Regions& regions, int index, std::span<const std::byte> saved) {
    regions.for_each(index, saved,
                     [&](auto part, size_t at) { std::copy_n(saved.data() + at, part.size(), part.data()); });
  }
};

}  // namespace terrace::ops
