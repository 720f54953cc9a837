#include "backend/gpu/operations/prompt_attention.h"

#include <limits>

#include "backend/gpu/kernels/wide_arguments.h"
#include "backend/gpu/operations/cache_twins.h"

namespace terrace::gpu {
namespace {

using kernels::AttentionLayer;
using kernels::IndexerLayer;

/// A prompt's rows are scored in batches, so that long contexts need no more memory than this for it.
constexpr int64_t kScoreBytes = int64_t{128} << 20;
/// The keys that a block of the scorer takes for one copy of its queries.
constexpr int kScoredKeys = 1024;
constexpr int kNever = std::numeric_limits<int>::max();

/// The position of the first row that sees only some keys.
int first_selecting(const Context& context, const IndexerLayer& indexer) {
  const int64_t position = (int64_t{indexer.blocks} + 1) * indexer.keys.block_tokens - 1;
  return indexer.heads > 0 && position < context.capacity().context ? static_cast<int>(position) : kNever;
}

/// The position from which a row gathers its selected keys. Before it, that takes longer than to pass over all keys
/// together with other rows, by as much as the chip's matrix units outrun its cache.
int first_gathering(const Context& context, const IndexerLayer& indexer) {
  const Chip& chip = context.runtime().chip();
  const int64_t factor = chip.amd ? 1 : chip.wide_kernels ? 8 : 2;
  return static_cast<int>(std::min<int64_t>(factor * first_selecting(context, indexer), context.capacity().context));
}

int mark_words(const Context& context, const IndexerLayer& indexer) {
  const int end = first_gathering(context, indexer);
  return first_selecting(context, indexer) < end ? ceil_div(end, 32) : 0;
}

/// The most teams, up to `teams`, whose shared memory fits.
template <class Task>
int teams_that_fit(const Context& context, const Task& task, int teams = Task::kMaxTeams) {
  while (teams > 1 && task.shared_bytes(teams) > static_cast<int>(context.runtime().chip().shared_bytes)) --teams;
  return teams;
}

void select(Context& context, const AttentionLayer& layer, int first_row, int rows, int blocks, const Columns& scores) {
  const kernels::ScoreTiles score{
      .step = layer.step, .indexer = layer.indexer, .first_row = first_row, .rows = rows, .scores = scores};
  const int teams = teams_that_fit(context, score);
  context.launch({"indexer.score"}, score, {ceil_div(blocks, kScoredKeys), ceil_div(rows, +score.kRows)},
                 score.shared_bytes(teams), teams);
  const kernels::SelectBlocks task{
      .step = layer.step, .indexer = layer.indexer, .first_row = first_row, .scores = scores};
  context.launch({"indexer.select"}, task, {rows}, task.kSharedBytes);
}

/// `queries` is the most that any run has for one cached head.
template <int kSize>
void launch_flash(Context& context, const kernels::FlashWork& work, int queries, int runs) {
  const Stage stage{"attention.attend"};
  const auto grid = [&](int each) {
    return Grid{ceil_div(queries, each) * work.layer.cache.heads, ceil_div(work.layer.cache.head_size, kSize), runs};
  };
  if (context.runtime().chip().wide_kernels && work.layer.cache.head_size == kSize) {
    const kernels::WideFlash<kSize> task{.work = work};
    return launch_for(work.layer.cache, context, stage, task, grid(task.kQueries), task.kSharedBytes);
  }
  const kernels::Flash<kSize> task{.work = work};
  const int teams = teams_that_fit(context, task, std::min(+task.kMaxTeams, ceil_div(queries, 16)));
  launch_for(work.layer.cache, context, stage, task, grid(16 * teams), task.shared_bytes(teams), teams);
}

}  // namespace

PromptSelection lay_out_selection(const Context& context, Workspace& workspace, const IndexerLayer& indexer) {
  const int rows = context.most_rows(ops::Path::prompt);
  const int blocks = round_up(context.capacity().context / indexer.keys.block_tokens + 1, 4);
  const auto scored_rows = static_cast<int>(std::clamp<int64_t>(kScoreBytes / 4 / blocks, 1, rows));
  return {workspace.columns(scored_rows, blocks), scored_rows,
          workspace.take<uint32_t>(rows, mark_words(context, indexer))};
}

void attend_prompt(Context& context, const ops::Step& step, const AttentionLayer& layer,
                   const PromptSelection& selection, HostCache* host, const Input& out) {
  AttentionLayer on_device = layer;
  if (host != nullptr) on_device.cache = host->staged(layer.cache);
  const IndexerLayer& indexer = layer.indexer;
  const int selecting = first_selecting(context, indexer), gathering = first_gathering(context, indexer);
  const int group = layer.heads / layer.cache.heads;
  int first_row = 0, most_shared_rows = 0, marked_end = 0;
  for (const ops::Run& run : step.runs) {
    const auto rows_before = [&](int position) { return std::clamp(position - run.position, 0, run.count); };
    for (int done = rows_before(selecting); done < run.count; done += selection.scored_rows) {
      const int rows = std::min(selection.scored_rows, run.count - done);
      select(context, layer, first_row + done, rows, (run.position + done + rows) / indexer.keys.block_tokens,
             selection.scores);
    }
    const int shared_rows = rows_before(gathering);
    if (host != nullptr) host->stage(layer, run, first_row, shared_rows == 0);
    if (shared_rows < run.count) {
      const kernels::Attend task{.layer = on_device,
                                 .first_row = first_row + shared_rows,
                                 .rows = run.count - shared_rows,
                                 .rows_each = 1,
                                 .out = out};
      launch_gathering(context, {"attention.gather"}, task, {},
                       {task.rows, layer.cache.heads * ceil_div(group, +task.kQueries)});
    }
    if (rows_before(selecting) < shared_rows) marked_end = std::max(marked_end, run.position + shared_rows);
    most_shared_rows = std::max(most_shared_rows, shared_rows);
    first_row += run.count;
  }
  if (most_shared_rows == 0) return;

  const kernels::KeyMarks marks{selection.marks, mark_words(context, indexer), selecting};
  if (marked_end > 0) {
    const kernels::MarkKeys task{.step = layer.step, .indexer = indexer, .marks = marks, .end = gathering};
    context.launch({"indexer.select"}, task, {step.rows()}, marked_end / indexer.keys.block_tokens + 1);
  }
  const auto launch =
      layer.cache.head_size <= 128 || context.runtime().chip().amd ? launch_flash<128> : launch_flash<256>;
  launch(context, {on_device, marks, gathering, out}, most_shared_rows * group, static_cast<int>(step.runs.size()));
}

}  // namespace terrace::gpu
