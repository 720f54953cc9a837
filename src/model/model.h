#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "model/stage.h"

namespace terrace::model {

/// Where a model's layers go, and how they get there.
struct Placement {
  struct Part {
    ops::Device* device;
    int layers;
  };
  std::vector<Part> parts;  ///< in the order of their layers
  /// With several parts, a prompt is cut into pieces of this many rows or more, so that all of them work at once.
  int least_piece_rows = 1;
  bool releases_pages = false;  ///< loading keeps only about one layer of the files in resident memory
  bool drops_cache = false;     ///< and in the page cache too
  /// Gets the share of the layers and heads that have been made.
  std::function<void(double share)> made = [](double /*share*/) {};
};

/// A checkpoint loaded on one device or several. All must outlive it.
class Model {
 public:
  /// Makes the operations and finishes the devices' loading. `capacity` is what each device was opened with.
  Model(const Checkpoint& checkpoint, const Placement& placement, const ops::Capacity& capacity);
  Model(const Checkpoint& checkpoint, ops::Device& device, const ops::Capacity& capacity, bool release_pages = false)
      : Model(checkpoint, {.parts = {{&device, checkpoint.config().layers}}, .releases_pages = release_pages},
              capacity) {}

  /// Runs one step, whose rows are the inputs' tokens in order. The rows in `outputs`, ascending, get logits. On
  /// several devices a prompt step may have more rows than the capacity.
  void forward(ops::Path path, std::span<const Input> inputs, std::span<const int32_t> outputs);

  /// Holds the logits of the last step.
  ops::Head& head() { return *stages_.back().head(); }

  bool has_draft_head() const { return stages_.back().draft_head() != nullptr; }

  /// Feeds the draft head, and makes the guesses that are wanted. It is called once after each `forward`, on either
  /// path, with the runs that go on, and after the logits have been read, since it overwrites them.
  void draft(std::span<const DraftInput> inputs);

  /// Holds the logits of the deepest guesses that `draft` made.
  ops::Head& draft_logits() { return stages_.back().draft_head()->head(); }

 private:
  void load(const Placement& placement);
  void check(ops::Path path, std::span<const Input> inputs, std::span<const int32_t> outputs) const;
  void run_wave(ops::Path path, int wave);
  void draft_early(const Piece& piece);

  const Checkpoint& checkpoint_;
  int vocabulary_;
  ops::Capacity capacity_;
  int least_piece_rows_;
  std::deque<Stage> stages_;
  ThreadPool drivers_;  ///< a thread for each stage

  std::vector<int> open_guesses_;  ///< by slot: those of its last run
  bool drafted_ = true;            ///< since the last `forward`
  std::vector<Piece> pieces_;
  std::vector<DraftInput> draft_inputs_;
};

}  // namespace terrace::model
