#include "backend/gpu/host_cache.h"
#include "backend/gpu/kernels/held_arguments.h"
#include "backend/gpu/kernels/whole_heads_arguments.h"
#include "backend/gpu/operations/cache_twins.h"
#include "backend/gpu/operations/operations.h"
#include "backend/gpu/operations/products.h"
#include "backend/gpu/operations/prompt_attention.h"
#include "backend/gpu/operations/scratch_pages.h"
#include "base/error.h"

namespace terrace::gpu {
namespace {

using kernels::Attend;

/// With more rows, some blocks start late.
constexpr int kMostRehearsedRows = 4;
constexpr int kMostScoreBlocks = 256;

std::vector<MatrixView> projections_of(const ops::AttentionWeights& weights) {
  std::vector views{weights.query, weights.key, weights.value};
  // The indexer's matrices are usually floats, with more spans to a row, so their blocks start first.
  if (weights.indexer) views.insert(views.begin(), {weights.indexer->query, weights.indexer->key});
  return views;
}

MatrixStack without_queries(const MatrixStack& projections) {
  std::vector<Matrix> kept(projections.parts + projections.count - 2, projections.parts + projections.count);
  if (projections.count > 3) kept.insert(kept.begin(), projections.parts[1]);
  return stack_of(kept);
}

kernels::IndexerLayer make_indexer(Context& context, ops::Kept& kept, const ops::IndexerWeights& weights, int lead) {
  if (weights.heads > kernels::kIndexerHeads || weights.head_size > kernels::kMaxHeadSize ||
      weights.head_size % 8 != 0) {
    fail("the GPU takes up to {} indexer heads of up to {}, a multiple of 8, not {} of {}", kernels::kIndexerHeads,
         kernels::kMaxHeadSize, weights.heads, weights.head_size);
  }
  Storage& storage = context.storage();
  const int64_t page_values = int64_t{ops::kPageTokens} / weights.block_tokens * weights.head_size;
  return {.query_norm = storage.upload(weights.query_norm),
          .key_norm = storage.upload(weights.key_norm),
          .history = keep_history(context, kept, weights.block_tokens - 1, weights.head_size),
          .keys = {keep<uint16_t>(context, kept.pages, page_values), weights.head_size, weights.block_tokens, lead},
          .heads = weights.heads,
          .blocks = weights.blocks};
}

KvCache make_cache(Context& context, ops::Kept& kept, const ops::AttentionWeights& weights, bool on_host) {
  KvCache cache{.heads = weights.kv_heads,
                .head_size = weights.head_size,
                .lead = weights.lead,
                .coded = context.capacity().caches_codes()};
  const int64_t each = int64_t{ops::kPageTokens} * cache.heads * cache.line_pitch();
  for (uint16_t** array : {&cache.keys, &cache.values}) {
    *array = on_host ? kept.pages.add(context.storage().allocate_host<uint16_t>(kept.pages.count() * each), each)
                     : keep<uint16_t>(context, kept.pages, each);
  }
  return cache;
}

kernels::AttentionLayer make_layer(Context& context, ops::Kept& kept, const ops::AttentionWeights& weights,
                                   bool on_host) {
  if (weights.head_size > kernels::kMaxHeadSize || weights.head_size % 32 != 0) {
    fail("the GPU takes attention heads of up to {}, a multiple of 32, not {}", kernels::kMaxHeadSize,
         weights.head_size);
  }
  Storage& storage = context.storage();
  const ops::Rope& rope = weights.rope;
  return {.query_norm = storage.upload(weights.query_norm),
          .key_norm = storage.upload(weights.key_norm),
          .rope = {storage.upload(rope.frequencies), static_cast<int>(rope.frequencies.size()), rope.amplitude,
                   rope.pairs == ops::RopePairs::adjacent},
          .cache = make_cache(context, kept, weights, on_host),
          .heads = weights.heads,
          .gated = weights.gated,
          .epsilon = weights.epsilon,
          .indexer =
              weights.indexer ? make_indexer(context, kept, *weights.indexer, weights.lead) : kernels::IndexerLayer{}};
}

class Attention final : public ops::Block {
 public:
  struct Buffers {
    kernels::AttentionLayer layer;
    Columns projected, scores;
    kernels::AttentionSplits splits;
    Input heads;
    PromptSelection selection;
    kernels::BlockArrival* arrivals = nullptr;
  };

