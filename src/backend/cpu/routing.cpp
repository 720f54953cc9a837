#include "backend/cpu/routing.h"

namespace terrace::cpu {

int Routing::add_layer(const ops::MixtureWeights& weights, const Matrix& router) {
  if (store_) store_->add_layer(weights);
  layers_.push_back({router, weights.draft, std::vector<uint32_t>(weights.experts.size())});
  return static_cast<int>(layers_.size()) - 1;
}

void Routing::finish_loading() {
  if (layers_.empty()) store_.reset();
  if (!store_) return;
  store_->allocate();
  store_->fill();
}

void Routing::run(const ops::Step& step, const std::function<void()>& operations) {
  if (!store_ || step.mixed_rows() == 0) return operations();
  prompt_uses_.clear();
  store_->begin_step(ops::kind_of(step), step.mixed_rows());
  operations();
  store_->end_step(prompt_uses_);
}

void Routing::count(const ops::Step& step, const ops::ExpertUse& use) {
  if (step.path == ops::Path::decode) {
    layers_[use.id.layer].uses[use.id.expert] += use.rows;
  } else if (store_) {
    prompt_uses_.push_back(use);
  }
}

const Matrix* Routing::router_to_guess_with(int layer) const {
  if (!store_->wants_guesses() || layer + 1 == std::ssize(layers_) || layers_[layer + 1].draft) return nullptr;
  const Matrix &own = layers_[layer].router, &next = layers_[layer + 1].router;
  return next.type == own.type && next.columns == own.columns && next.rows == own.rows ? &next : nullptr;
}

std::vector<ops::LayerCensus> Routing::census() const {
  std::vector<ops::LayerCensus> layers;
  for (ops::ExpertId id; id.layer < std::ssize(layers_); ++id.layer) {
    ops::LayerCensus& layer = layers.emplace_back(ops::LayerCensus{{}, layers_[id.layer].uses});
    for (id.expert = 0; id.expert < std::ssize(layer.uses); ++id.expert) {
      layer.places.push_back(store_ && !store_->has(id) ? ops::ExpertPlace::disk : ops::ExpertPlace::ram);
    }
  }
  return layers;
}

}  // namespace terrace::cpu
