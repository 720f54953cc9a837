#pragma once

// Arithmetic on four consecutive activations, the unit that a lane loads and stores.

#include "backend/gpu/kernels/layouts.h"
#include "backend/gpu/lanes/lanes.h"
#include "ops/exact.h"

namespace terrace::gpu::kernels {

using namespace lanes;

using Quad = Floats4;

inline constexpr float kInfinity = __builtin_huge_valf();

template <class Function, class... Quads>
TERRACE_DEVICE Quad map(Function function, const Quads&... quads) {
  return {{function(quads.at[0]...), function(quads.at[1]...), function(quads.at[2]...), function(quads.at[3]...)}};
}

TERRACE_DEVICE float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

TERRACE_DEVICE Quad operator+(const Quad& a, const Quad& b) {
  return map([](float x, float y) { return x + y; }, a, b);
}

TERRACE_DEVICE Quad operator*(const Quad& a, const Quad& b) {
  return map([](float x, float y) { return x * y; }, a, b);
}

TERRACE_DEVICE Quad operator*(const Quad& a, float factor) {
  return map([=](float x) { return x * factor; }, a);
}

TERRACE_DEVICE Quad fused(const Quad& a, const Quad& b, const Quad& c) {
  return map([](float x, float y, float z) { return fused(x, y, z); }, a, b, c);
}

TERRACE_DEVICE Quad fused(const Quad& a, float factor, const Quad& c) {
  return map([=](float x, float z) { return fused(x, factor, z); }, a, c);
}

TERRACE_DEVICE float dot(const Quad& a, const Quad& b, float sum = 0) {
  TERRACE_UNROLL
  for (int i = 0; i < 4; ++i) sum = fused(a.at[i], b.at[i], sum);
  return sum;
}

TERRACE_DEVICE float sigmoid(float x) { return fast_divide(1, 1 + fast_exp(-x)); }
TERRACE_DEVICE float silu(float x) { return x * sigmoid(x); }

TERRACE_DEVICE Quad sigmoid(const Quad& x) {
  return map([](float value) { return sigmoid(value); }, x);
}

TERRACE_DEVICE Quad silu(const Quad& x) { return x * sigmoid(x); }

TERRACE_DEVICE float rms_factor(float squares, int count, float epsilon) {
  return inverse_sqrt(fast_divide(squares, static_cast<float>(count)) + epsilon);
}

/// An integer that sorts as the float does.
TERRACE_DEVICE uint32_t sort_key(float value) {
  const uint32_t word = bits_of(value + 0.0F);
  return word >> 31 != 0 ? ~word : word | 0x80000000U;
}

TERRACE_DEVICE float from_sort_key(uint32_t key) { return float_from_bits(key >> 31 != 0 ? key & 0x7fffffffU : ~key); }

/// Clamps to f16's range, so that one outlier does not turn a whole row into NaN.
TERRACE_DEVICE Words2 to_halves(const Quad& quad) {
  constexpr float kLargest = 65504;
  const Quad clamped = map([=](float x) { return least(greatest(x, -kLargest), +kLargest); }, quad);
  return {{to_f16_pair(clamped.at[0], clamped.at[1]), to_f16_pair(clamped.at[2], clamped.at[3])}};
}

TERRACE_DEVICE Quad from_halves(uint32_t low, uint32_t high) {
  return {{from_f16(low), from_f16(low >> 16), from_f16(high), from_f16(high >> 16)}};
}

TERRACE_DEVICE Quad from_bf16(uint32_t low, uint32_t high) {
  return {{float_from_bits(low << 16), float_from_bits(low & 0xffff0000U), float_from_bits(high << 16),
           float_from_bits(high & 0xffff0000U)}};
}

TERRACE_DEVICE Words2 to_bf16(const Quad& quad) {
  const auto rounded = [](float x) { return x == x ? bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1) : ~0U; };
  return {{pick_bytes(rounded(quad.at[0]), rounded(quad.at[1]), 0x7632),
           pick_bytes(rounded(quad.at[2]), rounded(quad.at[3]), 0x7632)}};
}

