#pragma once

#include <chrono>
#include <thread>

#include "backend/gpu/runtime/runtime.h"
#include "base/error.h"

namespace terrace::gpu {

/// Polls a queue, since a driver's own wait has no deadline.
void wait_while(const Chip& chip, const auto& is_busy) {
  constexpr auto kMostTime = std::chrono::minutes(5);
  // A decode step ends sooner than a sleeping thread wakes, so short waits spin.
  constexpr auto kSpinningTime = std::chrono::milliseconds(50);
  const auto start = std::chrono::steady_clock::now();
  while (is_busy()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > kMostTime) fail("the {} did not answer for {} minutes", chip.name, kMostTime.count());
    if (waited > kSpinningTime) std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace terrace::gpu
