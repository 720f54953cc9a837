#include "format/safetensors.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "format/byte_reader.h"
#include "format/json.h"

namespace terrace {
namespace {

constexpr uint64_t kMaxJsonBytes = 100'000'000;  // the format's own limit
constexpr size_t kMaxRank = 8;

struct IntegerType {
  std::string_view name;
  int bytes;
};

constexpr IntegerType kIntegerTypes[] = {{"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"U16", 2}, {"I16", 2},
                                         {"U32", 4},  {"I32", 4}, {"U64", 8}, {"I64", 8}};

/// One member of the header, whatever its type.
struct Entry {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;  ///< fastest axis first
  int64_t begin = 0, end = 0;  ///< from the data start
};

std::vector<int64_t> read_sizes(const nlohmann::json& fields, const char* key, std::string_view tensor_name) {
  const auto is_size = [](const nlohmann::json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() <= std::numeric_limits<int64_t>::max();
  };
  const auto list = fields.find(key);
  if (list == fields.end() || !list->is_array() || list->size() > kMaxRank ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    fail("corrupt: tensor {} has no valid {}", tensor_name, key);
  }
  return list->get<std::vector<int64_t>>();
}

Entry read_entry(const std::string& name, const nlohmann::json& fields) {
  if (name.size() > kMaxNameBytes) fail("a tensor's name is longer than the limit of {} bytes", kMaxNameBytes);
  const auto dtype = fields.find("dtype");
  if (dtype == fields.end() || !dtype->is_string()) fail("corrupt: tensor {} has no valid dtype", name);
  const std::vector<int64_t> shape = read_sizes(fields, "shape", name);
  const std::vector<int64_t> range = read_sizes(fields, "data_offsets", name);
  if (range.size() != 2 || range[0] > range[1]) fail("corrupt: tensor {} has no valid data_offsets", name);
  return {name, dtype->get<std::string>(), {shape.rbegin(), shape.rend()}, range[0], range[1]};
}

/// The entries in the order of their bytes, which must tile the data. That also exposes a name given twice.
std::vector<Entry> read_entries(std::string_view header_text, int64_t data_bytes) {
  const nlohmann::json header = parse_json_object(header_text, "the header");
  std::vector<Entry> entries;
  for (auto member = header.begin(); member != header.end(); ++member) {
    if (member.key() != "__metadata__") entries.push_back(read_entry(member.key(), member.value()));
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end) fail("corrupt: tensor {} is at offset {} and not {}", entry.name, entry.begin, end);
    end = entry.end;
  }
  if (end != data_bytes) {
    fail("{}: its tensors need {} bytes, and it has {}", end > data_bytes ? "truncated" : "corrupt", end, data_bytes);
  }
  return entries;
}

void add_entry(SafetensorsShard& shard, const Entry& entry, std::span<const std::byte> file, int64_t data_start) {
  const int64_t offset = data_start + entry.begin;
  const auto bytes_of = [&](int value_bytes) {
    const int64_t size = count_values(entry.shape, entry.name) * value_bytes;
    if (size != entry.end - entry.begin) {
      fail("corrupt: tensor {} should take {} bytes but has {}", entry.name, size, entry.end - entry.begin);
    }
    return file.subspan(offset, size);
  };
  for (const TensorType type : {TensorType::BF16, TensorType::F16, TensorType::F32}) {
    if (entry.dtype != info(type).name) continue;
    shard.tensors.push_back({entry.name, type, entry.shape, bytes_of(info(type).block_bytes), nullptr, offset});
    return;
  }
  for (const IntegerType& type : kIntegerTypes) {
    if (entry.dtype != type.name) continue;
    shard.integer_buffers.push_back({entry.name, type.bytes, type.name.starts_with('I'), bytes_of(type.bytes)});
    return;
  }
  fail("tensor {} has the unsupported type {:.32}; weights must be BF16, F16 or F32", entry.name, entry.dtype);
}

}  // namespace

std::vector<int64_t> IntegerBuffer::values() const {
  std::vector<int64_t> result;
  const int unused_bits = 64 - 8 * value_bytes;
  for (size_t at = 0; at < bytes.size(); at += value_bytes) {
    int64_t value = 0;
    std::memcpy(&value, &bytes[at], value_bytes);
    if (!is_signed && value < 0) fail("tensor {} holds an integer of 2^63 or more", name);
    result.push_back(is_signed ? value << unused_bits >> unused_bits : value);
  }
  return result;
}

SafetensorsShard parse_safetensors(std::span<const std::byte> bytes) {
  ByteReader reader(bytes);
  const auto header_bytes = reader.number<uint64_t>();
  if (header_bytes > kMaxJsonBytes) fail("not a safetensors file, or its header is over {} bytes", kMaxJsonBytes);
  const std::string_view header = reader.text(header_bytes);
  const auto data_start = static_cast<int64_t>(reader.position());
  SafetensorsShard shard;
  for (const Entry& entry : read_entries(header, std::ssize(bytes) - data_start)) {
    add_entry(shard, entry, bytes, data_start);
  }
  return shard;
}

std::set<std::string> parse_shard_names(std::string_view index_text, std::string_view source) {
  const nlohmann::json index = parse_json_object(index_text, source);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    fail("{} has no weight_map", source);
  }
  std::set<std::string> names;
  for (auto member = weight_map->begin(); member != weight_map->end(); ++member) {
    const auto* name = member->get_ptr<const std::string*>();
    if (name == nullptr || name->find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      fail("{} should put tensor {:.200} in a file of the same folder", source, member.key());
    }
    names.insert(*name);
  }
  return names;
}

Safetensors::Safetensors(std::filesystem::path folder) : folder_(std::move(folder)) {
  const auto has = [&](std::string_view name) {
    std::error_code unreadable;
    return std::filesystem::exists(folder_ / name, unreadable);
  };
  // transformers also prefers the single file, since saving over a sharded model may leave its index behind.
  if (has(kSafetensorsFile)) {
    add_shard(folder_ / kSafetensorsFile);
    return;
  }
  if (!has(kSafetensorsIndex)) fail("{} has neither {} nor {}", folder_.string(), kSafetensorsFile, kSafetensorsIndex);
  const std::filesystem::path index = folder_ / kSafetensorsIndex;
  for (const std::string& name : parse_shard_names(read_file(index), index.string())) {
    if (!has(name)) fail("a shard is missing: {}", (folder_ / name).string());
    add_shard(folder_ / name);
  }
}

const IntegerBuffer* Safetensors::find_integers(std::string_view name) const {
  const auto found = integer_buffers_.find(name);
  return found == integer_buffers_.end() ? nullptr : &found->second;
}

void Safetensors::add_shard(const std::filesystem::path& path) {
  const File& file = *files_.emplace_back(std::make_unique<File>(path));
  try {
    SafetensorsShard shard = parse_safetensors(file.bytes());
    for (Tensor& tensor : shard.tensors) {
      tensor.file = &file;
      tensors_.add(std::move(tensor));
    }
    for (const IntegerBuffer& buffer : shard.integer_buffers) {
      if (!integer_buffers_.emplace(buffer.name, buffer).second) fail("tensor {} appears twice", buffer.name);
    }
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace terrace