  Attention(Context& context, ops::Kept& kept, HostCache& host, const ops::AttentionWeights& weights)
      : context_(context),
        host_(host.takes(weights) ? &host : nullptr),
        layer_(make_layer(context, kept, weights, host_ != nullptr)),
        slots_(host_ != nullptr ? host.add(layer_) : kernels::BlockSlots{}),
        scratch_(context, kept, layer_.cache),
        projections_(context.storage().upload_stack(projections_of(weights))),
        cached_(without_queries(projections_)),
        out_(context.storage().upload_stack({weights.out})),
        heads_(context, weights.out.columns) {
    context.reserve_for(*this);
  }

  Buffers lay_out(Workspace& workspace, ops::Path path) const {
    const int64_t rows = context_.most_rows(path), heads = rows * layer_.heads;
    Buffers buffers{.layer = layer_,
                    .projected = workspace.columns(rows, stack_width(projections_)),
                    .heads = heads_.take(workspace, path)};
    buffers.layer.queries = workspace.take<uint16_t>(heads, layer_.cache.head_size);
    if (layer_.indexer.heads > 0) {
      kernels::IndexerLayer& indexer = buffers.layer.indexer;
      indexer.queries = workspace.take<float>(rows * kernels::kIndexerHeads, indexer.keys.size);
      indexer.selected = workspace.take<int32_t>(rows, std::min(indexer.blocks, most_blocks()));
      if (path == ops::Path::decode) buffers.scores = workspace.columns(rows, most_blocks());
      if (path == ops::Path::prompt) buffers.selection = lay_out_selection(context_, workspace, indexer);
    }
    if (path == ops::Path::decode) {
      const int count = std::min(+buffers.splits.kMost, ceil_div(most_visible(), +Attend::kChunk));
      buffers.splits = {workspace.take<float>(heads * count, layer_.cache.head_size),
                        workspace.take<float>(heads * count, 2), count};
      if (host_ != nullptr) buffers.arrivals = workspace.take<kernels::BlockArrival>(rows, layer_.indexer.blocks);
    }
    return buffers;
  }

  void apply(const ops::Step& step, const ops::Rows& x, const ops::Rows& y) override {
    Buffers buffers = context_.buffers_for(*this, step.path);
    multiply(context_, "attention.project", projections_, {context_.input(x, step.path), step.rows()},
             buffers.projected);
    const auto part = [&](int index) { return part_columns(projections_, index, buffers.projected); };
    const int first = projections_.count - 3;
    buffers.layer.indexer.raw_queries = part(0);
    buffers.layer.raw_queries = part(first);
    prepare(step, buffers.layer, part(first + 1), part(first + 2), part(1));
    scratch_.copy(step);
    if (step.path == ops::Path::decode) {
      attend_decode(step.rows(), buffers);
    } else {
      forget_written(step, buffers.layer);
      attend_prompt(context_, step, buffers.layer, buffers.selection, host_, buffers.heads);
    }
    multiply(context_, "attention.out", out_, {buffers.heads, step.rows()}, columns_of(y));
  }

  void absorb(const ops::Step& step, const ops::Rows& x, const ops::Rows& /*y*/) override {
    Buffers buffers = context_.buffers_for(*this, step.path);
    multiply(context_, "attention.project", cached_, {context_.input(x, step.path), step.rows()}, buffers.projected);
    const auto part = [&](int index) { return part_columns(cached_, index, buffers.projected); };
    buffers.layer.heads = 0;
    // The indexer's queries are made all the same, of anything, and never read.
    buffers.layer.indexer.raw_queries = buffers.projected;
    prepare(step, buffers.layer, part(cached_.count - 2), part(cached_.count - 1), part(0));
    forget_written(step, buffers.layer);
  }

 private:
  int block_tokens() const { return layer_.indexer.keys.block_tokens; }
  int most_blocks() const { return round_up(context_.capacity().context / block_tokens() + 1, 4); }

