// Attention over a cache of f16 or of codes. A token's keys are taken in chunks whose bounds depend on its position
// alone.

#include <limits>
#include <optional>

#include "backend/cpu/indexer.h"
#include "backend/cpu/operations.h"
#include "backend/cpu/rotation.h"
#include "ops/kv_codes.h"

namespace terrace::cpu {
namespace {

static_assert(ops::kPageTokens % kMaxKeys == 0, "a chunk of consecutive keys lies in one page");

/// A decode step has few rows, so each row's chunks are dealt in turn to this many parts, which threads can share.
constexpr int kDecodeParts = 16;

class Attention final : public ops::Block, Operation {
 public:
  Attention(Context& context, ops::AttentionWeights weights) : Operation(context), weights_(std::move(weights)) {
    if (weights_.indexer) indexer_.emplace(context, layout_, weights_);
    places_.reserve(context.capacity.rows);
    batches_.reserve(context.capacity.rows);
  }

  void apply(const ops::Step& step, const ops::Rows& x, const ops::Rows& y) override {
    const int rows = step.rows(), kv_heads = weights_.kv_heads;
    fill_cache(step, x, true);
    for (const ops::PageCopy& share : step.shares) copy(share);
    for (const ops::PageCopy& keep : step.keeps) copy(keep);
    if (indexer_) indexer_->select(places_);
    // Later tokens see more keys, so they start first.
    context_.for_each(std::ssize(batches_) * kv_heads * parts_, [&](int task, int thread) {
      attend(batches_.rbegin()[task / parts_ / kv_heads], task / parts_ % kv_heads, task % parts_, thread);
    });
    context_.for_rows(rows, out_.columns, [&](int row) { finish_heads(row); });
    context_.multiply({heads_.product(out_, rows, y.values, y.width)});
  }

  void absorb(const ops::Step& step, const ops::Rows& x, const ops::Rows& /*y*/) override {
    fill_cache(step, x, false);
  }

 private:
  /// Consecutive rows of a run that read the cache together.
  struct Batch {
    int first_row, rows;
  };

  bool is_sparse(int position) const { return indexer_ && indexer_->limits(position); }

  int keys_seen(int position) const {
    if (!is_sparse(position)) return position + 1;
    return weights_.indexer->blocks * weights_.indexer->block_tokens + (position + 1) % weights_.indexer->block_tokens;
  }

  int chunks_of(int keys) const { return ceil_div(keys + weights_.lead, kMaxKeys); }
  int parts_of(int position) const { return std::min(parts_, chunks_of(keys_seen(position))); }

  void fill_cache(const ops::Step& step, const ops::Rows& x, bool with_queries) {
    const int rows = step.rows(), asking = with_queries ? rows : 0;
    plan(step);
    prepare(step, x, x_);
    Product products[5] = {x_.product(query_, asking, raw_queries_), x_.product(key_, rows, raw_keys_),
                           x_.product(value_, rows, raw_values_)};
    if (indexer_) {
      products[3] = indexer_->queries(x_, asking);
      products[4] = indexer_->keys(x_, rows);
    }
    context_.multiply(std::span(products, indexer_ ? 5 : 3));
    if (indexer_) indexer_->pool_keys(places_);
    context_.for_rows(rows, query_.rows, [&](int row) { prepare_heads(row, with_queries ? weights_.heads : 0); });
  }

  void plan(const ops::Step& step) {
    places_.clear();
    batches_.clear();
    int most_keys = 1;
    for (const ops::Run& run : step.runs) {
      for (int position = run.position; position < run.position + run.count; ++position) {
        if (position == run.position || is_sparse(position) || (batches_.back().rows + 1) * group_ > kMaxInputs) {
          batches_.push_back({static_cast<int>(places_.size()), 0});
        }
        ++batches_.back().rows;
        places_.push_back({&run, position});
        most_keys = std::max(most_keys, keys_seen(position));
      }
    }
    parts_ = step.path == ops::Path::decode ? std::min(kDecodeParts, chunks_of(most_keys)) : 1;
  }

  /// Numbers the step's queries so that those of a batch and a cached head are consecutive.
  int64_t query_index(int row, int head, int part = 0) const {
    return ((part * weights_.kv_heads + head / group_) * std::ssize(places_) + row) * group_ + head % group_;
  }

