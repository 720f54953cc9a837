#include "backend/gpu/host_cache.h"

#include <array>

namespace terrace::gpu {
namespace {

/// Each has 8 KB in flight, and together they have many times what fills the link.
constexpr int kMostBlockFetchers = 128;

}  // namespace

bool HostCache::takes(const ops::AttentionWeights& weights) const {
  const ops::Capacity& capacity = context_.capacity();
  return capacity.resident_tokens > 0 && capacity.resident_tokens < int64_t{capacity.pages} * ops::kPageTokens &&
         weights.indexer && capacity.context / weights.indexer->block_tokens > weights.indexer->blocks;
}

uint16_t* HostCache::lendable(int count, int64_t each, const std::function<int()>& needed) {
  auto* array = context_.storage().allocate<uint16_t>(count * each);
  context_.expect_idle(std::as_writable_bytes(std::span(array, count * each)),
                       [=] { return std::min(count, needed()) * each * int64_t{sizeof(uint16_t)}; });
  return array;
}

kernels::BlockSlots HostCache::add(const kernels::AttentionLayer& layer) {
  Storage& storage = context_.storage();
  const int tokens = layer.indexer.keys.block_tokens, page_blocks = layer.indexer.keys.page_blocks();
  const int count = ceil_div(context_.capacity().resident_tokens, tokens);
  const int64_t token_values = int64_t{layer.cache.heads} * layer.cache.line_pitch();
  const auto in_use = [this, page_blocks] { return context_.reached_pages() * page_blocks; };
  const kernels::BlockSlots slots{
      .keys = lendable(count, tokens * token_values, in_use),
      .values = lendable(count, tokens * token_values, in_use),
      .directory = storage.allocate<int32_t>(int64_t{context_.capacity().pages} * page_blocks),
      .owners = storage.allocate<int32_t>(count),
      .uses = storage.allocate<uint32_t>(count),
      .count = count,
      .clock = storage.allocate<kernels::BlockSlots::Clock>(1)};
  directories_.emplace_back(slots.directory, page_blocks);
  page_values_ = std::max(page_values_, ops::kPageTokens * token_values);
  return slots;
}

void HostCache::finish_loading() {
  if (directories_.empty()) return;
  const auto in_use = [this] { return context_.prompt_pages(); };
  staged_keys_ = lendable(context_.capacity().pages, page_values_, in_use);
  staged_values_ = lendable(context_.capacity().pages, page_values_, in_use);
  marks_.by_block = context_.storage().allocate<uint32_t>(context_.capacity().context);
  counts_ = context_.storage().allocate<kernels::BlockCounts>(1);
}

void HostCache::forget_written(const kernels::AttentionLayer& layer, const kernels::BlockSlots& slots, int rows) {
  const kernels::PlaceBlocks task{.step = layer.step, .indexer = layer.indexer, .slots = slots, .rows = rows};
  context_.launch({"attention.place"}, task, {}, task.kSharedBytes);
}

void HostCache::forget_page(int page) {
  static constexpr std::array<int32_t, ops::kPageTokens> kNoSlots{};
  for (const std::span<int32_t> first : directories_) {
    context_.runtime().copy(first.data() + page * first.size(), kNoSlots.data(), first.size_bytes());
  }
}

void HostCache::bring(const kernels::AttentionLayer& layer, const kernels::BlockSlots& slots, int rows,
                      kernels::BlockArrival* arrivals) {
  const kernels::PlaceBlocks place{.step = layer.step,
                                   .indexer = layer.indexer,
                                   .slots = slots,
                                   .rows = rows,
                                   .reached_pages = context_.step().reached_pages,
                                   .arrivals = arrivals,
                                   .counts = counts_};
  context_.launch({"attention.place"}, place, {}, place.kSharedBytes);
  const kernels::FetchBlocks fetch{.step = layer.step,
                                   .cache = layer.cache,
                                   .slots = slots,
                                   .block_tokens = layer.indexer.keys.block_tokens,
                                   .arrivals = arrivals};
  context_.launch({"attention.fetch"}, fetch, {std::min(kMostBlockFetchers, layer.indexer.blocks)});
}

void HostCache::stage(const kernels::AttentionLayer& layer, const ops::Run& run, int first_row, bool only_selected) {
  // A new mark spares clearing the old ones. If they ever come round, more is copied.
  ++marks_.mark;
  if (only_selected) {
    const kernels::MarkBlocks task{.indexer = layer.indexer, .first_row = first_row, .marks = marks_};
    context_.launch({"attention.place"}, task, {run.count});
  }
  const int tokens = layer.indexer.keys.block_tokens;
  const kernels::StageBlocks task{.step = layer.step,
                                  .cache = layer.cache,
                                  .stage = staged(layer.cache),
                                  .block_tokens = tokens,
                                  .first_row = first_row,
                                  .first_unmarked = only_selected ? run.position / tokens : 0,
                                  .marks = marks_};
  context_.launch({"attention.fetch"}, task, {ceil_div(run.position + run.count, tokens)});
}

KvCache HostCache::staged(KvCache cache) const {
  cache.keys = staged_keys_;
  cache.values = staged_values_;
  return cache;
}

ops::KvTraffic HostCache::traffic() const {
  if (counts_ == nullptr) return {};
  kernels::BlockCounts counts{};
  context_.runtime().copy(&counts, counts_, sizeof counts);
  context_.runtime().finish();
  return {counts.wanted, counts.found, counts.fetched};
}

}  // namespace terrace::gpu
