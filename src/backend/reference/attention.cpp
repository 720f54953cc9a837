#include <algorithm>
#include <cmath>

#include "backend/reference/algebra.h"
#include "backend/reference/operations.h"
#include "backend/reference/state.h"
#include "ops/kv_codes.h"

namespace terrace::reference {
namespace {

using Positions = std::vector<int>;

void add_range(Positions& positions, int first, int end) {
  for (int position = first; position < end; ++position) positions.push_back(position);
}

Values widened(std::span<const float> values) { return {values.begin(), values.end()}; }

/// What an int8 cache gives back for a head, as ops/kv_codes.h describes it.
Values through_codes(Span head) {
  Values read(head.begin(), head.end());
  for (size_t first = 0; first < read.size(); first += kv_codes::kGroup) {
    const std::span group = std::span(read).subspan(first, std::min<size_t>(kv_codes::kGroup, read.size() - first));
    double largest = 0;
    for (double& x : group) {
      x = std::clamp<double>(x, -kv_codes::kLargest, kv_codes::kLargest);
      if (std::isnan(x) || std::abs(x) > largest) largest = std::abs(x);
    }
    if (largest == 0) continue;
    const auto f16_unit = [](double x) { return std::max(std::exp2(std::logb(x) - 10), 0x1p-24); };
    const double step = std::ceil(largest / 127 / f16_unit(largest / 127)) * f16_unit(largest / 127);
    for (double& x : group) {
      const double product = std::nearbyint(x * (1 / static_cast<float>(step))) * step;
      x = std::nearbyint(product / f16_unit(product)) * f16_unit(product);
    }
  }
  return read;
}

/// Chooses the positions that each token sees.
class Indexer {
 public:
  Indexer(Context& context, const ops::AttentionWeights& attention)
      : threads_(context.threads),
        w_(*attention.indexer),
        rope_(attention.rope),
        epsilon_(attention.epsilon),
        raw_keys_(context, w_.head_size, attention.lead),
        block_keys_(context, w_.head_size, attention.lead) {}

  std::vector<Positions> select(const std::vector<Token>& tokens, const Batch& x) {
    const Batch queries = multiply(threads_, w_.query, x), keys = multiply(threads_, w_.key, x);
    std::vector<Positions> visible;
    for (size_t t = 0; t < tokens.size(); ++t) {
      remember(tokens[t], keys[t]);
      visible.push_back(choose(tokens[t], queries[t]));
    }
    return visible;
  }

 private:
  void remember(const Token& token, Span raw_key) {
    raw_keys_.put(token.run, token.position, raw_key);
    const int end = token.position + 1, first = end - w_.block_tokens;
    if (end % w_.block_tokens != 0) return;
    Values mean(w_.head_size);
    for (int s = first; s < end; ++s) add_scaled(mean, 1.0 / w_.block_tokens, widened(raw_keys_.at(token.run, s)));
    block_keys_.put(token.run, token.position, rope(rms(mean, w_.key_norm, epsilon_), rope_, first));
  }

  Positions choose(const Token& token, Span queries) const {
    const int end = token.position + 1, complete = end / w_.block_tokens;
    Values scores(complete);
    for (int h = 0; h < w_.heads; ++h) {
      const Values q = rope(rms(part(queries, h, w_.head_size), w_.query_norm, epsilon_), rope_, token.position);
      for (int b = 0; b < complete; ++b) {
        scores[b] += std::max(dot(q, widened(block_keys_.at(token.run, (b + 1) * w_.block_tokens - 1))), 0.0);
      }
    }
    Positions visible;
    for (const int b : top(scores, w_.blocks)) add_range(visible, b * w_.block_tokens, (b + 1) * w_.block_tokens);
    add_range(visible, complete * w_.block_tokens, end);
    return visible;
  }