  /// Whether a row that has this many tokens up to itself sees only some of them.
  bool selects(int tokens) const { return layer_.indexer.heads > 0 && tokens / block_tokens() > layer_.indexer.blocks; }

  int most_visible() const {
    const int context = context_.capacity().context;
    return selects(context) ? (layer_.indexer.blocks + 1) * block_tokens() - 1 : context;
  }

  int group() const { return layer_.heads / layer_.cache.heads; }
  int head_blocks() const { return layer_.cache.heads * ceil_div(group(), +Attend::kQueries); }

  void prepare(const ops::Step& step, kernels::AttentionLayer& layer, const Columns& keys, const Columns& values,
               const Columns& indexer_keys) {
    layer.step = context_.step().layout;
    layer.raw_keys = keys;
    layer.raw_values = values;
    layer.indexer.raw_keys = indexer_keys;
    if (step.path == ops::Path::prompt && kernels::PrepareWholeHeads::serves(layer)) {
      return context_.launch({"attention.prepare"}, kernels::PrepareWholeHeads{.layer = layer}, {step.rows()});
    }
    const kernels::AttentionPrepare task{.layer = layer};
    launch_for(layer.cache, context_, {"attention.prepare"}, task,
               {step.rows(), ceil_div(layer.jobs(), +task.kMaxTeams)}, task.kSharedBytes);
  }

  void forget_written(const ops::Step& step, const kernels::AttentionLayer& layer) {
    if (host_ != nullptr) host_->forget_written(layer, slots_, step.rows());
  }

  bool rehearses(int rows) const { return context_.runtime().chip().overlaps && rows <= kMostRehearsedRows; }

  void select(int rows, const Buffers& buffers) {
    const kernels::AttentionLayer& layer = buffers.layer;
    const kernels::ScoreRow score{
        .step = layer.step, .indexer = layer.indexer, .scores = buffers.scores, .rehearses = rehearses(rows)};
    context_.launch({"indexer.score"}, score, {std::min(kMostScoreBlocks, ceil_div(most_blocks(), +score.kKeys)), rows},
                    sizeof(float) * kernels::kIndexerHeads * layer.indexer.keys.size);
    const kernels::SelectBlocks task{.step = layer.step, .indexer = layer.indexer, .scores = buffers.scores};
    context_.launch({"indexer.select"}, task, {rows}, task.kSharedBytes);
  }

  /// The grids suit the longest context, since one recording serves every position.
  void attend_decode(int rows, const Buffers& buffers) {
    if (selects(context_.capacity().context)) select(rows, buffers);
    if (host_ != nullptr) host_->bring(buffers.layer, slots_, rows, buffers.arrivals);
    const auto attend = [&](const auto& task) {
      launch_gathering(context_, {"attention.attend"}, task, slots_, {rows, head_blocks(), buffers.splits.count});
    };
    if (context_.runtime().chip().held_kernels) {
      attend(kernels::HeldAttend{.layer = buffers.layer, .splits = buffers.splits, .rehearses = rehearses(rows)});
    } else {
      attend(Attend{.layer = buffers.layer, .rows = rows, .rows_each = 1, .splits = buffers.splits});
    }
    const int tiles = buffers.heads.width / kTileRows,
              next_part = static_cast<int>(stack_bytes(out_) / tiles / 16 * 16);
    const kernels::MergeSplits merge{
        .layer = buffers.layer,
        .splits = buffers.splits,
        .out = buffers.heads,
        .next = out_.parts[0].tiles,
        .next_part = context_.runtime().chip().overlaps && stack_bytes(out_) <= kMostPrefetchBytes ? next_part : 0};
    context_.launch({"attention.merge"}, merge, {rows, tiles}, merge.kSharedBytes);
  }

  Context& context_;
  HostCache* host_;  ///< null if the pages are on the device
  kernels::AttentionLayer layer_;
  kernels::BlockSlots slots_;
  ScratchPages scratch_;
  MatrixStack projections_, cached_, out_;
  Intermediate heads_;
};

}  // namespace

std::unique_ptr<ops::Block> make_attention(Context& context, ops::Kept& kept, HostCache& host,
                                           const ops::AttentionWeights& weights) {
  return std::make_unique<Attention>(context, kept, host, weights);
}

}  // namespace terrace::gpu
