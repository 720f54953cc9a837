#include "backend/gpu/operations/prompt_attention.h"

#include "backend/gpu/kernels/amd_arguments.h"

namespace terrace::gpu {
namespace {

using kernels::Attend;

constexpr int64_t kScoreBytes = int64_t{128} << 20;
constexpr int kMostScoreBlocks = 256;

/// Whether a row that has this many tokens up to itself sees only some of them.
bool selects(const kernels::IndexerLayer& indexer, int tokens) {
  return indexer.heads > 0 && tokens / indexer.keys.block_tokens > indexer.blocks;
}

template <class Score>
void select(Context& context, const kernels::AttentionLayer& layer, int first_row, int rows, int blocks,
            const Columns& scores) {
  const Score score{
      .step = layer.step, .indexer = layer.indexer, .first_row = first_row, .rows = rows, .scores = scores};
  const int key_blocks = std::min(kMostScoreBlocks, ceil_div(blocks, 32 * Score::kMaxTeams * Score::kKeys));
  context.launch({"indexer.score"}, score, {key_blocks, ceil_div(rows, +Score::kRows)},
                 sizeof(float) * Score::kRows * kernels::kIndexerHeads * layer.indexer.keys.size);
  const kernels::SelectBlocks task{
      .step = layer.step, .indexer = layer.indexer, .first_row = first_row, .scores = scores};
  context.launch({"indexer.select"}, task, {rows}, task.kSharedBytes);
}

void attend_run(Context& context, const ops::Run& run, int first_row, const kernels::AttentionLayer& layer,
                const Columns& scores, const Input& out) {
  const kernels::IndexerLayer& indexer = layer.indexer;
  const int batch = indexer.heads > 0 ? rows_scored_at_once(context, scores.pitch) : run.count;
  for (int done = 0; done < run.count; done += batch) {
    const int rows = std::min(batch, run.count - done), tokens = run.position + done + rows;
    if (!selects(indexer, tokens)) continue;
    const int blocks = tokens / indexer.keys.block_tokens;
    if (context.runtime().chip().few_registers) {
      select<kernels::ScoreFewRows>(context, layer, first_row + done, rows, blocks, scores);
    } else {
      select<kernels::ScoreRows>(context, layer, first_row + done, rows, blocks, scores);
    }
  }
  // Rows can share a block only if they see the same keys.
  const int group = layer.heads / layer.cache.heads;
  const int rows_each = selects(indexer, run.position + run.count) ? 1 : std::max(1, Attend::kQueries / group);
  const Attend task{.layer = layer, .first_row = first_row, .rows = run.count, .rows_each = rows_each, .out = out};
  context.launch({"attention.attend"}, task,
                 {ceil_div(run.count, rows_each), layer.cache.heads * ceil_div(group, +Attend::kQueries)},
                 task.shared_bytes());
}

}  // namespace

int rows_scored_at_once(const Context& context, int blocks) {
  return static_cast<int>(std::clamp<int64_t>(kScoreBytes / 4 / blocks, 1, context.capacity().rows));
}

void attend_prompt(Context& context, const ops::Step& step, const kernels::AttentionLayer& layer, const Columns& scores,
                   const Input& out) {
  int first_row = 0;
  for (const ops::Run& run : step.runs) {
    attend_run(context, run, first_row, layer, scores, out);
    first_row += run.count;
  }
}

}  // namespace terrace::gpu
