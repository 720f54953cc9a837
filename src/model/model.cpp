#include "model/model.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace terrace::model {

Model::Model(const Checkpoint& checkpoint, ops::Device& device, const ops::Capacity& capacity, bool release_pages)
    : weights_(checkpoint.weights()),
      device_(device),
      capacity_(capacity),
      open_guesses_(capacity.sequences),
      tables_(weights_, capacity.rows) {
  const Config& config = checkpoint.config();
  residual_ = {.streams = device.make_rows(config.streams * config.width),
               .gains = device.make_rows(config.streams),
               .update = device.make_rows(config.width)};
  x_ = device.make_rows(config.width);

  for (const LayerWeights& layer : weights_.layers) {
    layers_.emplace_back(device, layer);
    if (release_pages) checkpoint.release_pages();
  }
  head_read_ = make_any(device, weights_.head_read);
  head_ = device.make_head(weights_.head);
  if (release_pages) checkpoint.release_pages();
  if (weights_.draft) {
    draft_head_.emplace(*weights_.draft, device, capacity, residual_, x_, *head_);
    if (release_pages) checkpoint.release_pages();
  }
  device.finish_loading();
}

void Model::apply_layers() {
  device_.embed(step_, residual_);
  for (const Layer& layer : layers_) {
    if (layer.ngram) layer.ngram->apply(step_, residual_);
    layer.mixer_read->apply(step_, residual_, x_);
    layer.mixer->apply(step_, x_, residual_.update);
    layer.feed_forward_read->apply(step_, residual_, x_);
    layer.feed_forward->apply(step_, x_, residual_.update);
  }
  head_read_->apply(step_, residual_, x_);
  head_->apply(step_, x_);
}

void Model::forward(ops::Path path, std::span<const Input> inputs, std::span<const int32_t> outputs) {
  check(path, inputs, outputs);
  step_.path = path;
  step_.outputs.assign(outputs.begin(), outputs.end());
  step_.runs.clear();
  for (const auto& [run, sequence] : inputs) {
    step_.runs.push_back(run);
    open_guesses_[run.slot] = run.drafts;
  }
  tables_.gather(inputs, step_);
  device_.run(step_, [this] { apply_layers(); });
  drafted_ = false;
}

void Model::draft(std::span<const DraftInput> inputs) {
  if (!draft_head_) fail("the model has no draft head");
  if (std::exchange(drafted_, true)) fail("the draft head runs once after each step");
  draft_head_->follow(step_, inputs);
}

void Model::check(ops::Path path, std::span<const Input> inputs, std::span<const int32_t> outputs) const {
  const int longest_run = path == ops::Path::decode ? ops::kMaxWindow : capacity_.rows;
  int64_t rows = 0;
  for (const Input& input : inputs) {
    const ops::Run& run = input.run;
    const int64_t end = int64_t{run.position} + run.count;
    if (run.count < 1 || run.count > longest_run) fail("a run has {} tokens, not 1 to {}", run.count, longest_run);
    if (run.position < 0 || end > std::ssize(input.sequence)) fail("a run lies outside its sequence");
    if (end > capacity_.context) fail("{} tokens do not fit in the context of {}", end, capacity_.context);
    if (run.slot < 0 || run.slot >= capacity_.sequences) fail("there is no slot {}", run.slot);
    if (std::ranges::count(inputs, run.slot, [](const Input& other) { return other.run.slot; }) > 1) {
      fail("two runs of a step share slot {}", run.slot);
    }

    const int most_drafts = path == ops::Path::decode ? run.count - 1 : 0;
    if (run.drafts < 0 || run.drafts > most_drafts) fail("a run has {} guesses, not 0 to {}", run.drafts, most_drafts);
    const int open = path == ops::Path::decode && run.position > 0 ? open_guesses_[run.slot] : 0;
    if (run.accepted < 0 || run.accepted > open) fail("a run accepts {} guesses, not 0 to {}", run.accepted, open);

    check_pages(run, end, capacity_);
    check_tokens(input.sequence.subspan(run.position, run.count), weights_.embeddings.rows);
    rows += run.count;
  }

  if (rows < 1 || rows > capacity_.rows) fail("a step has {} rows, not 1 to {}", rows, capacity_.rows);
  if (std::ssize(outputs) > capacity_.outputs) {
    fail("a step has {} outputs, but there is room for {}", outputs.size(), capacity_.outputs);
  }
  for (int32_t previous = -1; const int32_t row : outputs) {
    if (row <= previous || row >= rows) fail("a step's outputs must be rows of it, in ascending order");
    previous = row;
  }
}

}  // namespace terrace::model
