// The operations on the residual streams.

#include "backend/cpu/convolution.h"
#include "backend/cpu/operations.h"

namespace terrace::cpu {
namespace {

/// Adds a row's pending update to one of its streams, and returns the stream.
float* updated_stream(const Kernels& kernels, const ops::Residual& residual, int row, int c) {
  const int width = residual.update.width;
  float* stream = row_of(residual.streams, row) + c * width;
  kernels.add_scaled(row_of(residual.gains, row)[c], row_of(residual.update, row), stream, width);
  return stream;
}

class NormRead final : public ops::Read, Operation {
 public:
  NormRead(Context& context, ops::NormWeights weights) : Operation(context), weights_(std::move(weights)) {}

  void apply(const ops::Step& step, const ops::Residual& residual, const ops::Rows& x) override {
    context_.for_rows(step.rows(), x.width, [&](int row) {
      const float* stream = updated_stream(kernels_, residual, row, 0);
      context_.normalise(stream, weights_.scale.data(), weights_.epsilon, row_of(x, row), x.width);
      *row_of(residual.gains, row) = 1;
    });
  }

 private:
  ops::NormWeights weights_;
};

class HyperRead final : public ops::Read, Operation {
 public:
  HyperRead(Context& context, ops::HyperWeights weights) : Operation(context), weights_(std::move(weights)) {}

  void apply(const ops::Step& step, const ops::Residual& residual, const ops::Rows& x) override {
    const int rows = step.rows(), streams = weights_.streams, width = x.width, rank = down_.rows;
    const float share = 1 / static_cast<float>(streams);
    context_.for_rows(rows, streams * width, [&](int row) {
      for (int c = 0; c < streams; ++c) {
        const float* stream = updated_stream(kernels_, residual, row, c);
        context_.normalise(stream, &weights_.norm[c * width], weights_.epsilon, normed_[row] + c * width, width);
      }
      normed_operand_.set(row, normed_[row]);
    });
    context_.multiply({normed_operand_.product(down_, rows, low_),
                       normed_operand_.product(inject_, weights_.inject ? rows : 0, residual.gains.values, streams)});
    context_.for_rows(rows, rank, [&](int row) {
      kernels_.scale(share, low_[row], nullptr, low_[row], rank);
      kernels_.silu(low_[row], rank);
      low_operand_.set(row, low_[row]);
    });
    context_.multiply({low_operand_.product(up_, rows, gates_)});
    context_.for_rows(rows, streams * width, [&](int row) {
      kernels_.sigmoid_gate(gates_[row], normed_[row], streams * width);
      std::fill_n(row_of(x, row), width, 0.0F);
      float* gains = row_of(residual.gains, row);
      for (int c = 0; c < streams; ++c) {
        kernels_.add_scaled(share, normed_[row] + c * width, row_of(x, row), width);
        gains[c] = 2 * sigmoid(gains[c] * share);
      }
    });
  }

 private:
  ops::HyperWeights weights_;
  Matrix down_ = context_.load(weights_.down), up_ = context_.load(weights_.up);
  Matrix inject_ = weights_.inject ? context_.load(*weights_.inject) : down_;
  Scratch<float> normed_ = step_rows(down_.columns), low_ = step_rows(down_.rows), gates_ = step_rows(up_.rows);
  Operand normed_operand_ = step_operand(down_.columns, {down_.type, inject_.type});
  Operand low_operand_ = step_operand(up_.columns, {up_.type});
};

class NgramInjection final : public ops::Injection, Operation {
 public:
  NgramInjection(Context& context, ops::NgramWeights weights) : Operation(context), weights_(std::move(weights)) {}

  void apply(const ops::Step& step, const ops::Residual& residual) override {
    const int rows = step.rows(), width = value_.rows;
    if (step.await_ngrams) step.await_ngrams();
    context_.for_rows(rows, key_.columns, [&](int row) {
      dequantise(step.ngrams.slice(row, 1), entries_[row]);
      entries_operand_.set(row, entries_[row]);
    });
    context_.multiply({entries_operand_.product(key_, rows, keys_), entries_operand_.product(value_, rows, values_)});
    context_.for_rows(rows, key_.rows, [&](int row) {
      for (int c = 0; c < weights_.streams; ++c)
        add_gated_value(updated_stream(kernels_, residual, row, c), row, c * width);
      std::fill_n(row_of(residual.update, row), width, 0.0F);
    });
    for_runs(step, weights_.streams, [&](const ops::Run& run, int first_row, int c, int /*thread*/) {
      convolution_.apply(run, first_row, c * width, width, normed_, convolved_);
      for (int row = first_row; row < first_row + run.count; ++row) {
        kernels_.add_scaled(1, convolved_[row] + c * width, row_of(residual.streams, row) + c * width, width);
      }
    });
  }

