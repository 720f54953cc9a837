#pragma once

#include <functional>
#include <span>
#include <vector>

#include "model/operations.h"

namespace terrace::model {

inline constexpr int32_t kNoGuess = -1;

struct DraftInput {
  /// A run of the last step. Its sequence has the rows that stood and the token after them. Its pages cover the rows
  /// that stood, and as many more positions as there are guesses.
  Input input;
  int kept = 0;                ///< the rows that stood
  std::span<int32_t> guesses;  ///< gets the tokens that follow the sequence's; up to `ops::kMaxDrafts`, or none
  /// Guessing stops once the product of the guesses' chances is below this. The rest are `kNoGuess`, with chance 0.
  float least_chance = 0;
  std::span<float> chances = {};  ///< if not empty, gets the head's probability of each guess
};

/// A multi-token prediction head. Its row at position t takes the hidden state h at t and token t + 1, and guesses
/// token t + 2.
///
/// It runs a row behind the trunk unless guesses are wanted, and each slot keeps the h that it has yet to use. So what
/// a checkpoint at position p needs of it depends on no token from p on.
class DraftHead {
 public:
  /// The rows are the trunk's, and so is `head` unless `weights` has its own.
  DraftHead(const DraftWeights& weights, ops::Device& device, const ops::Capacity& capacity,
            const ops::Residual& residual, const ops::Rows& x, ops::Head& head);

  /// Gets a sequence that wants guesses, and those so far: first none, and then each time one more.
  using Onlooker = std::function<void(std::span<const int32_t> sequence, std::span<const int32_t> guesses)>;

  /// `trunk` is the step that has just run.
  void follow(const ops::Step& trunk, std::span<const DraftInput> inputs, const Onlooker& onlooker = {});

  /// Holds the logits of the last guesses.
  ops::Head& head() { return head_; }

 private:
  /// A run that is still guessing. It is one of the last draft step's outputs.
  struct Chain {
    const DraftInput* draft;
    int32_t output = ops::HiddenSource::kNone;
    float chance = 1;  ///< that all its guesses are right
  };

  void check(const DraftInput& draft) const;
  void guess(bool first_is_made, const Onlooker& onlooker);
  /// The first position that a run which wants guesses has no entry for.
  int first_missing(const ops::Run& run) const;

  void begin(ops::Path path);
  void add_true_rows(const DraftInput& draft, int first_row, int first, int end);
  void add_guessing_row(const DraftInput& draft, int depth, int32_t hidden_row);
  void add_row(int32_t token, ops::HiddenSource source);
  void run();
  void apply();

  const DraftWeights& weights_;
  ops::Device& device_;
  ops::Capacity capacity_;
  ops::Residual residual_;
  ops::Rows x_;

  std::unique_ptr<ops::Join> join_;
  Layer layer_;
  std::unique_ptr<ops::Read> head_read_;
  std::unique_ptr<ops::Head> own_head_;
  ops::Head& head_;

  std::vector<int> guessed_from_;  ///< by slot: where its last run ended, if guesses were made from there
  std::vector<Chain> chains_;
  ops::Step step_, narrowed_;
  std::vector<std::byte> embeddings_;
};

}  // namespace terrace::model
