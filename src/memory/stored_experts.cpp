#include "memory/stored_experts.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/stopwatch.h"

namespace terrace {

const File& StoredExperts::file_of(const MatrixView& matrix) const {
  for (const File* file : files_) {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(matrix.data) - reinterpret_cast<uintptr_t>(file->bytes().data());
    if (offset < file->bytes().size()) return *file;
  }
  fail("an expert lies in none of the model's files");
}

void StoredExperts::add_layer(const ops::MixtureWeights& weights) {
  Layer layer{.first = count(), .used = weights.used, .draft = weights.draft, .mapped = weights.experts};
  int64_t slot_bytes = 0;
  for (const MatrixView& matrix : {layer.mapped[0].gate, layer.mapped[0].up, layer.mapped[0].down}) {
    layer.expert_bytes += matrix.bytes();
    slot_bytes += DiskRead::room_for(matrix.bytes());
  }
  for (const auto& [gate, up, down] : layer.mapped) {
    for (const File* file : {&file_of(gate), &file_of(up), &file_of(down)}) {
      opened_.try_emplace(file->bytes().data(), *file);
    }
  }
  auto pool = std::ranges::find(pools_, slot_bytes, &Pool::slot_bytes);
  if (pool == pools_.end()) pool = pools_.insert(pool, {slot_bytes});
  pool->experts += layer.count();
  layer.pool = static_cast<int>(pool - pools_.begin());
  layers_.push_back(std::move(layer));
}

ops::ExpertId StoredExperts::id(int number) const {
  const auto layer = std::ranges::upper_bound(layers_, number, {}, &Layer::first) - 1;
  return {static_cast<int32_t>(layer - layers_.begin()), number - layer->first};
}

bool StoredExperts::is_direct() const {
  return std::ranges::all_of(opened_, [](const auto& entry) { return entry.second.is_direct(); });
}

std::array<DiskRead, 3> StoredExperts::reads(ops::ExpertId id, std::byte* slot, int64_t tag) const {
  const auto read = [&](const MatrixView& matrix) {
    const auto& [start, file] = *std::prev(opened_.upper_bound(matrix.data));
    return DiskRead{&file, matrix.data - start, matrix.bytes(),
                    std::exchange(slot, slot + DiskRead::room_for(matrix.bytes())), tag};
  };
  const auto& [gate, up, down] = layers_[id.layer].mapped[id.expert];
  return {read(gate), read(up), read(down)};
}

double StoredExperts::measure_disk(ReadQueue::Method method) const {
  constexpr int kAtOnce = 24, kExperts = 8 * kAtOnce, kAttempts = 4;
  const int64_t slot_bytes = std::ranges::max(pools_, {}, &Pool::slot_bytes).slot_bytes;
  const ReadMemory memory(kAtOnce * slot_bytes);
  ReadQueue queue(method);
  std::minstd_rand random;
  double best = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Stopwatch stopwatch;
    std::array<int, kAtOnce> parts_left{};
    int64_t bytes = 0;
    std::string failure;
    for (int started = 0; started < kExperts || queue.pending() > 0;) {
      for (int slot = 0; slot < kAtOnce && started < kExperts; ++slot) {
        if (parts_left[slot] > 0) continue;
        const ops::ExpertId expert = id(static_cast<int>(random() % count()));
        for (const DiskRead& read : reads(expert, &memory.bytes()[slot * slot_bytes], slot)) queue.add(read);
        parts_left[slot] = 3;
        ++started;
      }
      queue.submit();
      queue.wait();
      queue.collect([&](const DiskRead& read, const std::string& error) {
        --parts_left[read.tag];
        bytes += read.bytes;
        if (!error.empty()) failure = error;
      });
      if (failure.empty()) failure = queue.stall();
      if (!failure.empty()) fail("{}", failure);
    }
    best = std::max(best, static_cast<double>(bytes) / stopwatch.seconds());
  }
  return best;
}

}  // namespace terrace
