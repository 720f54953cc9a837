#include "model/encoder_pass.h"

#include <algorithm>
#include <cstring>

namespace terrace::model {
namespace {

/// A fast card's large step would wait milliseconds for one thread to gather its rows.
constexpr int kMostGatherers = 8, kRowsPerGather = 64;

}  // namespace

EncoderPass::EncoderPass(const Checkpoint& checkpoint, ops::Device& device, const ops::Capacity& capacity,
                         bool release_pages)
    : checkpoint_(checkpoint),
      table_(checkpoint.weights().embeddings),
      device_(device),
      residual_{device.make_rows(table_.columns), device.make_rows(1), device.make_rows(table_.columns)},
      x_(device.make_rows(table_.columns)),
      hidden_(int64_t{capacity.outputs} * table_.columns) {
  checkpoint.guard([&] {
    for (const LayerWeights& layer : checkpoint.weights().layers) {
      layers_.emplace_back(device, layer);
      if (release_pages) checkpoint.release_pages();
    }
    last_read_ = make_any(device, checkpoint.weights().head_read);
    device.finish_loading();
  });
  if (device.inbox() == nullptr) {
    embeddings_.resize(capacity.rows * table_.row_bytes());
  } else {
    gatherers_ = std::make_unique<ThreadPool>(std::min(kMostGatherers, ThreadPool::default_threads()));
  }
}

std::span<const float> EncoderPass::run(ops::Step& step, std::span<const int32_t> tokens) {
  std::byte* rows = embeddings_.empty() ? device_.inbox() : embeddings_.data();
  step.embeddings = {table_.type, table_.columns, static_cast<int>(tokens.size()), rows};
  ops::Step outputs;
  outputs.path = step.path;
  outputs.embeddings.rows = static_cast<int>(step.outputs.size());
  checkpoint_.guard([&] {
    gather(tokens, rows);
    device_.run(step, [&] { apply_layers(step, outputs); });
  });

  const std::span<float> hidden = std::span(hidden_).first(step.outputs.size() * table_.columns);
  device_.read(x_, hidden);
  return hidden;
}

void EncoderPass::gather(std::span<const int32_t> tokens, std::byte* rows) {
  const int64_t bytes = table_.row_bytes(), count = std::ssize(tokens);
  const auto copy = [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) std::memcpy(rows + row * bytes, table_.row(tokens[row]), bytes);
  };
  if (!gatherers_ || count <= kRowsPerGather) return copy(0, count);
  gatherers_->for_each(ceil_div<int64_t>(count, kRowsPerGather), [&](int64_t part, int /*thread*/) {
    copy(part * kRowsPerGather, std::min(count, (part + 1) * kRowsPerGather));
  });
}

void EncoderPass::apply_layers(const ops::Step& step, const ops::Step& outputs) {
  device_.embed(step, residual_);
  for (const Layer& layer : layers_) {
    layer.mixer_read->apply(step, residual_, x_);
    layer.mixer->apply(step, x_, residual_.update);
    const bool is_last = &layer == &layers_.back();
    if (is_last) device_.narrow(step, residual_);
    layer.feed_forward_read->apply(is_last ? outputs : step, residual_, x_);
    layer.feed_forward->apply(is_last ? outputs : step, x_, residual_.update);
  }
  last_read_->apply(outputs, residual_, x_);
}

}  // namespace terrace::model
