#include "model/stage.h"

namespace terrace::model {
namespace {

/// Calls `visit(rows, values)` for each part of a residual, with its place in a parcel of `count` rows.
void for_parts(const ops::Residual& residual, float* parcel, int count, const auto& visit) {
  for (const ops::Rows& rows : {residual.streams, residual.gains, residual.update}) {
    const std::span values(parcel, int64_t{count} * rows.width);
    visit(rows, values);
    parcel += values.size();
  }
}

}  // namespace

Stage::Stage(const Checkpoint& checkpoint, ops::Device& device, const ops::Capacity& capacity, int first, int end,
             const std::function<void()>& made)
    : weights_(checkpoint.weights()), device_(device), most_rows_(capacity.rows), embeds_(first == 0) {
  const Config& config = checkpoint.config();
  residual_ = {.streams = device.make_rows(config.streams * config.width),
               .gains = device.make_rows(config.streams),
               .update = device.make_rows(config.width)};
  x_ = device.make_rows(config.width);

  for (int layer = first; layer < end; ++layer) {
    injects_ |= layers_.emplace_back(device, weights_.layers[layer]).ngram != nullptr;
    made();
  }
  if (end < std::ssize(weights_.layers)) return;
  head_read_ = make_any(device, weights_.head_read);
  head_ = device.make_head(weights_.head);
  made();
  if (!weights_.draft) return;
  draft_head_ = std::make_unique<DraftHead>(*weights_.draft, device, capacity, residual_, x_, *head_);
  made();
}

int64_t Stage::parcel_bytes() const {
  const int64_t width = residual_.streams.width + residual_.gains.width + residual_.update.width;
  return head_ ? 0 : int64_t{sizeof(float)} * width * most_rows_;
}

void Stage::finish_loading() {
  device_.finish_loading();
  if (!head_) parcel_ = device_.make_parcel(parcel_bytes() / int64_t{sizeof(float)});
  if (embeds_ || injects_) tables_.emplace(weights_, most_rows_, injects_);
}

void Stage::apply_layers() {
  if (embeds_) device_.embed(step_, residual_);
  for (const Layer& layer : layers_) {
    if (layer.ngram) layer.ngram->apply(step_, residual_);
    layer.mixer_read->apply(step_, residual_, x_);
    layer.mixer->apply(step_, x_, residual_.update);
    layer.feed_forward_read->apply(step_, residual_, x_);
    layer.feed_forward->apply(step_, x_, residual_.update);
  }
  if (!head_) return;
  head_read_->apply(step_, residual_, x_);
  head_->apply(step_, x_);
}

void Stage::receive(ops::Path path, const Stage& before) {
  for_parts(residual_, before.parcel_.get(), before.step_.rows(),
            [&](const ops::Rows& rows, std::span<float> values) { device_.write(path, values, rows); });
}

void Stage::run(ops::Path path, const Piece& piece) {
  step_.path = path;
  step_.runs.clear();
  for (const Input& input : piece.inputs) step_.runs.push_back(input.run);
  if (head_) step_.outputs = piece.outputs;
  step_.embeddings.rows = rows_of(piece.inputs);
  if (tables_) tables_->gather(piece.inputs, step_);

  device_.run(step_, [this] { apply_layers(); });
  if (head_) return;
  for_parts(residual_, parcel_.get(), step_.rows(),
            [&](const ops::Rows& rows, std::span<float> values) { device_.read(rows, values); });
}

}  // namespace terrace::model
