#pragma once

// See dense_arguments.h. The weights are the rows of the matrix units' product and the step's rows are its columns, so
// a batch may have as few as 16 rows, and a tile of weights is an operand as it is stored.

#include "backend/gpu/kernels/dense_arguments.h"
#include "backend/gpu/kernels/quads.h"
#include "backend/gpu/lanes/cuda_dense_tiles.h"
#include "backend/gpu/lanes/cuda_pairs.h"

namespace terrace::gpu::kernels {

#ifdef TERRACE_WIDE_TILES

struct DenseJob {
  int first_row, first_column;
};

template <class Visit>
TERRACE_DEVICE void for_each_dense_job(const DenseProduct& task, Visit visit) {
  constexpr int kBand = DenseProduct::kBandBatches;
  TERRACE_KEEP_LOOP
  for (int index = block_x() / 2; index < task.batches * task.column_pairs; index += blocks_x() / 2) {
    const int band = index / (kBand * task.column_pairs), within = index % (kBand * task.column_pairs);
    const int batches = least(kBand, task.batches - band * kBand);
    visit(DenseJob{(band * kBand + within % batches) * task.batch_rows,
                   (within / batches * 2 + block_x() % 2) * task.job_columns()});
  }
}

/// A place in the ring. A stage is full when its copies have arrived, and free when both blocks have multiplied it.
class DenseRing {
 public:
  TERRACE_DEVICE DenseRing(const DenseProduct& task, std::byte* shared)
      : task_(task),
        shared_(shared),
        barriers_(shared_address(shared + task.shared_bytes()) - 2 * DenseProduct::kMostStages * kBarrierBytes) {}

  TERRACE_DEVICE std::byte* inputs(int span) const {
    return shared_ + stage_ * task_.stage_bytes() + span * task_.input_bytes();
  }
  TERRACE_DEVICE std::byte* weights() const { return inputs(task_.depth); }
  TERRACE_DEVICE Barrier full() const { return {barriers_ + 2 * stage_ * kBarrierBytes}; }
  TERRACE_DEVICE Barrier free() const { return {full().address + kBarrierBytes}; }
  TERRACE_DEVICE int parity() const { return parity_; }

  TERRACE_DEVICE void advance() {
    if (++stage_ < task_.stages) return;
    stage_ = 0;
    parity_ ^= 1;
  }

