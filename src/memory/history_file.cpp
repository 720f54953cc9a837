#include "memory/history_file.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "base/error.h"
#include "base/file.h"
#include "base/replace_file.h"

namespace terrace {
namespace {

namespace fs = std::filesystem;

/// A float for each expert follows it.
struct Header {
  std::array<char, 8> magic = {'T', 'R', 'C', 'E', 'X', 'P', 'R', 'T'};
  uint32_t version = 1;
  int32_t experts = 0;
  uint64_t key = 0;
  uint64_t checksum = 0;  ///< of the floats
};

/// FNV-1a.
uint64_t hash_of(std::span<const std::span<const std::byte>> parts) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const std::span<const std::byte> part : parts) {
    for (const std::byte byte : part) hash = (hash ^ static_cast<uint64_t>(byte)) * 0x100000001b3;
  }
  return hash;
}

uint64_t checksum_of(std::span<const float> history) { return hash_of(std::array{std::as_bytes(history)}); }

}  // namespace

HistoryFile::HistoryFile(const fs::path& folder, std::span<const std::span<const std::byte>> identity, int experts)
    : key_(hash_of(identity)), experts_(experts), path_(folder / fmt::format("experts-{:016x}.bin", key_)) {}

std::vector<float> HistoryFile::load() const {
  if (std::error_code unreachable; !fs::exists(path_, unreachable)) return {};
  const File file(path_);
  const Header expected;
  Header header;
  std::vector<float> history(experts_);
  const std::span<std::byte> body = std::as_writable_bytes(std::span(history));
  const auto require = [&](bool condition, std::string_view fault) {
    if (!condition) fail("{} is {}", path_.string(), fault);
  };

  require(file.size() >= int64_t{sizeof header}, "damaged");
  file.read(0, std::as_writable_bytes(std::span(&header, 1)));
  require(header.magic == expected.magic, "not a history of experts");
  require(header.version == expected.version, "from another version of Terrace");
  require(header.key == key_ && header.experts == experts_, "for another model");
  require(file.size() == int64_t{sizeof header} + std::ssize(body), "damaged");
  file.read(sizeof header, body);
  const auto is_count = [](float count) { return std::isfinite(count) && count >= 0; };
  require(header.checksum == checksum_of(history) && std::ranges::all_of(history, is_count), "damaged");
  return history;
}

void HistoryFile::save(std::span<const float> history) const {
  // The checksum catches a file that a power cut left incomplete, so nothing waits for the disk.
  const Header header{.experts = experts_, .key = key_, .checksum = checksum_of(history)};
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
  bytes.append(reinterpret_cast<const char*>(history.data()), history.size_bytes());
  replace_file(path_, bytes);
}

}  // namespace terrace
