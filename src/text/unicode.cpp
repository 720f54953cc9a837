#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "text/unicode_tables.h"

namespace terrace {
namespace {

constexpr int32_t kFirstCombiningMark = 0x300;

const CodeRange* find_range(std::span<const CodeRange> ranges, int32_t code) {
  if (code < ranges.front().first) return nullptr;
  const auto found = std::ranges::lower_bound(ranges, code, {}, &CodeRange::last);
  return found != ranges.end() && found->first <= code ? &*found : nullptr;
}

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// `utf8proc_map` would do, but it orders marks in quadratic time.
void append_nfc(std::string& out, std::string_view text) {
  std::vector<int32_t> codes;
  while (!text.empty()) {
    const Character next = first_character(text);
    std::array<int32_t, 4> parts{};  // the longest canonical decomposition
    const auto count = utf8proc_decompose_char(next.code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + std::clamp<ptrdiff_t>(count, 0, parts.size()));
    text.remove_prefix(next.size);
  }
  for (auto end = codes.begin(); end != codes.end();) {
    const auto marks = std::find_if(end, codes.end(), combining_class);
    end = std::find_if_not(marks, codes.end(), combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
  }
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  for (const int32_t code : codes) append_character(out, code);
}

}  // namespace

Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {.code = lead};
  if (lead < 0xC2 || lead > 0xF4) return {};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The range of the second byte excludes overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  int32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {.size = i, .cut_short = true};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {.size = i};
    code = code << 6 | (byte & 0x3F);
    low = 0x80;
    high = 0xBF;
  }
  return {.code = code, .size = size};
}

void append_character(std::string& text, int32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(code, bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

int64_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

size_t valid_prefix(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Character next = first_character(text.substr(at));
    if (!next.valid()) break;
    at += next.size;
  }
  return at;
}

std::string to_nfc(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  // Nothing combines across the start of an ASCII character, so only the words with marks in them are rewritten.
  size_t start = 0;
  bool may_change = false;
  const auto flush = [&](size_t end) {
    const std::string_view part = text.substr(start, end - start);
    if (may_change) {
      append_nfc(out, part);
    } else {
      out += part;
    }
    start = end;
    may_change = false;
  };
  for (size_t at = 0; at < text.size();) {
    const Character next = first_character(text.substr(at));
    if (!next.valid() || find_range(kInertInNfc, next.code)) {
      flush(at);
      flush(at + next.size);
    } else if (next.code < 0x80) {
      flush(at);
    } else {
      may_change |= next.code >= kFirstCombiningMark;
    }
    at += next.size;
  }
  flush(text.size());
  return out;
}

std::string with_stand_ins(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const Character next = first_character(text);
    if (!next.valid()) {
      out.append(next.size, '\x7f');
    } else if (const CodeRange* range = find_range(kStandIns, next.code)) {
      append_character(out, range->stand_in);
    } else {
      out += text.substr(0, next.size);
    }
    text.remove_prefix(next.size);
  }
  return out;
}

}  // namespace terrace
