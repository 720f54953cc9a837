#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "format/matrix_view.h"

namespace terrace::ops {

/// Keys and values are cached in pages of this many tokens.
inline constexpr int kPageTokens = 256;

/// The most rows that one sequence may have in a decode step.
inline constexpr int kMaxWindow = 8;
inline constexpr int kMaxDrafts = kMaxWindow - 1;

/// How keys and values are cached.
enum class KvType { f16, int8 };

/// What a device reserves memory for. No step exceeds it.
struct Capacity {
  int sequences = 1;  ///< slots for recurrent state
  int context = 0;    ///< tokens in one sequence
  int pages = 0;      ///< cache pages, shared by all sequences
  int rows = 0;       ///< rows in a step; at least `kMaxWindow`
  int outputs = 0;    ///< rows of a step that get logits; at least `kMaxWindow`

  /// For an encoder, whose sequences end with their step, and which has no decode steps and no indexers. If there are
  /// any, runs name these pages, and all attention layers use them in turn. Each layer's own `pages` are numbered after
  /// them, and only copies reach those.
  int scratch_pages = 0;

  KvType kv = KvType::f16;
  /// If not 0, a GPU keeps the pages of sparse attention in RAM, and this many tokens of each such layer itself.
  int resident_tokens = 0;

  bool encodes() const { return scratch_pages > 0; }
  bool caches_codes() const { return kv == KvType::int8 && !encodes(); }
};

/// The two arithmetics of a device. Within one, a row's result never depends on the step's other rows, nor on how its
/// sequence was cut into steps.
enum class Path { prompt, decode };

/// Consecutive tokens of one sequence. A run that starts at position 0 starts from empty state; any other continues
/// where the slot's last run ended, less the guesses that did not stand.
struct Run {
  int slot = 0;
  int position = 0;
  int count = 0;
  std::span<const int32_t> pages;  ///< position p is cached in page `pages[p / kPageTokens]`
  int drafts = 0;                  ///< the last rows that are guesses, fewer than `count`; only in decode steps
  int accepted = 0;                ///< the guesses of the slot's last run that stood; only in decode steps
};

/// Where a row of a draft step finds its h, among the rows that the step before left.
struct HiddenSource {
  static constexpr int32_t kNone = -1;
  int32_t row = kNone;   ///< with none, the slot's kept h. Only a run's first row may use that
  int32_t keep = kNone;  ///< the row that then becomes the slot's kept h. Only a run's first row may name one
};

/// Copies the keys and values of `count` tokens, from place `first` on, to the same places of another page.
struct PageCopy {
  int32_t from, to, first, count;
};

/// One pass through the model. Its rows are the runs' tokens, in order; each run has its own slot.
struct Step {
  Path path = Path::decode;
  std::vector<Run> runs;
  std::vector<int32_t> outputs;  ///< the rows that get logits, ascending
  MatrixView embeddings;         ///< each row's entry of the token table
  MatrixView ngrams;             ///< each row's entries of the n-gram table, joined; empty without such a table

  /// A pass through the draft head, and not the trunk. Only its outputs go further than attention.
  bool draft = false;
  std::vector<HiddenSource> sources = {};  ///< for each row of a draft step

  /// For an encoder. Once an attention has cached the step's rows it makes the `shares`, then the `keeps`, and then
  /// attends. So a run may start after tokens that another run of the step brings. Within one list, no place is both
  /// read and written.
  std::vector<PageCopy> shares = {}, keeps = {};

  /// If set, `ngrams` are still on their way, and the operation that reads them calls this first. It may fail.
  std::function<void()> await_ngrams = {};

  int rows() const { return embeddings.rows; }
  /// The rows that reach feed-forward blocks.
  int mixed_rows() const { return draft ? static_cast<int>(outputs.size()) : rows(); }
};

}  // namespace terrace::ops
