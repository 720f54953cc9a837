#pragma once

// A stack of mixtures with random weights, and the devices that run it. TERRACE_TEST_DEVICES may name a real card.

#include <deque>
#include <utility>

#include "backend/cpu/open.h"
#include "backend/devices.h"
#include "backend/gpu/open.h"
#include "backend/gpu/sizing.h"
#include "base/error.h"
#include "base/numbers.h"
#include "contract/random_weights.h"
#include "memory/expert_cache.h"

namespace terrace {

using enum TensorType;
using ops::Path;

inline constexpr ops::Capacity kCapacity{.sequences = 2, .context = 512, .pages = 16, .rows = 256, .outputs = 8};

inline std::string gpu_name() { return contract::device_names().back(); }

struct Shape {
  TensorType in, out;
  int inner, experts, used;
  bool draft = false;
};

struct Weights {
  Weights(int row_width, const std::vector<Shape>& shapes) : width(row_width) {
    for (const auto& [in, out, inner, experts, used, draft] : shapes) {
      const auto expert = [&](TensorType first, TensorType second, int hidden) {
        return ops::FeedForwardWeights{random.matrix(first, width, hidden), random.matrix(first, width, hidden),
                                       random.matrix(second, hidden, width, 4)};
      };
      layers.push_back(
          {used, random.matrix(BF16, width, experts), {}, random.matrix(BF16, width, 1), expert(Q8_0, Q8_0, 32)});
      for (int e = 0; e < experts; ++e) layers.back().experts.push_back(expert(in, out, inner));
      layers.back().draft = draft;
      used_by_token += draft ? 0 : used;
    }
    for (ops::MixtureWeights& layer : layers) {
      for (auto& [gate, up, down] : layer.experts) {
        for (MatrixView* view : {&gate, &up, &down}) move_to_own_pages(*view);
      }
    }
  }

  /// Pages are pinned whole and read-only, so a card could not copy to anything that shared one.
  void move_to_own_pages(MatrixView& view) {
    constexpr int kLead = 2;
    std::vector<Page>& own = pages.emplace_back(ceil_div<int64_t>(kLead + view.bytes(), sizeof(Page)));
    std::byte* data = std::as_writable_bytes(std::span(own)).data() + kLead;
    std::copy_n(std::exchange(view.data, data), view.bytes(), data);
  }

  struct alignas(4096) Page {
    std::array<std::byte, 4096> bytes;
  };

  int width, used_by_token = 0;
  contract::RandomWeights random{4};
  std::vector<ops::MixtureWeights> layers;
  std::optional<ops::AttentionWeights> attention;
  std::deque<std::vector<Page>> pages;
};

/// Two layers share a pool of slots, and the third has larger ones.
inline const Weights& mixed() {
  static const Weights weights(64, {{Q2_0, Q2_0, 64, 12, 3}, {Q8_0, BF16, 32, 6, 2}, {Q2_0, Q2_0, 64, 12, 3}});
  return weights;
}

/// The mixtures, each with its own input, so that every layer's result is seen.
class Stack {
 public:
  Stack(const Weights& weights, std::unique_ptr<ops::Device> opened)
      : device(std::move(opened)), width_(weights.width) {
    for (const auto& layer : weights.layers) {
      layers_.push_back({device->make(layer), device->make_rows(width_), device->make_rows(width_), layer.draft});
    }
    if (weights.attention) {
      layers_.push_back(
          {device->make(*weights.attention), device->make_rows(width_), device->make_rows(width_), false});
    }
    device->finish_loading();
  }

  /// The bits of the output of every layer of the trunk, or of the draft head.
  std::vector<uint32_t> step(Path path, int rows, int seed, bool draft = false) {
    ops::Step step{path, {{0, 0, rows, std::span(&page, 1)}}, {}, {F32, 0, rows, nullptr}, {}, draft};
    for (int row = 0; draft && row < rows; ++row) step.outputs.push_back(row);
    std::vector<const Layer*> applied;
    for (const Layer& layer : layers_) {
      if (layer.draft == draft) applied.push_back(&layer);
    }
    contract::RandomWeights random(seed);
    for (const Layer* layer : applied) {
      if (same_inputs) random = contract::RandomWeights(seed);
      device->write(path, random.vector(rows * width_, -2, 2), layer->x);
    }
    device->run(step, [&] {
      for (const Layer* layer : applied) layer->block->apply(step, layer->x, layer->y);
    });
    std::vector<uint32_t> bits;
    std::vector<float> values(rows * width_);
    for (const Layer* layer : applied) {
      device->read(layer->y, values);
      for (const float value : values) bits.push_back(bits_of(value));
    }
    return bits;
  }

  /// Cold and warm steps of both paths, with one row and with several.
  std::vector<std::vector<uint32_t>> converse() {
    return {step(Path::decode, 1, 1), step(Path::decode, 1, 1), step(Path::prompt, 2, 2),
            step(Path::decode, 3, 3), step(Path::decode, 1, 4), step(Path::decode, 1, 1)};
  }

  ops::TierStatistics statistics() const { return device->tier_statistics().value(); }

  std::unique_ptr<ops::Device> device;
  int32_t page = 0;          ///< of every step
  bool same_inputs = false;  ///< for all layers, which makes every guess at the next one's experts right

 private:
  struct Layer {
    std::unique_ptr<ops::Block> block;
    ops::Rows x, y;
    bool draft;
  };

  int width_;
  std::vector<Layer> layers_;
};

inline ops::MemoryNeeds needs_of(const Weights& weights) {
  return Stack(weights, gpu::open_counting(kCapacity)).device->memory_needs();
}

/// `share` of the experts fit, beyond the least that works.
inline ops::Tiers tiers_for(const Weights& weights, double share, std::optional<double> link_share, int threads = 1) {
  const ops::MemoryNeeds needs = needs_of(weights);
  return {.cache_bytes = needs.least_cache_bytes + static_cast<int64_t>(share * needs.expert_bytes),
          .link_share = link_share,
          .policy = std::make_shared<ExpertCache>(weights.used_by_token),
          .host = cpu::open_host_experts(threads)};
}

/// A prompt's memory would hold all of these small experts, so it is lent only where a test asks.
inline gpu::Policy policy_of(std::string_view keys) { return gpu::parse_policy(fmt::format("lend=off,{}", keys)); }

inline Stack open(const Weights& weights, const ops::Tiers& tiers = {}, std::string_view policy = "") {
  return {weights, gpu::open(gpu_name(), kCapacity, policy_of(policy), tiers)};
}

}  // namespace terrace
