#include "backend/gpu/tiers/journal.h"

namespace terrace::gpu {
namespace {

constexpr int kReportBytes = round_up<int>(sizeof(kernels::LayerReport), 16);

double seconds_between(uint32_t from, uint32_t to) { return 1e-9 * std::max(static_cast<int32_t>(to - from), 0); }

}  // namespace

using kernels::Placement;

Journal::Journal(Context& context, const ExpertLayers& layers)
    : runtime_(context.runtime()),
      layers_(layers),
      most_rows_(context.most_rows(ops::Path::decode)),
      most_used_(round_up(most_of(layers, [](const ExpertLayer& layer) { return layer.bank.used; }), 4)),
      most_experts_(round_up(most_of(layers, [](const ExpertLayer& layer) { return layer.bank.count; }), 4)),
      trunk_layers_(range_of(layers, false).end),
      device_(context.storage().allocate<std::byte>(std::ssize(layers) * entry_bytes(most_rows_))),
      host_(runtime_.allocate_host(layers.size() * entry_bytes(most_rows_))),
      rows_of_(most_experts_) {
  summary_.uses.reserve(layers.size() * most_rows_ * most_used_);
  summary_.arrivals.reserve(summary_.uses.capacity());
  summary_.loads.reserve(layers.size());
  router_rows_.reserve(layers.size() * most_rows_);
}

int64_t Journal::entry_bytes(int rows) const {
  return kReportBytes + rows * (most_used_ * int64_t{sizeof(Placement)} + most_experts_ * int64_t{sizeof(float)});
}

int64_t Journal::offset(int layer, int rows) const {
  const int first = layer < trunk_layers_ ? 0 : trunk_layers_;
  return first * entry_bytes(most_rows_) + (layer - first) * entry_bytes(rows);
}

kernels::JournalEntry Journal::entry_in(std::byte* memory, int layer, int rows) const {
  std::byte* start = memory + offset(layer, rows);
  auto* placements = reinterpret_cast<Placement*>(start + kReportBytes);
  return {reinterpret_cast<kernels::LayerReport*>(start),
          placements,
          {reinterpret_cast<float*>(placements + int64_t{rows} * most_used_), round_up(layers_[layer].bank.count, 4)}};
}

void Journal::send(LayerRange range, int rows) {
  std::erase_if(router_rows_, [&](const auto& row) { return row.layer >= range.first && row.layer < range.end; });
  const int64_t start = offset(range.first, rows);
  copy_table(runtime_, host_.get() + start, device_ + start, (range.end - range.first) * entry_bytes(rows));
}

Journal::Summary& Journal::read(LayerRange range, int rows) {
  summary_.uses.clear();
  summary_.arrivals.clear();
  summary_.loads.clear();
  summary_.hits = summary_.missed_bytes = 0;
  // The device waits meanwhile, and none of this is in the host's caches.
  for (int layer = range.first; layer < range.end; ++layer) {
    const std::byte* start = host_.get() + offset(layer, rows);
    for (size_t at = 0; at < kReportBytes + sizeof(Placement) * rows * most_used_; at += 64) {
      __builtin_prefetch(start + at);
    }
  }
  for (int layer = range.first; layer < range.end; ++layer) {
    const auto [report, placements, logits] = entry_in(host_.get(), layer, rows);
    const ExpertBank& bank = layers_[layer].bank;
    LayerLoad& load = summary_.loads.emplace_back(
        LayerLoad{.layer = layer,
                  .carried = report->carried,
                  .carried_misses = report->carried_misses,
                  .device_seconds = seconds_between(report->requested_at, report->fetched_at),
                  .waiting_seconds = seconds_between(report->fetched_at, report->answered_at)});
    read_placements(layer, {placements, placements + int64_t{rows} * bank.used}, load);
    for (int row = 0; row < rows; ++row) {
      router_rows_.push_back({layer, bank.used, {logits.row(row), logits.row(row) + bank.count}});
    }
  }
  return summary_;
}

void Journal::read_placements(int layer, std::span<const Placement> placements, LayerLoad& load) {
  for (const auto& [expert, place] : placements) {
    ++rows_of_[expert];
    load.host_jobs += place == Placement::kHost ? 1 : 0;
  }
  for (const auto& [expert, place] : placements) {
    if (rows_of_[expert] == 0) continue;
    const ops::ExpertId id{layer, expert};
    summary_.uses.push_back({id, std::exchange(rows_of_[expert], 0)});
    if (place >= 0) summary_.arrivals.push_back({id, place});
    load.fetches += place >= 0 ? 1 : 0;
    load.host_experts += place == Placement::kHost ? 1 : 0;
    summary_.hits += place == Placement::kCache ? 1 : 0;
    summary_.missed_bytes += place == Placement::kCache ? 0 : layers_[layer].slot_bytes();
  }
}

}  // namespace terrace::gpu