 private:
  static constexpr int kBarrierBytes = 8;
  const DenseProduct& task_;
  std::byte* shared_;
  uint32_t barriers_;
  int stage_ = 0, parity_ = 0;
};

/// One thread's work. Its waits have deadlines and last until the others are done, so theirs need none.
TERRACE_DEVICE void fill_dense_ring(const DenseProduct& task, DenseRing ring) {
  const int half = block_x() % 2 * task.batch_rows / 2;
  for_each_dense_job(task, [&](const DenseJob& job) {
    TERRACE_KEEP_LOOP
    for (int round = 0; round < task.rounds; ++round, ring.advance()) {
      const int first_input = round * task.depth * DenseProduct::kSpan;
      wait_or_fail(ring.free(), ring.parity() ^ 1);
      ring.full().arrive_expecting(task.stage_bytes());
      start_box_copy(ring.weights(), &task.weights, job.first_column / kTileRows, first_input / 8, ring.full());
      TERRACE_KEEP_LOOP
      for (int span = 0; span < task.depth; ++span) {
        start_pair_copy(ring.inputs(span) + half * DenseProduct::kLineBytes, &task.inputs,
                        first_input + span * DenseProduct::kSpan, job.first_row + half, ring.full());
      }
    }
  });
  // The block must also outlast the other one's arrivals.
  for (int stage = 0; stage < task.stages; ++stage, ring.advance()) wait_or_fail(ring.free(), ring.parity() ^ 1);
}

template <int kRows>
TERRACE_DEVICE void multiply_dense_job(const DenseProduct& task, int crew, DenseRing& ring, DenseSums<kRows>& sums) {
  const int run_bytes = task.tiles * kTileRows * 16;
  Barrier last{};
  sums.settle();
  TERRACE_KEEP_LOOP
  for (int round = 0; round < task.rounds; ++round, ring.advance()) {
    ring.full().wait(ring.parity());
    uint64_t weights = describe_runs(ring.weights() + crew * 64 * 16, run_bytes);
    int span = 0;
    TERRACE_KEEP_LOOP
    do {
      const uint64_t inputs = describe_lines(ring.inputs(span));
      begin_wide_products();
      TERRACE_UNROLL
      for (int k = 0; k < DenseProduct::kSpan / 16; ++k, weights += 2 * run_bytes / 16) {
        start_dense_product(sums, weights, inputs + 2 * k);
      }
      end_wide_products();
    } while (++span < task.depth);
    finish_wide_products<1>();
    if (round > 0) arrive_in_both(last);
    last = ring.free();
  }
  finish_wide_products();
  arrive_in_both(last);
  sums.settle();
}

template <int kRows>
TERRACE_DEVICE void write_dense(const DenseProduct& task, const DenseJob& job, int crew, const DenseSums<kRows>& sums) {
  const int within = 64 * crew + sums.row(), first_row = job.first_row + sums.column(0);
  if (within >= task.job_columns() || job.first_column + within >= task.columns) return;
  const int rows = task.rows - first_row;
  const int64_t pitch = task.out.pitch;
  float* even = task.out.row(first_row) + job.first_column + within;
  float* odd = even + pitch;
  TERRACE_UNROLL
  for (int i = 0; i < sums.kCount; i += 4, even += 8 * pitch, odd += 8 * pitch) {
    if (2 * i >= rows) return;
    even[0] = sums.at[i] * task.scale;
    even[8] = sums.at[i + 2] * task.scale;
    if (2 * i + 1 >= rows) return;
    odd[0] = sums.at[i + 1] * task.scale;
    odd[8] = sums.at[i + 3] * task.scale;
  }
}

/// A team has only eight columns of each row, so the crew joins them in shared memory.
template <int kRows>
TERRACE_DEVICE void write_dense_gated(const DenseProduct& task, const DenseJob& job, int crew,
                                      const DenseSums<kRows>& sums, std::byte* shared) {
  std::byte* staging = shared + task.stages * task.stage_bytes() + crew * task.staging_bytes();
  const auto octet = [&](int row, int index) { return staging + row * 64 + (index ^ (row / 2 % 4)) * 16; };
  crew_sync();
  TERRACE_UNROLL
  for (int i = 0; i < sums.kCount; i += 8) {
    const Quad gates{{sums.at[i], sums.at[i + 1], sums.at[i + 4], sums.at[i + 5]}};
    const Quad ups{{sums.at[i + 2], sums.at[i + 3], sums.at[i + 6], sums.at[i + 7]}};
    store_transposed(octet(lane() % 16, team() % 4) + 2 * i * 64, to_halves(silu(gates) * ups * task.scale));
  }
  crew_sync();
  const int column = job.first_column + crew * kTileRows + lane() % 4 * 8;
  const int rows = column < task.columns ? least(kRows, task.rows - job.first_row) : 0;
  for (int row = thread() % 128 / 4; row < rows; row += 32) {
    store(task.halves + int64_t{job.first_row + row} * task.columns + column, load<Words4>(octet(row, lane() % 4)));
  }
}

/// Takes the narrowest instruction that has `rows` columns.
template <int kIndex = 0>
TERRACE_DEVICE void run_dense_job(const DenseProduct& task, const DenseJob& job, int rows, int crew, DenseRing& ring,
                                  std::byte* shared) {
  constexpr int kRows = DenseProduct::kBatchRows[kIndex];
  if constexpr (kIndex + 1 < DenseProduct::kBatchRows.size()) {
    constexpr int kFewer = DenseProduct::kBatchRows[kIndex + 1];
    if (rows <= kFewer) return run_dense_job<kIndex + 1>(task, job, rows, crew, ring, shared);
  }
  DenseSums<kRows> sums{};
  multiply_dense_job(task, crew, ring, sums);
  task.gated ? write_dense_gated(task, job, crew, sums, shared) : write_dense(task, job, crew, sums);
  team_sync();
}

#endif

TERRACE_DEVICE void run([[maybe_unused]] const DenseProduct& task, [[maybe_unused]] std::byte* shared) {
#ifdef TERRACE_WIDE_TILES
  DenseRing ring(task, shared);
  const int crew = from_lane(team() / 4, 0);
  const bool copies = crew == task.crews();
  if (copies && lane() == 0) {
    prefetch_map(&task.weights);
    prefetch_map(&task.inputs);
    DenseRing place = ring;
    for (int stage = 0; stage < task.stages; ++stage, place.advance()) {
      place.full().reset(1);
      place.free().reset(2 * 4 * task.crews());
    }
  }
  team_sync();
  pair_sync();
  await_inputs();
  if (!copies) {
    for_each_dense_job(task, [&](const DenseJob& job) {
      run_dense_job(task, job, least(task.batch_rows, task.rows - job.first_row), crew, ring, shared);
    });
  } else if (lane() == 0) {
    fill_dense_ring(task, ring);
  }
#else
  __trap();
#endif
}

}  // namespace terrace::gpu::kernels