/// Rounds as ops/exact.h says. Each eight lanes of the team bring the quads of one group, at `column` of `spans`.
TERRACE_DEVICE void store_rounded(RoundedSpan* spans, int column, const Quad& quad, bool wanted) {
  // As integers, magnitudes sort with NaN on top.
  uint32_t magnitude = 0;
  TERRACE_UNROLL
  for (const float value : quad.at) magnitude = greatest(magnitude, bits_of(value) & 0x7fffffffU);
  const float largest = float_from_bits(maximum<8>(magnitude));
  const float inverse = exact::inverse_step(largest);
  const auto pair = [&](int i) {
    return pick_bytes(exact::code(quad.at[i], inverse), exact::code(quad.at[i + 1], inverse), 0x40);
  };
  const uint32_t codes = pick_bytes(pair(0), pair(2), 0x5410);
  const int codes_sum = sum<4>(dot4(codes, 0x01010101, 0));
  if (!wanted) return;
  RoundedSpan& span = spans[static_cast<uint32_t>(column) / kSpanValues];
  const uint32_t word = static_cast<uint32_t>(column) % kSpanValues / 4;
  span.codes[word] = codes;
  if (word % 4 == 0) span.sums[word / 4] = codes_sum;
  if (word % 8 == 0) span.steps[word / 8] = exact::step(largest);
}

/// Stores every form that `out` has. With `out.spans` it is collective, as `store_rounded` is.
TERRACE_DEVICE void store_input(const Input& out, int row, int column, const Quad& quad, bool wanted = true) {
  const int64_t at = int64_t{row} * out.width + column;
  if (wanted && out.values != nullptr) store(out.values + at, quad);
  if (wanted && out.halves != nullptr) store(out.halves + at, to_halves(quad));
  if (out.spans != nullptr) store_rounded(out.row_spans(row), column, quad, wanted);
}

/// Stores a tile's 32 results, one from each lane, in the forms of a decode step.
TERRACE_DEVICE void store_input_tile(const Input& out, int row, int tile, float value, bool wanted = true) {
  if (wanted && out.values != nullptr) out.values[row * out.width + tile * kTileRows + lane()] = value;
  const float largest = float_from_bits(team_max(bits_of(value) & 0x7fffffffU));
  const auto code = static_cast<int8_t>(exact::code(value, exact::inverse_step(largest)));
  const int codes_sum = sum<16>(int{code}), group = tile & 3;
  RoundedSpan& span = out.row_spans(row)[tile >> 2];
  if (wanted) reinterpret_cast<int8_t*>(span.codes)[kTileRows * group + lane()] = code;
  if (wanted && lane() % 16 == 0) span.sums[2 * group + lane() / 16] = codes_sum;
  if (wanted && lane() == 0) span.steps[group] = exact::step(largest);
}

/// The row `back` tokens before `row`: from this step, from the slot's history, or null before position 0.
TERRACE_DEVICE const float* earlier_row(const RowPlace& place, int row, int back, const Columns& rows,
                                        const History& history) {
  if (back <= place.before) return rows.row(row - back);
  return back <= place.position ? history.at(place.slot, place.position - back) : nullptr;
}

/// A causal convolution of four channels, whose taps lie `history.width` apart.
TERRACE_DEVICE Quad convolve(const RowPlace& place, int row, int channel, const Columns& rows, const History& history,
                             const float* taps, int tap_count, int dilation) {
  constexpr int kUnrolled = 4;
  Quad total{};
  TERRACE_KEEP_LOOP
  for (int first = 0; first < tap_count; first += kUnrolled) {
    Quad values[kUnrolled] = {}, weights[kUnrolled] = {};
    TERRACE_UNROLL
    for (int i = 0; i < kUnrolled; ++i) {
      const int tap = first + i;
      if (tap >= tap_count) continue;
      const float* source = earlier_row(place, row, (tap_count - 1 - tap) * dilation, rows, history);
      if (source != nullptr) values[i] = load<Quad>(source + channel);
      weights[i] = load<Quad>(taps + tap * history.width + channel);
    }
    TERRACE_UNROLL
    for (int i = 0; i < kUnrolled; ++i) total = fused(values[i], weights[i], total);
  }
  return total;
}

/// Four values of stream `c`, with the update added.
TERRACE_DEVICE Quad updated_stream(const Streams& streams, int row, int c, int column) {
  return fused(load<Quad>(streams.update + int64_t{row} * streams.width + column),
               streams.gains[row * streams.count + c], load<Quad>(streams.stream(row, c) + column));
}

/// Calls `pass(true)`, and before that, if `wanted`, `pass(false)`, which must neither wait nor write to device memory.
/// Fetching code takes longer than running it, so a kernel that has to wait anyway does well to rehearse.
template <class Pass>
TERRACE_DEVICE void rehearse(bool wanted, Pass pass) {
  TERRACE_KEEP_LOOP
  for (int live = wanted ? 0 : 1; live < 2; ++live) pass(live != 0);
}

template <class T>
TERRACE_DEVICE T* carve(std::byte*& shared, int count) {
  T* part = reinterpret_cast<T*>(shared);
  shared += count * sizeof(T);
  return part;
}

}  // namespace terrace::gpu::kernels
