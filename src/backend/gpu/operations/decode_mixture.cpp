#include "backend/gpu/operations/decode_mixture.h"

#include <array>

#include "backend/gpu/operations/products.h"

namespace terrace::gpu {
namespace {

/// The room for routed weights of a team of `up`, and of a choice of `down`. Two blocks of `up` should share a
/// multiprocessor, and with many rows two of `down`.
constexpr int kUpRoomBytes = 9 << 10, kDownRoomBytes = 12 << 10, kCrowdedDownRoomBytes = 7 << 10;
/// The shared expert has the last room of `down`.
constexpr int kLastRoomBytes = 22 << 10;

/// About how many of a kernel's blocks start before their inputs exist, if a multiprocessor has room for one.
int early_blocks(const Context& context) {
  const Chip& chip = context.runtime().chip();
  return chip.overlaps ? chip.multiprocessors : 0;
}

int prefetch_part(const Matrix& down, const Matrix& gate) {
  return round_up(ceil_div(static_cast<int>(down.bytes()), gate.tile_count()), 128);
}

int block_spans(const Matrix& matrix) { return ceil_div(info(matrix.type).block_values, kSpanValues); }

/// Up to `spans` of either matrix, in whole blocks. It passes `room` only if one block does.
kernels::Holding plan_holding(const Matrix& first, const Matrix& second, int spans, int room) {
  const int unit = std::max(block_spans(first), block_spans(second));
  const int span_bytes = std::max(first.span_bytes, second.span_bytes);
  const int held = std::max(std::min(spans, room / span_bytes) / unit, 1) * unit;
  return {held, held * span_bytes};
}

int codebook_bytes(const Matrix& first, const Matrix& second) {
  return first.codebook_bytes + (first.codebook == second.codebook ? 0 : second.codebook_bytes);
}

}  // namespace

DecodeMixture::DecodeMixture(Context& context, const kernels::DecodeExperts& experts, int rows)
    : context_(context), experts_(experts), rows_(rows), held_up_(plan_held_up()) {}

bool DecodeMixture::fits(int shared_bytes) const {
  const Chip& chip = context_.runtime().chip();
  return chip.held_kernels && shared_bytes <= static_cast<int>(chip.shared_bytes);
}

auto DecodeMixture::plan_held_up() const -> std::optional<Plan<kernels::HeldExpertsUp>> {
  const Matrix &gate = experts_.bank.gate, &up = experts_.bank.up;
  const Matrix &shared_gate = experts_.shared[0], &shared_up = experts_.shared[1];
  if (!gate.quantised() || !up.quantised() || !shared_gate.quantised() || !shared_up.quantised()) return {};
  kernels::HeldExpertsUp held{};
  // An even depth starts each team at a block.
  held.depth = round_up(ceil_div(gate.spans, +held.kMostMembers), 2);
  held.members = ceil_div(gate.spans, held.depth);
  kernels::HeldRooms& rooms = held.rooms;
  rooms.routed = plan_holding(gate, up, held.depth, kUpRoomBytes);
  rooms.shared = plan_holding(shared_gate, shared_up, held.depth, rooms.routed.bytes);
  rooms.codebook_bytes = std::max(codebook_bytes(gate, up), codebook_bytes(shared_gate, shared_up));
  const int bytes = held.weights_at() + 2 * held.members * std::max(rooms.routed.bytes, rooms.shared.bytes);
  return fits(bytes) ? std::optional<Plan<kernels::HeldExpertsUp>>({held, bytes}) : std::nullopt;
}

auto DecodeMixture::plan_held_down() const -> std::optional<Plan<kernels::HeldDownPlan>> {
  const Matrix &down = experts_.bank.down, &shared = experts_.shared[2];
  kernels::HeldDownPlan held{.task = {.experts = experts_}, .spans = std::max(down.spans, shared.spans)};
  if (!held_up_ || !down.quantised() || !shared.quantised() || held.choices() > held.kMostChoices) return {};
  const int unit = std::max(block_spans(down), block_spans(shared));
  // Two teams halve a lone row's wait, but their block starts too late if it needs much room as well.
  const int members = rows_ == 1 && down.tile_bytes <= kCrowdedDownRoomBytes ? 2 : 1;
  held.depth = std::min(held.spans, round_up(ceil_div(held.spans, members), unit));
  // A room serves all the teams of a choice, of which the second may have fewer spans.
  const auto plan_room = [&](const Matrix& matrix, int room) {
    if (matrix.tile_bytes <= room) return kernels::Holding{held.depth, matrix.tile_bytes};
    const kernels::Holding each = plan_holding(matrix, matrix, held.depth, room / members);
    return kernels::Holding{each.spans, members * each.bytes};
  };
  held.rooms.shared = plan_room(shared, kLastRoomBytes);
  held.rooms.codebook_bytes = codebook_bytes(down, shared);
  for (const int room : {kDownRoomBytes, kCrowdedDownRoomBytes}) {
    if (rows_ > 1 && room == kDownRoomBytes) continue;
    held.rooms.routed = plan_room(down, room);
    const int bytes = held.weights_at() + experts_.bank.used * held.rooms.routed.bytes + held.rooms.shared.bytes;
    if (fits(bytes)) return {{held, bytes}};
  }
  return {};
}

void DecodeMixture::multiply_up(const Input& x) const {
  const ExpertBank& bank = experts_.bank;
  const std::array parts{bank.gate, bank.up, experts_.shared[0], experts_.shared[1]};
  const int64_t pairs = int64_t{rows_} * bank.used;
  const Stage stage{"experts.up", pairs * bank.down_offset() + parts[2].bytes() + parts[3].bytes()};
  const Grid grid{bank.used + 1, rows_, std::max(bank.gate.tile_count(), parts[2].tile_count())};
  kernels::ExpertsUp task{
      .experts = experts_,
      .x = x,
      .down_part = pairs * bank.down.bytes() <= kMostPrefetchBytes ? prefetch_part(bank.down, bank.gate) : 0,
      .shared_down_part = prefetch_part(experts_.shared[2], parts[2])};
  if (held_up_) {
    kernels::HeldExpertsUp held = held_up_->kernel;
    held.task = task;
    held.rehearsing_tiles = 2 * early_blocks(context_) / (grid.x * grid.y);
    return context_.launch(stage, held, grid, held_up_->shared_bytes, 2 * held.members);
  }
  task.crew = plan_crew(context_, {.blocks = grid.x * grid.z,
                                   .strands = 2,
                                   .spans = most_spans(parts),
                                   .codebook_bytes = std::max(bank.gate.codebook_bytes, parts[2].codebook_bytes),
                                   .cell_bytes = most_cell_bytes(parts)});
  context_.launch(stage, task, grid, task.crew.shared_bytes(), task.crew.teams());
}

void DecodeMixture::multiply_down(const Columns& y) const {
  const ExpertBank& bank = experts_.bank;
  const Matrix& shared = experts_.shared[2];
  const Stage stage{"experts.down", int64_t{rows_} * bank.used * bank.down.bytes() + shared.bytes()};
  const Grid grid{rows_, bank.down.tile_count()};
  const int choices = bank.used + 1, results_bytes = choices * kTileRows * 8;
  if (auto held = plan_held_down()) {
    held->kernel.task.out = y;
    held->kernel.rehearsing_tiles = early_blocks(context_) / grid.x;
    const auto launch = [&]<int kMembers>() {
      context_.launch(stage, kernels::HeldExpertsDown<kMembers>{held->kernel, {}}, grid, held->shared_bytes,
                      kMembers * choices);
    };
    return held->kernel.depth < held->kernel.spans ? launch.operator()<2>() : launch.operator()<1>();
  }
  const Crew crew = plan_crew(context_, {.blocks = grid.y,
                                         .strands = choices,
                                         .spans = std::max(bank.down.spans, shared.spans),
                                         .codebook_bytes = bank.down.codebook_bytes,
                                         .cell_bytes = std::max(bank.down.cell_bytes(), shared.cell_bytes()),
                                         .other_shared_bytes = results_bytes});
  context_.launch(stage, kernels::ExpertsDown{.experts = experts_, .crew = crew, .out = y}, grid,
                  crew.shared_bytes() + results_bytes, crew.teams());
}

}  // namespace terrace::gpu