 private:
  /// Adds G to the stream that starts at value `at` of its row, and keeps N.
  void add_gated_value(float* stream, int row, int at) const {
    const int width = value_.rows;
    float *key = keys_[row] + at, *work = normed_[row] + at;
    context_.normalise(key, &weights_.key_norm[at], weights_.epsilon, key, width);
    context_.normalise(stream, &weights_.query_norm[at], weights_.epsilon, work, width);
    const float score = kernels_.dot(key, work, width) / std::sqrt(static_cast<float>(width));
    const float root = score == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(score), 1e-6F)), score);
    kernels_.scale(sigmoid(root), values_[row], nullptr, work, width);
    kernels_.add_scaled(1, work, stream, width);
    context_.normalise(work, &weights_.conv_norm[at], weights_.epsilon, work, width);
  }

  ops::NgramWeights weights_;
  Matrix key_ = context_.load(weights_.key), value_ = context_.load(weights_.value);
  Convolution convolution_{context_, weights_.conv, weights_.taps, weights_.dilation};
  Scratch<float> entries_ = step_rows(key_.columns), keys_ = step_rows(key_.rows), values_ = step_rows(value_.rows);
  Scratch<float> normed_ = step_rows(key_.rows), convolved_ = step_rows(key_.rows);
  Operand entries_operand_ = step_operand(key_.columns, {key_.type, value_.type});
};

class Join final : public ops::Join, Operation {
 public:
  Join(Context& context, ops::JoinWeights weights) : Operation(context), weights_(std::move(weights)) {}

  void apply(const ops::Step& step, const ops::Rows& hidden, const ops::Residual& residual) override {
    for (int row = 0; const ops::Run& run : step.runs) {
      const auto [source, keep] = step.sources[row];
      float* kept = kept_ + int64_t{run.slot} * all_;
      if (source < 0) std::copy_n(kept, all_, normed_[row]);
      if (keep >= 0) std::copy_n(row_of(hidden, keep), all_, kept);
      row += run.count;
    }
    context_.for_rows(step.rows(), all_, [&](int row) {
      const int source = step.sources[row].row;
      join(row, step.embeddings.slice(row, 1), source < 0 ? normed_[row] : row_of(hidden, source));
      std::fill_n(row_of(residual.gains, row), weights_.streams, 0.0F);
      std::fill_n(row_of(residual.update, row), width_, 0.0F);
    });
    context_.multiply({pairs_.product(projection_, step.rows() * weights_.streams, residual.streams.values, width_)});
  }

 private:
  void join(int row, const MatrixView& embedding, const float* h) const {
    const int together = weights_.norm_each_stream ? width_ : all_;
    for (int at = 0; at < all_; at += together) {
      context_.normalise(h + at, &weights_.hidden_norm[at], weights_.epsilon, normed_[row] + at, together);
    }
    float* pair = joined_[row];
    dequantise(embedding, pair);
    context_.normalise(pair, weights_.embedding_norm.data(), weights_.epsilon, pair, width_);
    for (int c = 0; c < weights_.streams; ++c) {
      std::copy_n(normed_[row] + c * width_, width_, pair + width_);
      pairs_.set(row * weights_.streams + c, pair);
    }
  }

  ops::JoinWeights weights_;
  Matrix projection_ = context_.load(weights_.projection);
  int width_ = projection_.rows, all_ = weights_.streams * width_;
  float* kept_ = context_.keep<float>(context_.kept.slots, all_);
  Scratch<float> normed_ = step_rows(all_), joined_ = step_rows(2 * width_);
  Operand pairs_{context_, layout_, int64_t{context_.capacity.rows} * weights_.streams, 2 * width_, {projection_.type}};
};

}  // namespace

std::unique_ptr<ops::Join> make_operation(Context& context, const ops::JoinWeights& weights) {
  return std::make_unique<Join>(context, weights);
}

std::unique_ptr<ops::Read> make_operation(Context& context, const ops::NormWeights& weights) {
  return std::make_unique<NormRead>(context, weights);
}

std::unique_ptr<ops::Read> make_operation(Context& context, const ops::HyperWeights& weights) {
  return std::make_unique<HyperRead>(context, weights);
}

std::unique_ptr<ops::Injection> make_operation(Context& context, const ops::NgramWeights& weights) {
  return std::make_unique<NgramInjection>(context, weights);
}

}  // namespace terrace::cpu
