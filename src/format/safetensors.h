#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "format/tensor.h"

namespace terrace {

/// A tensor of integers: a constant of the model, not a weight.
struct IntegerBuffer {
  std::string name;
  int value_bytes = 0;
  bool is_signed = false;
  std::span<const std::byte> bytes;

  /// Fails on an unsigned value of 2^63 or more.
  std::vector<int64_t> values() const;
};

/// What one safetensors file holds. It points into the bytes that it was parsed from.
struct SafetensorsShard {
  std::vector<Tensor> tensors;
  std::vector<IntegerBuffer> integer_buffers;
};

/// Checks the header of a whole file against its size, and touches no tensor data.
SafetensorsShard parse_safetensors(std::span<const std::byte> bytes);

inline constexpr std::string_view kSafetensorsFile = "model.safetensors";
inline constexpr std::string_view kSafetensorsIndex = "model.safetensors.index.json";

/// The files that an index lists, none of them with a folder in its name. Errors name `source`.
std::set<std::string> parse_shard_names(std::string_view index_text, std::string_view source);

/// The weights of a Hugging Face model folder: model.safetensors, or the shards that its index lists. What it returns
/// stays valid while it lives, even if it is moved. `read_json_object` reads config.json and its like.
class Safetensors {
 public:
  explicit Safetensors(std::filesystem::path folder);

  /// The BF16, F16 and F32 tensors.
  const TensorSet& tensors() const { return tensors_; }
  /// Null if there is none.
  const IntegerBuffer* find_integers(std::string_view name) const;
  const std::vector<std::unique_ptr<File>>& files() const { return files_; }

 private:
  void add_shard(const std::filesystem::path& path);

  std::filesystem::path folder_;
  std::vector<std::unique_ptr<File>> files_;
  TensorSet tensors_;
  std::map<std::string, IntegerBuffer, std::less<>> integer_buffers_;
};

}  // namespace terrace
