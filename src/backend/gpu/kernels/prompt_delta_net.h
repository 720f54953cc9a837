#pragma once

// A prompt's DeltaNet.

#include "backend/gpu/kernels/delta_net.h"
#include "backend/gpu/kernels/prompt_arguments.h"

namespace terrace::gpu::kernels {

TERRACE_DEVICE void run(const DeltaPrepare& task, std::byte* /*shared*/) {
  await_inputs();
  const DeltaLayer& layer = task.layer;
  const int row = block_x(), head = block_y() * teams() + team();
  for (int h = thread(); block_y() == 0 && h < layer.value_heads; h += threads()) {
    store(task.gates + (int64_t{row} * layer.value_heads + h) * 4, delta_gates(layer, row, h));
  }
  if (head * kDeltaSize >= layer.history.width) return;
  const int channel = head * kDeltaSize + 4 * lane();
  const Quad convolved =
      convolve(layer.step.rows[row], row, channel, layer.qkv, layer.history, layer.taps, layer.tap_count, 1);
  store(task.qkv.row(row) + channel, delta_input(layer, head, convolved));
}

TERRACE_DEVICE void run(const DeltaScan& task, std::byte* shared) {
  constexpr int kStageRows = DeltaScan::kStageRows, kRowFloats = DeltaScan::kRowFloats;
  constexpr int kValuesAt = 2 * kDeltaSize, kGatesAt = kValuesAt + DeltaScan::kColumns;
  await_inputs();
  const DeltaLayer& layer = task.layer;
  const int first_column = block_x() * DeltaScan::kColumns, head = block_y();
  const int first = layer.step.run_starts[block_z()];
  const RowPlace start = layer.step.rows[first];
  const int count = start.after + 1;
  const int query_at = layer.key_head(head) * kDeltaSize, key_at = query_at + layer.key_heads * kDeltaSize;
  const int value_at = (2 * layer.key_heads + head) * kDeltaSize + first_column;
  const auto kept = [&](int index) { return reinterpret_cast<float*>(shared) + index % (2 * kStageRows) * kRowFloats; };

  const auto fetch = [&](int from) {
    for (int index = from + team(); index < least(from + kStageRows, count); index += teams()) {
      const int column = 4 * lane();
      const float* row = task.qkv.row(first + index);
      const float* gates = task.gates + (int64_t{first + index} * layer.value_heads + head) * 4;
      float* to = kept(index) + column;
      start_copy(to, row + query_at + column);
      start_copy(to + kDeltaSize, row + key_at + column);
      if (column <= DeltaScan::kColumns) {
        start_copy(to + kValuesAt, column < DeltaScan::kColumns ? row + value_at + column : gates);
      }
    }
  };

  fetch(0);
  DeltaState state(layer, start, head, first_column);
  for (int from = 0; from < count; from += kStageRows) {
    finish_copies();
    block_sync();
    fetch(from + kStageRows);
    const float* rows = kept(from);
    float* out = task.out.row(first + from) + head * kDeltaSize + first_column;
    const auto advance = [&](int index) {
      const float* row = rows + index * kRowFloats;
      state.advance(row, row + kDeltaSize, row + kValuesAt, row[kGatesAt], row[kGatesAt + 1],
                    out + index * task.out.pitch);
    };
    // A multiprocessor has few teams, so each overlaps one token's output with the next one's update.
    constexpr int kTogether = 4;
    const int end = least(kStageRows, count - from);
    int index = 0;
    TERRACE_KEEP_LOOP
    for (; index + kTogether <= end; index += kTogether) {
      TERRACE_UNROLL
      for (int i = 0; i < kTogether; ++i) advance(index + i);
    }
    TERRACE_KEEP_LOOP
    for (; index < end; ++index) advance(index);
  }
  state.save();
}

TERRACE_DEVICE void run(const DeltaFinish& task, std::byte* /*shared*/) {
  await_inputs();
  const DeltaLayer& layer = task.layer;
  const int row = block_x(), head = block_y() * teams() + team(), column = head * kDeltaSize + 4 * lane();
  if (head >= layer.value_heads) return;
  finish_delta_head(layer, row, head, load<Quad>(task.heads.row(row) + column),
                    load<Quad>(layer.gate.row(row) + column), load<Quad>(layer.norm + 4 * lane()), task.out);
}

}  // namespace terrace::gpu::kernels
