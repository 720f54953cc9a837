#pragma once

// Writing and reading the lines of an int8 cache. ops/kv_codes.h has the rounding.
//
// Eight threads read a line, 16 values each at a time. A thread copies its codes and the line's steps into the room
// that those values will take as f16, and widens them there. So that needs no barrier and no memory of its own.

#include "backend/gpu/kernels/cache_arguments.h"
#include "backend/gpu/kernels/quads.h"

namespace terrace::gpu::kernels {

/// By a whole team. `values` has whole spans, of which the first `size` count.
TERRACE_DEVICE void store_coded_line(uint16_t* line, const float* values, int size) {
  for (int first = 0; first < size; first += kSpanValues) {
    const int column = first + 4 * lane();
    const Quad quad = map([](float x) { return kv_codes::saturate(x); }, load<Quad>(values + column));
    // As integers, magnitudes sort with NaN on top.
    uint32_t magnitude = 0, codes = 0;
    TERRACE_UNROLL
    for (const float value : quad.at) magnitude = greatest(magnitude, bits_of(value) & 0x7fffffffU);
    const uint16_t step = kv_codes::step(float_from_bits(maximum<8>(magnitude)));
    const float inverse = kv_codes::inverse(step);
    TERRACE_UNROLL
    for (int i = 0; i < 4; ++i) codes |= uint32_t{kv_codes::code(quad.at[i], inverse)} << 8 * i;
    if (column < size) store(line + column / 2, codes);
    if (column < size && lane() % 8 == 0) line[size / 2 + column / kv_codes::kGroup] = step;
  }
}

/// Calls `visit(column, room for codes, room for steps)` for this thread's parts of a line. `octet_at(column)` is where
/// eight values belong. Half of the threads take the two in the other order, so that all eight use different banks.
template <class OctetAt, class Visit>
TERRACE_DEVICE void for_own_parts(int size, OctetAt octet_at, Visit visit) {
  const int swap = (lane() & 4) * 2;
  TERRACE_UNROLL
  for (int first = 0; first < kMaxHeadSize; first += 128) {
    const int column = first + lane() % 8 * 16;
    if (column < size) visit(column, octet_at(column + swap), octet_at(column + 8 - swap));
  }
}

template <class OctetAt>
TERRACE_DEVICE void start_coded_line(const uint16_t* line, int size, OctetAt octet_at, bool wanted = true) {
  for_own_parts(size, octet_at, [&](int column, void* codes, void* steps) {
    start_copy(codes, line + column / 2, wanted);
    start_copy(steps, line + size / 2, wanted);
  });
}

/// A byte under the exponent of 1024 is an f16 that is 1024 more than the byte.
TERRACE_DEVICE Words4 widen_octet(uint32_t low, uint32_t high, uint32_t steps) {
  constexpr uint32_t kExponents = 0x64646464, kZeros = 0x64006400 + 0x00010001 * kv_codes::kBias;
  const auto pair = [&](uint32_t codes, uint32_t selector) {
    return f16_pair_fma(f16_pair_subtract(pick_bytes(codes, kExponents, selector), kZeros), steps, 0);
  };
  return {{pair(low, 0x4140), pair(low, 0x4342), pair(high, 0x4140), pair(high, 0x4342)}};
}

/// After `finish_copies`, by the threads that started the line.
template <class OctetAt>
TERRACE_DEVICE void widen_coded_line(int size, OctetAt octet_at) {
  for_own_parts(size, octet_at, [&](int column, void* first, void* second) {
    const Words4 codes = load<Words4>(first);
    const uint32_t steps =
        pick_bytes(static_cast<const uint32_t*>(second)[column / 64], 0, column % 64 < 32 ? 0x1010 : 0x3232);
    // Choosing between elements would index the array, which AMD's compiler then keeps in scratch memory.
    const uint32_t swapped = (lane() & 4) != 0 ? 0x7654 : 0x3210;
    const auto word = [&](int i) { return pick_bytes(codes.at[i], codes.at[i ^ 2], swapped); };
    store(first, widen_octet(word(0), word(1), steps));
    store(second, widen_octet(word(2), word(3), steps));
  });
}

/// For a line whose values follow each other.
TERRACE_DEVICE auto octets_of(uint16_t* line) {
  return [line](int column) { return line + column; };
}

}  // namespace terrace::gpu::kernels
