// The listener, the mailbox and a pool of workers, against a thread that plays the kernels' part in the hand-off.

#include <gtest/gtest.h>

#include <atomic>
#include <random>

#include "backend/gpu/tiers/listener.h"
#include "base/error.h"

namespace terrace::gpu {
namespace {

using kernels::Placement;
using namespace std::chrono_literals;

constexpr int kWidth = 8, kExperts = 6, kUsed = 3, kMostRows = 4, kTrunkLayers = 3;

/// Expert e adds e to its input.
struct AddingHost final : ops::HostExperts {
  void reserve(const ops::FeedForwardWeights& /*like*/, int /*most_rows*/, int /*most_jobs*/) override {}

  void compute(std::span<const ops::FeedForwardWeights> /*experts*/, std::span<const ops::HostJob> jobs,
               const float* inputs, float* results) override {
    if (!jobs.empty()) served += static_cast<int>(jobs.size());
    pool.for_each(jobs.empty() ? pool.threads() : std::ssize(jobs), [&](int64_t index, int /*thread*/) {
      if (jobs.empty()) return;
      if (failing) fail("a worker failed");
      const auto [expert, row, result] = jobs[index];
      for (int i = 0; i < kWidth; ++i)
        results[result * kWidth + i] = inputs[row * kWidth + i] + static_cast<float>(expert);
    });
  }

  ThreadPool pool{3};
  bool failing = false;
  int served = 0;  ///< jobs
};

class HandOff : public testing::Test {
 protected:
  HandOff() {
    ExpertLayers layers(kTrunkLayers + 1, {{.gate = {.inputs = kWidth}, .count = kExperts, .used = kUsed},
                                           std::vector<ops::FeedForwardWeights>(kExperts)});
    layers.back().draft = true;
    mailbox = std::make_shared<Mailbox>(*runtime, layers, kMostRows, host);
    listener.emplace(mailbox, 20s);
  }

  /// As `Dispatch` and `Collect`. Returns how many experts the host got.
  int run_layer(int layer, int rows, uint32_t ticket, int misses) {
    if (misses == 0 && layer + 1 < mailbox->range().end) return 0;
    const auto input = static_cast<float>(random() % 1000);
    std::fill_n(mailbox->inputs(), rows * kWidth, input);
    for (int pair = 0; pair < rows * kUsed; ++pair) {
      const auto expert = static_cast<int16_t>(pair % kUsed);
      mailbox->placements()[pair] = {expert, expert < misses ? Placement::kHost : Placement::kCache};
    }
    std::atomic_ref(mailbox->flags()->requested).store(ticket + layer, std::memory_order_release);
    if (misses == 0) return 0;

    while (std::atomic_ref(mailbox->flags()->answered).load(std::memory_order_acquire) < ticket + layer) {
      std::this_thread::yield();
    }
    for (int pair = 0; pair < rows * kUsed && !host->failing; ++pair) {
      if (pair % kUsed >= misses) continue;
      EXPECT_EQ(mailbox->results()[pair * kWidth + kWidth - 1], input + static_cast<float>(pair % kUsed));
    }
    return misses;
  }

  std::mt19937 random{1};
  std::unique_ptr<Runtime> runtime = open_counting_runtime();
  std::shared_ptr<AddingHost> host = std::make_shared<AddingHost>();
  std::shared_ptr<Mailbox> mailbox;
  std::optional<Listener> listener;
};

TEST_F(HandOff, ServesLayersWithNoneOneAndManyMisses) {
  for (int step = 0; step < 200; ++step) {
    // Now and then every thread has time to fall asleep.
    if (step % 50 == 49) std::this_thread::sleep_for(5ms);
    const int rows = 1 + step % kMostRows;
    const uint32_t ticket = mailbox->begin_step(step % 3 == 2, rows);
    listener->begin_step();
    const int served = host->served;
    int sent = 0;
    std::thread device([&] {
      for (int layer = mailbox->range().first; layer < mailbox->range().end; ++layer) {
        sent += run_layer(layer, rows, ticket, static_cast<int>(random() % (kUsed + 1)));
      }
    });
    if (step % 2 == 0) listener->await_layer(mailbox->range().first);
    listener->await_step();
    device.join();
    ASSERT_EQ(host->served - served, sent * rows);
  }
}

TEST_F(HandOff, LetsTheDeviceFinishAStepThatFailed) {
  host->failing = true;
  const uint32_t ticket = mailbox->begin_step(false, 1);
  listener->begin_step();
  for (int layer = 0; layer < kTrunkLayers; ++layer) run_layer(layer, 1, ticket, kUsed);
  EXPECT_THROW(listener->await_step(), Error);
}

}  // namespace
}  // namespace terrace::gpu
