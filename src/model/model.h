#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/checkpoint.h"
#include "model/draft_head.h"
#include "model/step_tables.h"

namespace terrace::model {

/// A checkpoint loaded on a device. Both must outlive it.
class Model {
 public:
  /// Makes the operations and finishes the device's loading. `capacity` is what the device was opened with. With
  /// `release_pages`, loading keeps only about one layer of the files in resident memory.
  Model(const Checkpoint& checkpoint, ops::Device& device, const ops::Capacity& capacity, bool release_pages = false);

  /// Runs one step, whose rows are the inputs' tokens in order. The rows in `outputs`, ascending, get logits.
  void forward(ops::Path path, std::span<const Input> inputs, std::span<const int32_t> outputs);

  /// Holds the logits of the last step.
  ops::Head& head() { return *head_; }

  bool has_draft_head() const { return draft_head_.has_value(); }

  /// Feeds the draft head, and makes the guesses that are wanted. It is called once after each `forward`, on either
  /// path, with the runs that go on, and after the logits have been read, since it overwrites them.
  void draft(std::span<const DraftInput> inputs);

  /// Holds the logits of the deepest guesses that `draft` made.
  ops::Head& draft_logits() { return draft_head_.value().head(); }

 private:
  void check(ops::Path path, std::span<const Input> inputs, std::span<const int32_t> outputs) const;
  void apply_layers();

  const Weights& weights_;
  ops::Device& device_;
  ops::Capacity capacity_;

  std::vector<Layer> layers_;
  std::unique_ptr<ops::Read> head_read_;
  std::unique_ptr<ops::Head> head_;
  ops::Residual residual_;
  ops::Rows x_;
  std::optional<DraftHead> draft_head_;

  std::vector<int> open_guesses_;  ///< by slot: those of its last run
  bool drafted_ = true;            ///< since the last `forward`
  ops::Step step_;
  StepTables tables_;
};

}  // namespace terrace::model