  ThreadPool& threads_;
  ops::IndexerWeights w_;
  ops::Rope rope_;
  double epsilon_;
  PagedCache raw_keys_;
  PagedCache block_keys_;  ///< each at its block's last position
};

class Attention final : public ops::Block {
 public:
  Attention(Context& context, const ops::AttentionWeights& weights)
      : threads_(context.threads),
        w_(weights),
        coded_(context.capacity.caches_codes()),
        keys_(context, w_.key.rows, w_.lead),
        values_(context, w_.value.rows, w_.lead) {
    if (w_.indexer) indexer_.emplace(context, w_);
  }

  void apply(const ops::Step& step, const ops::Rows& input, const ops::Rows& output) override {
    const Batch x = load(step, input);
    const Batch q = multiply(threads_, w_.query, x);
    const Batch k = multiply(threads_, w_.key, x), v = multiply(threads_, w_.value, x);
    const std::vector<Token> tokens = tokens_of(step);
    for (size_t t = 0; t < tokens.size(); ++t) remember(tokens[t], k[t], v[t]);
    for (PagedCache* cache : {&keys_, &values_}) {
      for (const ops::PageCopy& share : step.shares) cache->copy(share);
      for (const ops::PageCopy& keep : step.keeps) cache->copy(keep);
    }

    const std::vector<Positions> selected = indexer_ ? indexer_->select(tokens, x) : std::vector<Positions>{};
    Batch heads(x.size());
    threads_.for_each(step.rows(), [&](int64_t t, int /*thread*/) {
      const Positions visible = indexer_ ? selected[t] : up_to(tokens[t]);
      for (int h = 0; h < w_.heads; ++h) append(heads[t], attend(tokens[t], h, q[t], visible));
    });
    store(multiply(threads_, w_.out, heads), output);
  }

 private:
  static Positions up_to(const Token& token) {
    Positions positions;
    add_range(positions, 0, token.position + 1);
    return positions;
  }

  /// A query or key head, ready to be compared.
  Values placed(Span head, const ops::Vector& norm, int position) const {
    return rope(norm.empty() ? Values(head.begin(), head.end()) : rms(head, norm, w_.epsilon), w_.rope, position);
  }

  void remember(const Token& token, Span raw_keys, Span raw_values) {
    const auto cached = [&](Span head) { return coded_ ? through_codes(head) : Values(head.begin(), head.end()); };
    Values keys, values;
    for (int h = 0; h < w_.kv_heads; ++h) {
      append(keys, cached(placed(part(raw_keys, h, w_.head_size), w_.key_norm, token.position)));
      append(values, cached(part(raw_values, h, w_.head_size)));
    }
    keys_.put(token.run, token.position, keys);
    values_.put(token.run, token.position, values);
  }

  Values attend(const Token& token, int head, Span queries, const Positions& visible) const {
    const size_t size = w_.head_size, kv_head = head / (w_.heads / w_.kv_heads);
    const auto cached = [&](const PagedCache& cache, int position) {
      return widened(cache.at(token.run, position).subspan(kv_head * size, size));
    };
    const Values q = placed(part(queries, w_.gated ? 2 * head : head, size), w_.query_norm, token.position);

    Values scores;
    for (const int s : visible) scores.push_back(dot(q, cached(keys_, s)) / std::sqrt(size));
    const Values shares = softmax(scores);
    Values result(size);
    for (size_t n = 0; n < visible.size(); ++n) add_scaled(result, shares[n], cached(values_, visible[n]));

    if (w_.gated) {
      const Span gate = part(queries, 2 * head + 1, size);
      for (size_t i = 0; i < size; ++i) result[i] *= sigmoid(gate[i]);
    }
    return result;
  }

  ThreadPool& threads_;
  ops::AttentionWeights w_;
  bool coded_;
  PagedCache keys_, values_;
  std::optional<Indexer> indexer_;
};

}  // namespace

std::unique_ptr<ops::Block> make_operation(Context& context, const ops::AttentionWeights& weights) {
  return std::make_unique<Attention>(context, weights);
}

}  // namespace terrace::reference
