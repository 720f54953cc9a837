#pragma once

// What the kernels that only AMD chips have take.

#include "backend/gpu/kernels/arguments.h"
#include "backend/gpu/runtime/runtime.h"

namespace terrace::gpu::kernels {

/// How a prompt product's block divides shared memory. It multiplies `kStep` inputs at a time.
template <int kRowCount>
struct PartGeometry {
  static constexpr int kRows = kRowCount, kTeams = 4, kColumns = kTeams * kTileRows, kStep = 64;
  /// Lines are padded so that neighbours start in different banks.
  static constexpr int kHalvesPitch = 2 * kStep + 16, kCodesPitch = kStep + 16;
  static constexpr int kOperandBytes = (kRows + kColumns) * kHalvesPitch, kResultBytes = 4 * kRows * kColumns;
  static constexpr int kSharedBytes = kOperandBytes > kResultBytes ? kOperandBytes : kResultBytes;
};

/// A small block has few sums, so more fit on a compute unit. A large one unpacks each weight for four times the rows.
using SmallParts = PartGeometry<16>;
using LargeParts = PartGeometry<64>;

/// A prompt product whose blocks each take a part of a batch. Grid: (as for `Task`, batch, part).
template <class Task, class Geometry>
struct InParts {
  static constexpr auto kNameText = joined(Task::kName, Geometry::kRows == SmallParts::kRows ? "_small" : "_large");
  static constexpr const char* kName = kNameText.data();
  static constexpr int kMaxTeams = Geometry::kTeams;
  Task task;
  MatrixUse matrices;
};

/// A decode product's block on a chip with waves of 64. With more teams, a lane would have too few registers.
inline constexpr int kMostWave64Teams = 16;

}  // namespace terrace::gpu::kernels
