#pragma once

// How a device runs a model whose routed experts do not all fit in RAM. A store keeps some there, as the files have
// them, and reads the others from disk when they are needed. None of it changes a result.

#include <functional>
#include <optional>
#include <string>

#include "ops/tiers.h"

namespace terrace::ops {

inline StepKind kind_of(const Step& step) {
  return step.draft ? StepKind::draft : step.path == Path::prompt ? StepKind::prompt : StepKind::decode;
}

/// Counts run from the start, and are of each step's distinct experts.
struct StoreStatistics {
  struct Traffic {
    int64_t hits = 0, misses = 0;  ///< a miss came from the disk, ahead of need or not
    int64_t early_misses = 0;      ///< those that an earlier decode step had read, and no step had used
    int64_t missed_bytes = 0;
    int64_t read_bytes = 0;      ///< with wrong guesses, and what a device's cache sent for
    double waiting_seconds = 0;  ///< in which there was nothing to compute

    Traffic plus(const Traffic& more, int sign = 1) const {
      return {hits + sign * more.hits,
              misses + sign * more.misses,
              early_misses + sign * more.early_misses,
              missed_bytes + sign * more.missed_bytes,
              read_bytes + sign * more.read_bytes,
              waiting_seconds + sign * more.waiting_seconds};
    }
  };

  int64_t slots = 0, experts = 0;  ///< in the store; in its layers
  Traffic prompt, decode;
  int64_t guesses = 0, right_guesses = 0;  ///< reads that a guess started; those that were wanted
  std::string method;                      ///< for people
};

/// An expert that a layer's router chooses for the rows of an earlier layer.
struct ExpertGuess {
  int32_t expert;
  int32_t votes;  ///< from each row: as many as it uses for its first choice, and one for its last
};

/// Layers are numbered as in `ExpertId`. One thread visits at a time, and another may make the calls for a device's
/// cache meanwhile.
///
/// A read that fails does not stop a step, which a GPU has to finish in any case. `check` then fails.
class ExpertStore {
 public:
  using Use = std::function<void(std::span<const int32_t> group)>;

  virtual ~ExpertStore() = default;

  // ---- Loading

  virtual void add_layer(const MixtureWeights& weights) = 0;
  /// After the last layer. Returns the memory that the experts lie in: whole pages, which a device may pin.
  virtual std::span<const std::byte> allocate() = 0;
  /// Reads experts that the device lacks until the store is full. Fails if any read of the loading has failed.
  virtual void fill() = 0;

  // ---- A step

  virtual void begin_step(StepKind kind, int rows) = 0;

  /// Calls `use` with each of the `wanted` experts once, an ascending group at a time: first those that are in RAM, and
  /// then the others as they arrive. Returns false, and may leave some out, if a read of this step has failed.
  virtual bool visit(int layer, std::span<const int32_t> wanted, const Use& use) = 0;
  /// By expert. Only those that are being visited, held or offered are sure to stay where this says.
  virtual std::span<const FeedForwardWeights> experts(int layer) const = 0;

  /// Says which experts of a layer the coming visits want, in order. The layers before it are done with.
  virtual void expect(int layer, std::span<const int32_t> wanted) = 0;
  /// Whether this step should `guess`.
  virtual bool wants_guesses() const = 0;
  /// Takes the choices of `layer` for the rows of the layer `from`, which the step has reached, the most votes first.
  /// They are read while the disk has time, if their kind has often been right.
  virtual void guess(int from, int layer, std::span<const ExpertGuess> guesses) = 0;
  /// Keeps the disk busy between visits.
  virtual void tend() = 0;

  /// `uses` are those of a prompt step. Visits and `note_fetched` tell those of other steps.
  virtual void end_step(std::span<const ExpertUse> uses) = 0;
  /// Fails if a read of this step has failed. The next step tries again.
  virtual void check() const = 0;

  // ---- For a device's cache

  /// The store soon gives up an expert that stays there.
  virtual void set_on_device(ExpertId id, bool on_device) = 0;
  /// Keeps an expert in place until `release`. False if that cannot be now; one that is missing may then be sent for.
  virtual bool hold(ExpertId id) = 0;
  virtual void release(ExpertId id) = 0;

  /// Before a step's launches, but not a prompt's: offers all but the lowest ranks, so that the device can fetch them
  /// without asking. They stay in place until the next call or prompt. Tells what has changed since the last call.
  virtual void offer(const std::function<void(ExpertId id, bool is_offered)>& changed) = 0;
  /// The device has fetched an offered expert for this step, and keeps it.
  virtual void note_fetched(ExpertId id) = 0;

  // ---- For a device's cache that writes back what it gives up

  /// A slot that belongs to the device until `take_back`.
  struct Room {
    int slot;
    FeedForwardWeights expert;  ///< where its bytes go
  };

  /// From now on the store gives up an expert as soon as the device has it.
  virtual void expect_write_backs() = 0;
  /// Nothing if the store has this expert, or only better ones to give up.
  virtual std::optional<Room> make_room(ExpertId id) = 0;
  virtual void take_back(ExpertId id, const Room& room) = 0;

  // ---- For people, between steps

  virtual bool has(ExpertId id) const = 0;
  virtual StoreStatistics statistics() const = 0;
  /// Measures how many bytes a second the disk gives when many experts are read at once.
  virtual double measure_disk() = 0;
};

/// Nothing if there is no store.
inline std::optional<StoreStatistics> total_statistics(std::span<ExpertStore* const> stores) {
  if (stores.empty()) return std::nullopt;
  StoreStatistics total = stores.front()->statistics();
  for (const ExpertStore* store : stores.subspan(1)) {
    const StoreStatistics own = store->statistics();
    total.slots += own.slots;
    total.experts += own.experts;
    total.prompt = total.prompt.plus(own.prompt);
    total.decode = total.decode.plus(own.decode);
    total.guesses += own.guesses;
    total.right_guesses += own.right_guesses;
  }
  return total;
}

}  // namespace terrace::ops
