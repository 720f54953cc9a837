#include "format/gguf.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "format/byte_reader.h"
#include "format/shard_name.h"

namespace terrace {
namespace {

constexpr uint64_t kMaxKeys = 1 << 16;
constexpr uint64_t kMaxTensors = 1 << 20;
constexpr uint32_t kMaxGgufRank = 4;
constexpr int kDefaultAlignment = 32;

constexpr std::pair<uint32_t, std::string_view> kUnsupportedTypes[] = {
    {9, "Q8_1"},   {15, "Q8_K"},  {24, "I8"},    {25, "I16"},   {26, "I32"},  {27, "I64"},     {28, "F64"},
    {34, "TQ1_0"}, {35, "TQ2_0"}, {39, "MXFP4"}, {40, "NVFP4"}, {41, "Q1_0"}, {43, "F8_E4M3"},
};
constexpr uint32_t kFirstForkType = 133;

TensorType tensor_type(uint32_t id, std::string_view tensor_name) {
  for (const TypeInfo& known : kTensorTypes) {
    if (static_cast<uint32_t>(known.type) == id) return known.type;
  }
  for (const auto& [known_id, name] : kUnsupportedTypes) {
    if (known_id == id) fail("tensor {} has the unsupported type {} (id {})", tensor_name, name, id);
  }
  fail("tensor {} has the unknown type id {}{}", tensor_name, id,
       id >= kFirstForkType ? ", perhaps from a fork of llama.cpp" : "");
}

void check_signature(ByteReader& reader) {
  if (reader.text(4) != "GGUF") fail("not a GGUF file");
  const auto version = reader.number<uint32_t>();
  // Version 3 differs from 2 only in allowing big-endian files.
  if (version == 0x03000000) fail("big-endian GGUF is not supported");
  if (version != 2 && version != 3) fail("GGUF version {} is not supported", version);
}

/// Leaves `offset` relative to the data start, and `bytes` empty.
Tensor read_tensor_entry(ByteReader& reader) {
  Tensor tensor;
  tensor.name = reader.name();
  const auto rank = reader.number<uint32_t>();
  if (rank > kMaxGgufRank) fail("tensor {} has {} axes, and the limit is {}", tensor.name, rank, kMaxGgufRank);
  for (uint32_t axis = 0; axis < rank; ++axis) tensor.shape.push_back(reader.number<int64_t>());
  count_values(tensor.shape, tensor.name);
  tensor.type = tensor_type(reader.number<uint32_t>(), tensor.name);
  if (const TypeInfo type = info(tensor.type); tensor.columns() % type.block_values != 0) {
    fail("tensor {} has rows of {} values, and {} needs a multiple of {}", tensor.name, tensor.columns(), type.name,
         type.block_values);
  }
  tensor.offset = static_cast<int64_t>(reader.count("as a tensor's offset", std::numeric_limits<int64_t>::max()));
  return tensor;
}

int64_t stored_size(const Tensor& tensor) { return byte_size(tensor.type, tensor.values()); }

/// Forks give some type ids other layouts, and only the room that a tensor was given shows it.
void check_room(const Tensor& tensor, int64_t room, int64_t alignment) {
  if (room == round_up(stored_size(tensor), alignment)) return;
  fail("tensor {} should take {} bytes as {} but has {}: the file is corrupt, or lays this type out in another way",
       tensor.name, stored_size(tensor), info(tensor.type).name, room);
}

/// Checks that the tensors tile the data, and points each at its bytes.
void place_tensors(std::vector<Tensor>& tensors, std::span<const std::byte> file, int64_t start, int64_t alignment) {
  std::vector<Tensor*> in_order;
  in_order.reserve(tensors.size());
  for (Tensor& tensor : tensors) in_order.push_back(&tensor);
  std::ranges::sort(in_order, {}, [](const Tensor* tensor) { return std::pair(tensor->offset, stored_size(*tensor)); });

  const Tensor &first = *in_order.front(), &last = *in_order.back();
  if (first.offset != 0) fail("corrupt: the first tensor, {}, is at offset {} and not 0", first.name, first.offset);
  for (size_t i = 0; i + 1 < in_order.size(); ++i) {
    check_room(*in_order[i], in_order[i + 1]->offset - in_order[i]->offset, alignment);
  }

  const uint64_t needed = static_cast<uint64_t>(last.offset) + stored_size(last) + start;
  if (needed > file.size()) fail("truncated: its tensors need {} bytes, and the file has {}", needed, file.size());
  // A file may have bytes after its tensors, but Q2_0's id is one of the disputed ones.
  if (last.type == TensorType::Q2_0) {
    check_room(last, round_up(std::ssize(file) - start - last.offset, alignment), alignment);
  }

  for (Tensor& tensor : tensors) {
    tensor.offset += start;
    tensor.bytes = file.subspan(tensor.offset, stored_size(tensor));
  }
}

/// One open file and its place among the shards.
struct OpenShard {
  std::unique_ptr<File> file;
  GgufShard content;
  int64_t index = 0;
  int count = 0;
  std::optional<int64_t> tensors_in_all;

