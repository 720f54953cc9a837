// N-gram rows that come, or fail to, in the middle of a step whose mixtures wait for the host.

#include "format/scratch.h"
#include "tiers/stack.h"

namespace terrace {
namespace {

TEST(LateNgrams, FailOnlyTheirOwnStep) {
  constexpr int kWidth = 64, kAll = 4 * kWidth;
  for (const std::string_view policy : {"", "graph=off"}) {
    const auto device = gpu::open(gpu_name(), kCapacity, policy_of(policy), tiers_for(mixed(), 0.3, 0));
    contract::RandomWeights random(1);
    const ops::Vector ones(kAll, 1);
    const auto first = device->make(mixed().layers[0]), second = device->make(mixed().layers[1]);
    const auto ngram =
        device->make(ops::NgramWeights{4, random.matrix(Q8_0, kWidth, kAll), random.matrix(Q8_0, kWidth, kWidth), ones,
                                       ones, ones, random.vector(4 * kAll, -1, 1), 4, 3, 1e-6F});
    const ops::Rows x = device->make_rows(kWidth);
    const ops::Residual residual{device->make_rows(kAll), device->make_rows(4), device->make_rows(kWidth)};
    device->finish_loading();

    const ops::Vector entries = random.vector(kWidth, -1, 1), input = random.vector(kWidth, -1, 1);
    ops::Vector brought = entries;
    const auto streams_after = [&](std::function<void()> await) {
      const int32_t page = 0;
      const ops::Step step{.runs = {{0, 0, 1, std::span(&page, 1)}},
                           .embeddings = {F32, 0, 1, nullptr},
                           .ngrams = {F32, kWidth, 1, std::as_bytes(std::span(brought)).data()},
                           .await_ngrams = std::move(await)};
      device->write(Path::decode, input, x);
      device->write(Path::decode, ones, residual.streams);
      device->run(step, [&] {
        first->apply(step, x, residual.update);
        ngram->apply(step, residual);
        second->apply(step, x, residual.update);
      });
      ops::Vector streams(kAll);
      device->read(residual.streams, streams);
      return streams;
    };

    const ops::Vector expected = streams_after({});
    std::ranges::fill(brought, 0);
    EXPECT_NE(streams_after([] {}), expected);
    EXPECT_FAILS(streams_after([] { fail("the disk broke"); }), "the disk broke");
    EXPECT_EQ(streams_after([&] { std::ranges::copy(entries, brought.begin()); }), expected);
  }
}

}  // namespace
}  // namespace terrace
