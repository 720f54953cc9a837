#include <fmt/ranges.h>

#include "backend/cpu/kernel_data.h"
#include "backend/cpu/open.h"
#include "backend/cpu/operations.h"
#include "backend/cpu/routing.h"
#include "base/error.h"
#include "base/stopwatch.h"

namespace terrace::cpu {
namespace {

class Head final : public ops::Head, Operation {
 public:
  Head(Context& context, const MatrixView& weights) : Operation(context), weights_(context.load(weights)) {}

  void apply(const ops::Step& step, const ops::Rows& x) override {
    const int outputs = static_cast<int>(step.outputs.size());
    context_.for_rows(outputs, x.width, [&](int output) { x_.set(output, row_of(x, step.outputs[output])); });
    context_.multiply({x_.product(weights_, outputs, logits_.values, logits_.width)});
  }

  std::span<const float> logits(int output) override { return {row_of(logits_, output), row_of(logits_, output + 1)}; }

  int32_t best(int output) override {
    const std::span<const float> row = logits(output);
    const float largest = kernels_.largest(row.data(), logits_.width);
    return std::isnan(largest) ? -1 : static_cast<int32_t>(std::ranges::find(row, largest) - row.begin());
  }

 private:
  Matrix weights_;
  Operand x_{context_, layout_, context_.capacity.outputs, weights_.columns, {weights_.type}};
  ops::Rows logits_{context_.arena.allocate<float>(int64_t{context_.capacity.outputs} * weights_.rows), weights_.rows};
};

class Device final : public ops::Device {
 public:
  Device(const ops::Capacity& capacity, int threads, const Kernels& kernels, std::shared_ptr<ops::ExpertStore> store)
      : context_(capacity, threads, kernels), routing_(std::move(store)) {}

  std::string description() const override {
    const int threads = context_.pool.threads();
    return fmt::format("cpu ({}, {} thread{})", context_.kernels.name, threads, threads == 1 ? "" : "s");
  }

  void audit(ops::Audit& audit) override { context_.arena.audit(audit); }

  ops::Rows make_rows(int width) override {
    return {context_.arena.allocate<float>(int64_t{context_.capacity.rows} * width), width};
  }

  std::unique_ptr<ops::Read> make(const ops::NormWeights& w) override { return make_operation(context_, w); }
  std::unique_ptr<ops::Read> make(const ops::HyperWeights& w) override { return make_operation(context_, w); }
  std::unique_ptr<ops::Injection> make(const ops::NgramWeights& w) override { return make_operation(context_, w); }
  std::unique_ptr<ops::Block> make(const ops::DeltaNetWeights& w) override { return make_operation(context_, w); }
  std::unique_ptr<ops::Block> make(const ops::AttentionWeights& w) override { return make_operation(context_, w); }
  std::unique_ptr<ops::Block> make(const ops::FeedForwardWeights& w) override { return make_operation(context_, w); }
  std::unique_ptr<ops::Block> make(const ops::MixtureWeights& w) override {
    return make_operation(context_, w, routing_);
  }
  std::unique_ptr<ops::Join> make(const ops::JoinWeights& w) override { return make_operation(context_, w); }
  std::unique_ptr<ops::Head> make_head(const MatrixView& w) override { return std::make_unique<Head>(context_, w); }

  void finish_loading() override {
    context_.workspace.base = context_.arena.allocate<std::byte>(context_.workspace.bytes);
    routing_.finish_loading();
  }

  void run(const ops::Step& step, const std::function<void()>& operations) override { routing_.run(step, operations); }

  std::vector<ops::LayerCensus> expert_census() override { return routing_.census(); }

  std::vector<ops::ExpertStore*> expert_stores() override {
    if (routing_.store() == nullptr) return {};
    return {routing_.store()};
  }

  void embed(const ops::Step& step, const ops::Residual& residual) override {
    const int width = residual.update.width, streams = residual.gains.width;
    context_.for_rows(step.rows(), residual.streams.width, [&](int row) {
      float* first = row_of(residual.streams, row);
      dequantise(step.embeddings.slice(row, 1), first);
      for (int c = 1; c < streams; ++c) std::copy_n(first, width, first + c * width);
      std::fill_n(row_of(residual.gains, row), streams, 0.0F);
      std::fill_n(row_of(residual.update, row), width, 0.0F);
    });
  }

  void narrow(const ops::Step& step, const ops::Residual& residual) override {
    for (const ops::Rows& rows : {residual.streams, residual.gains, residual.update}) {
      for (int to = 0; to < std::ssize(step.outputs); ++to) {
        if (step.outputs[to] != to) std::copy_n(row_of(rows, step.outputs[to]), rows.width, row_of(rows, to));
      }
    }
  }

  void write(ops::Path /*path*/, std::span<const float> values, const ops::Rows& rows) override {
    std::ranges::copy(values, rows.values);
  }

  void read(const ops::Rows& rows, std::span<float> values) override {
    std::copy_n(rows.values, values.size(), values.begin());
  }

  /// Streams a matrix that is larger than the caches through the lightest product.
  double measure_bandwidth() override {
    constexpr int kColumns = 1024, kRows = 1 << 17;
    Arena arena;
    auto* weights = arena.allocate<float>(int64_t{kRows} * kColumns);
    context_.for_rows(kRows, kColumns,
                      [&](int row) { std::fill_n(weights + int64_t{row} * kColumns, kColumns, 1.0F); });
    const Matrix matrix{TensorType::F32, kColumns, kRows, reinterpret_cast<const std::byte*>(weights), nullptr, true};
    const Product product{matrix, {matrix.data, 0, 1}, arena.allocate<float>(kRows), 0};
    double shortest = INFINITY;
    for (int round = 0; round < 5; ++round) {
      const Stopwatch stopwatch;
      context_.multiply({product});
      shortest = std::min(shortest, stopwatch.seconds());
    }
    return sizeof(float) * kRows * kColumns / shortest;
  }

 private:
  const ops::Kept& kept() const override { return context_.kept; }

  Context context_;
  Routing routing_;
};

}  // namespace

std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const InstructionSet& set : usable_sets()) names.push_back(set.name);
  return names;
}

const Kernels& kernels_for(std::string_view instruction_set) {
  for (const InstructionSet& set : usable_sets()) {
    if (instruction_set.empty() || instruction_set == set.name) return *set.kernels;
  }
  fail("this processor has no instruction set '{}'; it has {}", instruction_set, fmt::join(instruction_sets(), ", "));
}

std::unique_ptr<ops::Device> open(const ops::Capacity& capacity, int threads, std::string_view instruction_set,
                                  std::shared_ptr<ops::ExpertStore> store) {
  return std::make_unique<Device>(capacity, threads, kernels_for(instruction_set), std::move(store));
}

}  // namespace terrace::cpu
