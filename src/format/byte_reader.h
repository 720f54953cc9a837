#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "base/error.h"

namespace terrace {

static_assert(std::endian::native == std::endian::little, "model files are read in place");

inline constexpr uint64_t kMaxHeaderBytes = uint64_t{256} << 20;
inline constexpr uint64_t kMaxNameBytes = 1024;

/// The bytes ended inside the header.
class HeaderCutShort : public Error {
 public:
  using Error::Error;
};

/// Walks a header from the start of a file. A read past the end of the file or past `kMaxHeaderBytes` fails.
class ByteReader {
 public:
  explicit ByteReader(std::span<const std::byte> bytes) : bytes_(bytes) {}

  uint64_t position() const { return position_; }
  std::span<const std::byte> since(uint64_t start) const { return bytes_.subspan(start, position_ - start); }

  std::span<const std::byte> take(uint64_t count) {
    if (count > bytes_.size() - position_) {
      throw HeaderCutShort(
          fmt::format("truncated or corrupt: the header needs {} bytes at offset {}, and the file has {} in all", count,
                      position_, bytes_.size()));
    }
    if (position_ + count > kMaxHeaderBytes) fail("the header is larger than the limit of {} bytes", kMaxHeaderBytes);
    position_ += count;
    return since(position_ - count);
  }

  template <class Number>
  Number number() {
    Number value{};
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  /// A 64-bit count of `what`, which is at most `limit`.
  uint64_t count(std::string_view what, uint64_t limit) {
    const auto value = number<uint64_t>();
    if (value > limit) fail("corrupt: the header gives {} {}, and the limit is {}", value, what, limit);
    return value;
  }

  /// A 64-bit length and that many bytes.
  std::string_view string() { return text(number<uint64_t>()); }
  std::string_view name() { return text(count("bytes in a name", kMaxNameBytes)); }

  std::string_view text(uint64_t length) { return {reinterpret_cast<const char*>(take(length).data()), length}; }

 private:
  std::span<const std::byte> bytes_;
  uint64_t position_ = 0;
};

}  // namespace terrace