  int64_t cache_offset(const ops::Run& run, int kv_head, int position) const {
    const int place = position + weights_.lead;
    const int64_t page = run.pages[place / ops::kPageTokens];
    return ((page * weights_.kv_heads + kv_head) * ops::kPageTokens + place % ops::kPageTokens) * pitch_;
  }

  /// The pages that runs name.
  uint16_t* working_pages(uint16_t* own, uint16_t*& scratch) const {
    if (!context_.capacity.encodes()) return own;
    if (scratch == nullptr) scratch = context_.arena.allocate<uint16_t>(context_.capacity.scratch_pages * page_size_);
    return scratch;
  }

  void copy(const ops::PageCopy& copy) const {
    const int first_own = context_.capacity.scratch_pages;
    for (const auto& arrays : {std::pair(keys_, own_keys_), std::pair(values_, own_values_)}) {
      const auto start = [&](int page) {
        return page < first_own ? arrays.first + page * page_size_ : arrays.second + (page - first_own) * page_size_;
      };
      for (int64_t head = 0; head < weights_.kv_heads; ++head) {
        const int64_t at = (head * ops::kPageTokens + copy.first) * pitch_;
        std::copy_n(start(copy.from) + at, copy.count * pitch_, start(copy.to) + at);
      }
    }
  }

  /// Sets a row's first `queries` queries, and caches its keys and values.
  void prepare_heads(int row, int queries) const {
    const auto [run, position] = places_[row];
    const Rotation rotation(weights_.rope, position, rotations_[row]);
    const auto pad = [&](const float* head, float* padded) {
      std::fill(std::copy_n(head, size_, padded), padded + padded_, 0.0F);
    };
    const auto turn = [&](const float* head, const ops::Vector& norm, float* padded) {
      pad(head, padded);
      if (!norm.empty()) context_.normalise(padded, norm.data(), weights_.epsilon, padded, size_);
      rotation.apply(padded);
    };
    for (int h = 0; h < queries; ++h) {
      float* query = queries_[query_index(row, h)];
      turn(raw_queries_[row] + h * query_stride_, weights_.query_norm, query);
      kernels_.scale(1 / std::sqrt(static_cast<float>(size_)), query, nullptr, query, size_);
    }
    const auto cache = coded_ ? kernels_.to_codes : kernels_.to_f16;
    for (int h = 0; h < weights_.kv_heads; ++h) {
      const int64_t at = cache_offset(*run, h, position);
      turn(raw_keys_[row] + h * size_, weights_.key_norm, uncached_[row]);
      cache(uncached_[row], keys_ + at, padded_);
      pad(raw_values_[row] + h * size_, uncached_[row]);
      cache(uncached_[row], values_ + at, padded_);
    }
  }

  void attend(const Batch& batch, int kv_head, int part, int thread) const {
    const auto [run, position] = places_[batch.first_row];
    const int queries = batch.rows * group_, keys = keys_seen(position + batch.rows - 1);
    const int64_t at = query_index(batch.first_row, kv_head * group_, part);
    const PartialAttention partial{weighted_[at], tops_[at], totals_[at]};
    std::fill_n(partial.weighted, queries * padded_, 0.0F);
    std::fill_n(partial.top, queries, -std::numeric_limits<float>::infinity());
    std::fill_n(partial.total, queries, 0.0F);

    for (int start = part * kMaxKeys - weights_.lead; start < keys; start += parts_ * kMaxKeys) {
      const int first = std::max(start, 0);
      const int64_t offset = cache_offset(*run, kv_head, first);
      AttentionChunk chunk{padded_,
                           queries_[query_index(batch.first_row, kv_head * group_)],
                           queries,
                           group_,
                           keys_ + offset,
                           values_ + offset,
                           std::min(start + kMaxKeys, keys) - first,
                           keys_seen(position) - first};
      if (is_sparse(position) || coded_) gather(batch.first_row, kv_head, first, thread, chunk);
      kernels_.attend(chunk, partial);
    }
  }