  explicit OpenShard(const std::filesystem::path& path) : file(std::make_unique<File>(path)) {
    try {
      content = parse_gguf(file->bytes());
      index = content.metadata.find<int>("split.no").value_or(0);
      count = content.metadata.find<int>("split.count").value_or(1);
      tensors_in_all = content.metadata.find<int64_t>("split.tensors.count");
    } catch (const Error& error) {
      fail("{}: {}", path.string(), error.what());
    }
  }
};

std::vector<OpenShard> open_shards(const std::filesystem::path& path) {
  std::vector<OpenShard> shards;
  OpenShard given(path);
  // A file merged from shards keeps their keys, with a count of 0.
  if (given.count <= 1) {
    shards.push_back(std::move(given));
    return shards;
  }

  const std::optional<ShardName> name = ShardName::parse(path.string());
  if (!name) {
    fail("{} is shard {} of {}, so its name must end in -{:05}-of-{:05}.gguf", path.string(), given.index + 1,
         given.count, given.index + 1, given.count);
  }
  for (int number = 1; number <= name->count; ++number) {
    const std::string sibling = name->sibling(number);
    if (std::error_code error; !std::filesystem::exists(sibling, error) && !error) {
      fail("shard {} of {} is missing: {}", number, name->count, sibling);
    }
    const OpenShard& shard = shards.emplace_back(sibling);
    if (shard.index + 1 != number || shard.count != name->count) {
      fail("{} is really shard {} of {}", sibling, shard.index + 1, shard.count);
    }
  }
  return shards;
}

}  // namespace

GgufShard parse_gguf(std::span<const std::byte> bytes) {
  ByteReader reader(bytes);
  check_signature(reader);
  const uint64_t tensor_count = reader.count("tensors", kMaxTensors);
  const uint64_t key_count = reader.count("keys", kMaxKeys);

  GgufShard shard;
  for (uint64_t i = 0; i < key_count; ++i) shard.metadata.parse_entry(reader);
  for (uint64_t i = 0; i < tensor_count; ++i) shard.tensors.push_back(read_tensor_entry(reader));

  const int64_t alignment = shard.metadata.find<int>("general.alignment").value_or(kDefaultAlignment);
  if (alignment < 1 || !std::has_single_bit(static_cast<uint64_t>(alignment))) {
    fail("general.alignment is {}, which is not a power of two", alignment);
  }
  // A shard without tensors may end before its data start.
  if (!shard.tensors.empty()) {
    place_tensors(shard.tensors, bytes, round_up(static_cast<int64_t>(reader.position()), alignment), alignment);
  }
  return shard;
}

Gguf::Gguf(const std::filesystem::path& path) {
  std::vector<OpenShard> shards = open_shards(path);
  for (OpenShard& shard : shards) {
    for (Tensor& tensor : shard.content.tensors) {
      tensor.file = shard.file.get();
      tensors_.add(std::move(tensor));
    }
    files_.push_back(std::move(shard.file));
  }
  for (const OpenShard& shard : shards) {
    if (shards.size() > 1 && shard.tensors_in_all && *shard.tensors_in_all != tensors_.size()) {
      fail("the shards of {} hold {} tensors and should hold {}: they may come from different uploads", path.string(),
           tensors_.size(), *shard.tensors_in_all);
    }
  }
  metadata_ = std::move(shards.front().content.metadata);
}

}  // namespace terrace
