#pragma once

#include <array>
#include <utility>
#include <vector>

#include "backend/gpu/context.h"
#include "backend/gpu/kernels/tier_arguments.h"

namespace terrace::gpu {

/// The routed experts of one mixture, in RAM.
struct ExpertLayer {
  ExpertBank bank;
  std::vector<ops::FeedForwardWeights> experts;
  bool draft = false;
  Matrix router;
  int pool = 0;  ///< of slots
  /// Where kernels can read them, by expert and then part. Empty if they are not pinned.
  std::vector<const std::byte*> mapped;

  std::array<MatrixView, 3> parts(int expert) const {
    return {experts[expert].gate, experts[expert].up, experts[expert].down};
  }
  std::array<int64_t, 3> offsets() const { return {0, bank.up_offset(), bank.down_offset()}; }
  int64_t slot_bytes() const { return bank.down_offset() + bank.down.bytes(); }

  kernels::Piece format(int part) const {
    const MatrixView view = parts(0)[part];
    const int tile_bytes = std::array{bank.gate, bank.up, bank.down}[part].tile_bytes;
    return {nullptr, nullptr, view.type, view.rows, static_cast<int>(view.row_bytes()), tile_bytes};
  }

  int longest_row() const { return std::max({format(0).row_bytes, format(1).row_bytes, format(2).row_bytes}); }

  kernels::DepotLayout depot_layout() const {
    const auto bytes = [this](int part) { return static_cast<int>(parts(0)[part].bytes()); };
    return {{bytes(0), bytes(1), bytes(2)}};
  }

  /// A block for each turn of an expert, and enough experts abreast that the link never waits for one to be retiled.
  Grid fetch_grid() const {
    constexpr int kMostBlocks = 320, kMostAbreast = 4;
    int turns = 0;
    for (int part = 0; part < 3; ++part)
      turns += ceil_div(format(part).rows, kernels::RowStage{}.turn_rows(format(part)));
    turns = std::min(turns, kMostBlocks / 2);
    return {turns, std::min(kMostAbreast, kMostBlocks / turns)};
  }

  kernels::Move move(const std::byte* const* sources, std::byte* slot) const {
    kernels::Move move{};
    for (int part = 0; part < 3; ++part) {
      move.parts[part] = format(part);
      move.parts[part].source = sources[part];
      move.parts[part].tiles = slot + offsets()[part];
    }
    return move;
  }
};

using ExpertLayers = std::vector<ExpertLayer>;

/// In one table of every layer's `mapped`: where each starts, and then the table's size, which `copy_table` can take.
inline std::vector<int> first_sources(const ExpertLayers& layers) {
  std::vector<int> firsts{0};
  for (const ExpertLayer& layer : layers) firsts.push_back(firsts.back() + round_up(3 * layer.bank.count, 2));
  return firsts;
}

/// The layers of a step.
struct LayerRange {
  int first = 0, end = 0;
};

inline LayerRange range_of(const ExpertLayers& layers, bool draft) {
  const auto trunk = static_cast<int>(std::ranges::count(layers, false, &ExpertLayer::draft));
  return draft ? LayerRange{trunk, static_cast<int>(layers.size())} : LayerRange{0, trunk};
}

/// Whether a layer's rows can go through a later layer's router too.
inline bool can_guess(const ExpertLayers& layers, int layer, int later) {
  if (later >= std::ssize(layers) || layers[later].draft) return false;
  // The product that takes both routers must give this one the bytes that it has alone.
  const Matrix &own = layers[layer].router, &other = layers[later].router;
  return other.type == own.type && other.inputs == own.inputs && other.tile_count() <= own.tile_count();
}

/// An expert that a decode step fetched into one of its pool's spare slots.
struct Arrival {
  ops::ExpertId id;
  int spare;
};

template <class Measure>
auto most_of(const ExpertLayers& layers, Measure measure) {
  auto most = measure(layers.front());
  for (const ExpertLayer& layer : layers) most = std::max(most, measure(layer));
  return most;
}

/// Launches outside a step's graph and profile.
template <class Task>
void launch_on(Runtime& queue, const Task& task, Grid grid, size_t shared_bytes = 0, int teams = Task::kMaxTeams) {
  queue.launch(Task::kName, {grid, teams, shared_bytes}, std::as_bytes(std::span(&task, 1)), nullptr);
}

inline void copy_table(Runtime& queue, void* to, const void* from, int64_t bytes) {
  const kernels::CopyTable task{.from = static_cast<const std::byte*>(from),
                                .to = static_cast<std::byte*>(to),
                                .bytes = round_up(static_cast<int>(bytes), 16)};
  launch_on(queue, task, {ceil_div(task.bytes, 16 * 32 * task.kMaxTeams)});
}

/// Tables that the host edits and then sends whole. `lay_out(workspace)` makes a `Parts`.
template <class Parts>
class Mirrored {
 public:
  template <class LayOut>
  Mirrored(Context& context, const LayOut& lay_out) : runtime_(context.runtime()) {
    Workspace measured;
    lay_out(measured);
    bytes_ = measured.used();
    pinned_ = runtime_.allocate_host(bytes_);
    std::fill_n(pinned_.get(), bytes_, std::byte{});
    copy_ = context.storage().allocate<std::byte>(bytes_);
    Workspace on_host(pinned_.get()), on_device(copy_);
    host = lay_out(on_host);
    device = lay_out(on_device);
  }

  /// The device may or may not see what the host changes before a later kernel has run.
  void send() const { copy_table(runtime_, copy_, pinned_.get(), bytes_); }

  Parts host, device;

 private:
  Runtime& runtime_;
  int64_t bytes_;
  Memory pinned_;
  std::byte* copy_;
};

}  // namespace terrace::gpu
