// What a slot gives back to RAM is what the file has.

#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "backend/gpu/tiers/layer.h"
#include "tiers/stack.h"

namespace terrace::gpu {
namespace {

TEST(WriteBack, UndoesAFetchOfEveryTypeAndTouchesNothingElse) {
  constexpr int kRoomBytes = 384 << 10, kRows = 37;
  Context context(runtime_of(gpu_name()), kCapacity);
  Runtime& runtime = context.runtime();
  const Memory mapped = runtime.allocate_host(6 * kRoomBytes + 4096), slot = runtime.allocate(3 * kRoomBytes);
  std::byte *const from = mapped.get(), *const to = from + 3 * kRoomBytes;
  Workspace jobs(to + 3 * kRoomBytes);
  auto& move = *jobs.take<kernels::Move>(1, 1) = {};
  auto& back = *jobs.take<kernels::Return>(1, 1) = {};
  std::minstd_rand random;
  std::generate_n(from, 3 * kRoomBytes, [&] { return static_cast<std::byte>(random() >> 8); });

  for (const TypeInfo& type : kTensorTypes) {
    std::vector<std::byte> expected(3 * kRoomBytes, std::byte{0x5a});
    std::ranges::copy(expected, to);
    for (int part = 0; part < 3; ++part) {
      // Each part lies elsewhere in a line, and the last has rows too long for a whole tile in a turn.
      const int at = part * kRoomBytes, lead = 2 + 30 * part;
      const MatrixView view{type.type, part < 2 ? (part + 1) * std::max(type.block_values, 32) : 1280, kRows,
                            from + at};
      const auto row_bytes = static_cast<int>(view.row_bytes());
      move.parts[part] = {view.data, slot.get() + at, view.type,
                          kRows,     row_bytes,       context.storage().describe(view).tile_bytes};
      back.parts[part] = move.parts[part];
      back.to[part] = to + at + lead;
      std::copy_n(view.data, view.bytes(), &expected[at + lead]);
    }
    const kernels::RowStage stage{6 << 10};
    launch_on(runtime, kernels::Fetch{.moves = &move, .count = 1, .abreast = 1}, {4},
              kernels::RowStage{}.shared_bytes());
    launch_on(runtime, kernels::WriteBack{.returns = &back, .count = 1, .stage = stage}, {kernels::Return::kBlocks},
              stage.shared_bytes());
    runtime.finish();
    EXPECT_EQ(std::memcmp(to, expected.data(), expected.size()), 0) << type.name;
  }
}

}  // namespace
}  // namespace terrace::gpu
