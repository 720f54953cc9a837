#pragma once

// Launching matrix products on either path.

#include "backend/gpu/context.h"
#include "backend/gpu/kernels/arguments.h"
#include "backend/gpu/operations/amd_products.h"

namespace terrace::gpu {

/// More than this, sent for early, would leave the cache before it is used.
inline constexpr int64_t kMostPrefetchBytes = 20 << 20;

/// What a decode product's launch has to do.
struct Workload {
  int blocks = 1;  ///< for one group of rows
  int strands = 1;
  int spans = 1;
  int most_spans = 0;  ///< if a few strands are longer
  int rows = 1;
  int codebook_bytes = 0;
  int cell_bytes = kLargestCell;
  int other_shared_bytes = 0, other_shared_bytes_per_row = 0;
};

Crew plan_crew(const Context& context, const Workload& work);

int most_spans(std::span<const Matrix> matrices);
int main_spans(const MatrixStack& stack);
int most_codebook_bytes(const MatrixStack& stack);
int most_cell_bytes(std::span<const Matrix> matrices);
bool is_bf16(const MatrixStack& stack);
int64_t stack_bytes(const MatrixStack& stack);

inline std::span<const Matrix> parts(const MatrixStack& stack) {
  return {stack.parts, static_cast<size_t>(stack.count)};
}

/// The width of the stack's outputs, padding included.
inline int stack_width(const MatrixStack& stack) { return stack.tiles * kTileRows; }

inline Columns part_columns(const MatrixStack& stack, int part, const Columns& all) {
  return {all.values + int64_t{stack.first_tile[part]} * kTileRows, all.pitch};
}

inline Columns columns_of(const ops::Rows& rows) { return {rows.values, rows.width}; }

/// The rows that a product takes, on the path whose form `input` has.
struct Operand {
  Input input;
  int rows = 0;
  const int32_t* source = nullptr;  ///< which rows, if not the first ones
  const int32_t* tiles = nullptr;   ///< see kernels::DecodeProduct::listed
};

/// See kernels::DecodeProduct for `planes`, which must be 1 for a prompt.
void multiply(Context& context, std::string_view stage, const MatrixStack& stack, const Operand& x, const Columns& out,
              int planes = 1);

/// out = silu(gate·x) * up·x.
void multiply_gated(Context& context, std::string_view stage, const Matrix& gate, const Matrix& up, const Operand& x,
                    const Input& out);

}  // namespace terrace::gpu
