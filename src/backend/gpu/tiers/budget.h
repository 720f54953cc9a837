#pragma once

#include "backend/gpu/tiers/layer.h"
#include "ops/tiers.h"

namespace terrace::gpu {

/// A prompt's experts cross the link in waves. This many can be on their way while one more is multiplied.
inline constexpr int kWavesAhead = 4;

/// How the device memory for routed experts is divided.
struct CacheBudget {
  /// The slots for experts of one size. A few are kept spare, for the experts that a decode step fetches.
  struct Pool {
    int64_t slot_bytes = 0;
    int experts = 0, choices = 0;  ///< of its layers; of a row in them
    int most_spares = 0;
    int slots = 0;

    int most_slots() const { return experts + most_spares; }
  };

  /// Sets each layer's `pool`.
  explicit CacheBudget(ExpertLayers& layers);

  int64_t expert_bytes() const;
  int64_t least_bytes() const;
  int64_t least_wave_bytes() const;

  /// Sets `wave_bytes`, and each pool's `slots`. Every pool keeps the same share of its experts.
  void divide(int64_t bytes, int64_t wanted_wave_bytes);

  /// Cuts other memory into slots, and returns each pool's. The start of a span is shared out as evenly as the whole.
  std::vector<std::vector<std::byte*>> cut(std::span<const std::span<std::byte>> memory) const;

  int64_t slots_bytes() const;
  int64_t waves_bytes() const { return (kWavesAhead + 1) * wave_bytes; }

  std::vector<Pool> pools;
  int64_t wave_bytes = 0;
};

}  // namespace terrace::gpu
