// Times a model's reads from disk, with nothing computed between them. Usage: disk_speed MODEL [threads]

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>

#include "base/error.h"
#include "memory/expert_store.h"
#include "model/checkpoint.h"
#include "model/ngram_reader.h"

namespace terrace {
namespace {

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The store is too small to keep anything for long, and only what it missed counts.
void time_experts(const model::Checkpoint& checkpoint, ReadQueue::Method method) {
  constexpr int kExperts = 1024;
  const std::vector<const ops::MixtureWeights*> layers = model::mixtures(checkpoint.weights());
  if (layers.empty()) return;
  const auto store = open_expert_store({.bytes = 256 << 20, .files = checkpoint.files(), .method = method});
  for (const ops::MixtureWeights* layer : layers) store->add_layer(*layer);
  store->allocate();
  const double limit = store->measure_disk();
  fmt::print("{}: {:.2f} GB/s at most\n", store->statistics().method, limit / 1e9);

  std::minstd_rand random;
  std::vector<int32_t> all(layers[0]->experts.size()), wanted;
  std::iota(all.begin(), all.end(), 0);
  for (const int at_once : {1, 2, 4, 8, 256}) {
    const int64_t before = store->statistics().decode.missed_bytes;
    const double seconds = seconds_for([&] {
      for (int visit = 0; visit < kExperts / at_once; ++visit) {
        wanted.clear();
        std::ranges::sample(all, std::back_inserter(wanted), at_once, random);
        store->begin_step(ops::StepKind::decode, 1);
        store->visit(static_cast<int>(visit % layers.size()), wanted, [](std::span<const int32_t> /*group*/) {});
        store->check();
      }
    });
    const double rate = static_cast<double>(store->statistics().decode.missed_bytes - before) / seconds;
    fmt::print("{:4} experts a layer: {:.2f} GB/s, {:.0f}%\n", at_once, rate / 1e9, 100 * rate / limit);
  }
}

void time_rows(const model::NgramTable& table, ReadQueue::Method method) {
  constexpr int kMostTokens = 4096;
  model::NgramReader reader(table, int64_t{kMostTokens} * table.hash.heads(), method);
  std::mt19937_64 random;
  for (const auto& [tokens, steps] : {std::pair(1, 1000), {4, 300}, {kMostTokens, 3}}) {
    std::vector<int64_t> rows(int64_t{tokens} * table.hash.heads());
    std::vector<std::byte> out(rows.size() * table.row_bytes());
    std::vector<double> times(steps);
    for (double& time : times) {
      for (int64_t& row : rows) row = static_cast<int64_t>(random() % table.hash.rows());
      time = seconds_for([&] { reader.read(rows, out.data()); });
    }
    std::ranges::sort(times);
    fmt::print("{:4} tokens' n-gram rows: {:.0f} us\n", tokens, 1e6 * times[steps / 2]);
  }
}

}  // namespace
}  // namespace terrace

int main(int count, char** arguments) try {
  using namespace terrace;
  if (count < 2) fail("usage: disk_speed MODEL [threads]");
  const model::Checkpoint checkpoint(arguments[1]);
  const auto method = count > 2 ? ReadQueue::Method::threads : ReadQueue::Method::best;
  time_experts(checkpoint, method);
  if (const auto& table = checkpoint.weights().ngram_table) time_rows(*table, method);
} catch (const terrace::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
