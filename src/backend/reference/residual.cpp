// The operations that read and write the residual streams.

#include "backend/reference/algebra.h"
#include "backend/reference/operations.h"
#include "backend/reference/state.h"

namespace terrace::reference {
namespace {

/// Adds the waiting update to the streams, and returns them.
Batch settle(const ops::Step& step, const ops::Residual& residual) {
  Batch streams = load(step, residual.streams);
  const Batch gains = load(step, residual.gains), update = load(step, residual.update);
  const size_t width = residual.update.width;
  for (size_t t = 0; t < streams.size(); ++t) {
    for (size_t i = 0; i < streams[t].size(); ++i) streams[t][i] += gains[t][i / width] * update[t][i % width];
  }
  store(streams, residual.streams);
  return streams;
}

/// f(x / divisor) for every value.
Batch activate(Batch batch, double (*f)(double), double divisor) {
  for (Values& row : batch) {
    for (double& x : row) x = f(x / divisor);
  }
  return batch;
}

class NormRead final : public ops::Read {
 public:
  explicit NormRead(ops::NormWeights weights) : w_(std::move(weights)) {}

  void apply(const ops::Step& step, const ops::Residual& residual, const ops::Rows& x) override {
    Batch normed = settle(step, residual);
    for (Values& row : normed) row = rms(row, w_.scale, w_.epsilon);
    store(normed, x);
    store(Batch(step.rows(), Values{1}), residual.gains);
  }

 private:
  ops::NormWeights w_;
};

class HyperRead final : public ops::Read {
 public:
  HyperRead(Context& context, ops::HyperWeights weights) : threads_(context.threads), w_(std::move(weights)) {}

  void apply(const ops::Step& step, const ops::Residual& residual, const ops::Rows& x) override {
    Batch n = settle(step, residual);
    for (Values& row : n) row = gnorm(row, w_.norm, w_.streams, w_.epsilon);
    const Batch low_rank = activate(multiply(threads_, w_.down, n), silu, w_.streams);
    const Batch g = activate(multiply(threads_, w_.up, low_rank), sigmoid, 1);

    Batch mixed(n.size(), Values(x.width));
    for (size_t t = 0; t < n.size(); ++t) {
      for (size_t i = 0; i < n[t].size(); ++i) mixed[t][i % x.width] += g[t][i] * n[t][i] / w_.streams;
    }
    store(mixed, x);

    if (!w_.inject) return;
    const auto gain = [](double value) { return 2 * sigmoid(value); };
    store(activate(multiply(threads_, *w_.inject, n), gain, w_.streams), residual.gains);
  }

 private:
  ThreadPool& threads_;
  ops::HyperWeights w_;
};

class NgramInjection final : public ops::Injection {
 public:
  NgramInjection(Context& context, const ops::NgramWeights& weights)
      : threads_(context.threads), w_(weights), convolution_(context, w_.conv, w_.taps, w_.dilation) {}

  void apply(const ops::Step& step, const ops::Residual& residual) override {
    Batch streams = settle(step, residual);
    if (step.await_ngrams) step.await_ngrams();
    const Batch entries = dequantised(step.ngrams);
    const Batch keys = multiply(threads_, w_.key, entries), values = multiply(threads_, w_.value, entries);
    for (size_t t = 0; const Token& token : tokens_of(step)) {
      const Values gated = gate(streams[t], keys[t], values[t]);
      add_scaled(streams[t], 1, gated);
      add_scaled(streams[t], 1, convolution_.next(token, gnorm(gated, w_.conv_norm, w_.streams, w_.epsilon)));
      ++t;
    }
    store(streams, residual.streams);
    store(Batch(step.rows(), Values(residual.update.width)), residual.update);
  }

 private:
  /// The value once for each stream, weighted by how well that stream matches its key.
  Values gate(Span streams, Span raw_key, Span value) const {
    const Values key = gnorm(raw_key, w_.key_norm, w_.streams, w_.epsilon);
    const Values query = gnorm(streams, w_.query_norm, w_.streams, w_.epsilon);
    const size_t width = value.size();
    Values gated;
    for (int c = 0; c < w_.streams; ++c) {
      const double s = dot(part(key, c, width), part(query, c, width)) / std::sqrt(width);
      const double root = s == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(s), 1e-6)), s);
      for (const double v : value) gated.push_back(sigmoid(root) * v);
    }
    return gated;
  }

  ThreadPool& threads_;
  ops::NgramWeights w_;
  Convolution convolution_;
};

class Join final : public ops::Join {
 public:
  Join(Context& context, ops::JoinWeights weights)
      : threads_(context.threads), w_(std::move(weights)), kept_(context.kept.slots, w_.hidden_norm.size()) {}

  void apply(const ops::Step& step, const ops::Rows& hidden, const ops::Residual& residual) override {
    const Batch embeddings = dequantised(step.embeddings);
    const auto row_of = [&](int row) { return std::span(hidden.values + int64_t{row} * hidden.width, hidden.width); };
    Batch joined;
    for (size_t t = 0; const Token& token : tokens_of(step)) {
      const auto [row, keep] = step.sources[t];
      const std::span<float> kept = kept_[token.run.slot], h = row >= 0 ? row_of(row) : kept;
      const Values e = rms(embeddings[t++], w_.embedding_norm, w_.epsilon);
      const Values n =
          gnorm(Values(h.begin(), h.end()), w_.hidden_norm, w_.norm_each_stream ? w_.streams : 1, w_.epsilon);
      for (int c = 0; c < w_.streams; ++c) append(joined.emplace_back(e), part(n, c, e.size()));
      if (keep >= 0) std::ranges::copy(row_of(keep), kept.begin());
    }
    store(multiply(threads_, w_.projection, joined), {residual.streams.values, residual.update.width});
    store(Batch(step.rows(), Values(residual.gains.width)), residual.gains);
    store(Batch(step.rows(), Values(residual.update.width)), residual.update);
  }

 private:
  ThreadPool& threads_;
  ops::JoinWeights w_;
  Table<float> kept_;
};

}  // namespace

std::unique_ptr<ops::Join> make_operation(Context& context, const ops::JoinWeights& weights) {
  return std::make_unique<Join>(context, weights);
}

std::unique_ptr<ops::Read> make_operation(Context& /*context*/, const ops::NormWeights& weights) {
  return std::make_unique<NormRead>(weights);
}

std::unique_ptr<ops::Read> make_operation(Context& context, const ops::HyperWeights& weights) {
  return std::make_unique<HyperRead>(context, weights);
}

std::unique_ptr<ops::Injection> make_operation(Context& context, const ops::NgramWeights& weights) {
  return std::make_unique<NgramInjection>(context, weights);
}

}  // namespace terrace::reference
