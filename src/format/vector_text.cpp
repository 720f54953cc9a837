#include "format/vector_text.h"

#include <openssl/evp.h>

#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/numbers.h"

namespace terrace {
namespace {

/// The longest value and its comma.
constexpr size_t kMostValueBytes = 20;

/// Nine digits always tell one fp32 from the next. For the values of a unit vector they are found several times faster
/// than the fewest that would do.
char* write_value(char* to, float value) {
  constexpr std::array kScales = {1e9, 1e10, 1e11, 1e12, 1e13};
  const double size = std::abs(value);
  // A whole number gets a point, since some readers would take -0 for 0.
  if (size == 0) return std::to_chars(to, to + kMostValueBytes, value, std::chars_format::fixed, 1).ptr;
  if (size >= 1 || size < 1e-5) return std::to_chars(to, to + kMostValueBytes, value).ptr;
  const int zeros = int{size < 1e-1} + int{size < 1e-2} + int{size < 1e-3} + int{size < 1e-4};
  *to = '-';
  to += value < 0 ? 1 : 0;
  constexpr std::array kStart = {'0', '.', '0', '0', '0', '0'};
  std::memcpy(to, kStart.data(), kStart.size());
  to += 2 + zeros;
  // No fp32 is so close under a power of ten that it would round up to ten digits.
  return std::to_chars(to, to + 9, static_cast<uint32_t>(std::lrint(size * kScales[zeros]))).ptr;
}

}  // namespace

void append_json_array(std::string& text, std::span<const float> values) {
  const size_t start = text.size();
  text.resize(start + 2 + values.size() * kMostValueBytes);
  char* to = &text[start];
  *to++ = '[';
  for (const float value : values) {
    to = write_value(to, value);
    *to++ = ',';
  }
  to -= values.empty() ? 0 : 1;
  *to++ = ']';
  text.resize(to - text.data());
}

void append_base64(std::string& text, std::span<const float> values) {
  const size_t start = text.size();
  // The library also writes a NUL, where a string keeps its own.
  text.resize(start + 4 * ceil_div<size_t>(values.size_bytes(), 3));
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(&text[start]), reinterpret_cast<const unsigned char*>(values.data()),
                  static_cast<int>(values.size_bytes()));
}

}  // namespace terrace
