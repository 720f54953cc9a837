#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "model/checkpoint.h"
#include "model/draft_head.h"
#include "model/pieces.h"
#include "model/step_tables.h"

namespace terrace::model {

/// Consecutive layers of a model on one device. The first stage embeds the tokens. The last has the head and the draft
/// head. Any other hands its residual on through RAM, so no device needs to reach another.
class Stage {
 public:
  /// Makes the operations of the layers from `first` to before `end`, and calls `made` after each layer and each head.
  Stage(
      const Checkpoint& checkpoint, ops::Device& device, const ops::Capacity& capacity, int first, int end,
      const std::function<void()>& made = [] {});

  /// Also finishes the device's loading.
  void finish_loading();

  /// Takes the rows that the stage before has just run, which is then free to run again.
  void receive(ops::Path path, const Stage& before);
  void run(ops::Path path, const Piece& piece);
  /// See `StepTables::expect`.
  void expect(std::span<const int32_t> sequence, std::span<const int32_t> guesses) {
    if (tables_) tables_->expect(sequence, guesses);
  }

  /// The RAM through which it hands its residual on.
  int64_t parcel_bytes() const;
  const ops::Step& step() const { return step_; }
  /// These two are null unless it is the last.
  ops::Head* head() const { return head_.get(); }
  DraftHead* draft_head() const { return draft_head_.get(); }

 private:
  void apply_layers();

  const Weights& weights_;
  ops::Device& device_;
  int most_rows_;
  bool embeds_, injects_ = false;

  ops::Residual residual_;
  ops::Rows x_;
  std::vector<Layer> layers_;
  std::unique_ptr<ops::Read> head_read_;
  std::unique_ptr<ops::Head> head_;
  std::unique_ptr<DraftHead> draft_head_;

  std::optional<StepTables> tables_;
  std::shared_ptr<float> parcel_;
  ops::Step step_;
};

}  // namespace terrace::model