  /// Points `chunk` at f16 copies of the keys and values that a row sees, from number `first` on.
  void gather(int row, int kv_head, int first, int thread, AttentionChunk& chunk) const {
    const int block = is_sparse(places_[row].position) ? weights_.indexer->block_tokens : 0;
    const auto read = [&](const uint16_t* line, uint16_t* halves) {
      if (coded_) return kernels_.from_codes(line, halves, padded_);
      std::copy_n(line, padded_, halves);
    };
    uint16_t *keys = gathered_[2 * thread], *values = gathered_[2 * thread + 1];
    for (int k = 0; k < chunk.key_count; ++k) {
      const int index = first + k;
      const int position = block > 0 ? indexer_->selection(row)[index / block] * block + index % block : index;
      const int64_t offset = cache_offset(*places_[row].run, kv_head, position);
      read(keys_ + offset, keys + k * padded_);
      read(values_ + offset, values + k * padded_);
    }
    chunk.keys = keys;
    chunk.values = values;
  }

  /// Merges the parts of a row's heads, and gates them.
  void finish_heads(int row) const {
    const int parts = parts_of(places_[row].position);
    std::fill_n(merged_[row], out_.columns, 0.0F);
    for (int h = 0; h < weights_.heads; ++h) {
      float* head = merged_[row] + h * size_;
      float top = -std::numeric_limits<float>::infinity(), total = 0;
      for (int part = 0; part < parts; ++part) top = std::max(top, *tops_[query_index(row, h, part)]);
      for (int part = 0; part < parts; ++part) {
        const int64_t at = query_index(row, h, part);
        const float share = std::exp(*tops_[at] - top);
        total += share * *totals_[at];
        kernels_.add_scaled(share, weighted_[at], head, size_);
      }
      kernels_.scale(1 / total, head, nullptr, head, size_);
      if (weights_.gated) kernels_.sigmoid_gate(raw_queries_[row] + h * query_stride_ + size_, head, size_);
    }
    heads_.set(row, merged_[row]);
  }

  ops::AttentionWeights weights_;
  int size_ = weights_.head_size, padded_ = round_up(size_, kPaddedValues);
  int group_ = weights_.heads / weights_.kv_heads, query_stride_ = weights_.gated ? 2 * size_ : size_;
  Matrix query_ = context_.load(weights_.query), key_ = context_.load(weights_.key);
  Matrix value_ = context_.load(weights_.value), out_ = context_.load(weights_.out);
  std::optional<Indexer> indexer_;

  bool coded_ = context_.capacity.caches_codes();
  int pitch_ = coded_ ? kv_codes::line_bytes(padded_) / 2 : padded_;
  int64_t page_size_ = int64_t{weights_.kv_heads} * ops::kPageTokens * pitch_;
  uint16_t* own_keys_ = context_.keep<uint16_t>(context_.kept.pages, page_size_);
  uint16_t* own_values_ = context_.keep<uint16_t>(context_.kept.pages, page_size_);
  uint16_t* keys_ = working_pages(own_keys_, context_.kept.scratch_keys);
  uint16_t* values_ = working_pages(own_values_, context_.kept.scratch_values);

  std::vector<Place> places_;
  std::vector<Batch> batches_;
  int parts_ = 1;

  int64_t rows_ = context_.capacity.rows;
  int64_t decode_rows_ =
      context_.capacity.encodes() ? 0 : std::min(rows_, int64_t{context_.capacity.sequences} * ops::kMaxWindow);
  int64_t partials_ = std::max(rows_, decode_rows_* kDecodeParts) * weights_.heads;
  Operand x_ = step_operand(
      query_.columns, {query_.type, key_.type, value_.type, weights_.indexer ? weights_.indexer->query.type : key_.type,
                       weights_.indexer ? weights_.indexer->key.type : key_.type});
  Operand heads_ = step_operand(out_.columns, {out_.type});
  Scratch<float> raw_queries_ = step_rows(query_.rows), raw_keys_ = step_rows(key_.rows),
                 raw_values_ = step_rows(value_.rows);
  Scratch<float> rotations_ = step_rows(size_), uncached_ = step_rows(padded_), merged_ = step_rows(out_.columns);
  Scratch<float> queries_ = layout_.take(rows_ * weights_.heads, padded_), weighted_ = layout_.take(partials_, padded_);
  Scratch<float> tops_ = layout_.take(partials_, 1), totals_ = layout_.take(partials_, 1);
  Scratch<uint16_t> gathered_ = layout_.take<uint16_t>(2 * context_.pool.threads(), kMaxKeys* padded_);
};

}  // namespace

std::unique_ptr<ops::Block> make_operation(Context& context, const ops::AttentionWeights& weights) {
  return std::make_unique<Attention>(context, weights);
}

}  // namespace terrace::cpu
