#include "backend/gpu/tiers/store_guesses.h"

#include <atomic>
#include <bit>

namespace terrace::gpu {
namespace {

using kernels::PostedGuess;

/// An expert's read takes as long as five to ten layers on a card. Far guesses keep the disk busy, and near ones mend
/// what those missed.
constexpr std::array<int, kernels::Foresee::kMostLayers> kDistances = {1, 4, 12};
constexpr int64_t kLayerWords = int64_t{kernels::Foresee::kMostLayers} * PostedGuess::kForLayer;

PostedGuess read_guess(uint32_t& word) {
  return std::bit_cast<PostedGuess>(std::atomic_ref(word).load(std::memory_order_relaxed));
}

}  // namespace

StoreGuesses::StoreGuesses(Runtime& runtime, const ExpertLayers& layers, ops::ExpertStore& store)
    : store_(store),
      later_(layers.size()),
      mapped_(runtime.allocate_host(layers.size() * kLayerWords * sizeof(uint32_t))) {
  for (int layer = 0; layer < std::ssize(layers); ++layer) {
    for (const int distance : kDistances) {
      if (can_guess(layers, layer, layer + distance)) later_[layer].push_back(layer + distance);
    }
  }
}

uint32_t* StoreGuesses::room(int layer) const {
  return reinterpret_cast<uint32_t*>(mapped_.get()) + layer * kLayerWords;
}

void StoreGuesses::begin_step(bool guesses) {
  guessing_ = guesses;
  next_layer_ = 0;
  if (guesses) std::fill_n(room(0), later_.size() * kLayerWords, 0);
}

bool StoreGuesses::has_posted(int layer) const {
  const std::span words(room(layer), later_[layer].size() * PostedGuess::kForLayer);
  return std::ranges::all_of(words, [](uint32_t& word) { return read_guess(word).votes != 0; });
}

void StoreGuesses::deliver() {
  for (; guessing_ && next_layer_ < std::ssize(later_) && has_posted(next_layer_); ++next_layer_) {
    uint32_t* word = room(next_layer_);
    for (const int later : later_[next_layer_]) {
      guesses_.clear();
      for (int i = 0; i < PostedGuess::kForLayer; ++i, ++word) {
        if (const auto [expert, votes] = read_guess(*word); expert >= 0) guesses_.push_back({expert, votes});
      }
      store_.guess(next_layer_, later, guesses_);
    }
  }
}

}  // namespace terrace::gpu
