#pragma once

// What an architecture needs from a model's files, whatever their format. Keys and tensors go by their GGUF names,
// and errors by the names that the files use.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "format/tensor.h"
#include "model/ngram_table.h"
#include "model/purpose.h"
#include "ops/weights.h"

namespace terrace {
class Gguf;
}

namespace terrace::model {

struct Architecture;
struct RopeSettings;

/// An integer hyperparameter, and the values that it may take.
struct Key {
  std::string_view name;
  int least, most;
};

/// The `layer` of a tensor that belongs to none.
inline constexpr int kGlobal = -1;

class Source {
 public:
  virtual ~Source() = default;

  virtual const Architecture& architecture() const = 0;

  /// What the model is being assembled for.
  Purpose purpose() const { return purpose_; }
  void set_purpose(Purpose purpose) { purpose_ = purpose; }

  /// Null for safetensors. A GGUF's converter has reordered some heads and folded some constants into the weights.
  virtual const Gguf* gguf() const = 0;

  /// The number of the first layer after the trunk, if these files hold a draft head.
  virtual std::optional<int> draft_layer() const = 0;
  /// False for a file that holds only a draft head.
  virtual bool has_trunk() const = 0;

  std::optional<int> find(const Key& key) const;
  int get(const Key& key) const;
  float epsilon() const;

  /// Fails unless the value of `multiple` is a multiple of `divisor`, the value of the other key.
  void require_multiple(const Key& multiple, const Key& key, int divisor) const;

  virtual std::string key_name(std::string_view key) const = 0;

  /// Whether each layer's mixer is recurrent, if the files list that.
  virtual std::optional<std::vector<bool>> recurrent_layers() const = 0;
  /// The tokens in a block of the layer's indexer; 0 if it sees every token.
  virtual int64_t indexer_block_tokens(int layer) const = 0;
  virtual std::vector<int64_t> ngram_layers() const = 0;
  virtual NgramHash ngram_hash(int layer) const = 0;
  virtual RopeSettings rope(int head_size) const = 0;
  virtual ops::Activation delta_net_gate() const = 0;
  virtual bool may_tie_head() const = 0;

  /// The tensor's name in these files; empty if their format has no such tensor.
  virtual std::string tensor_name(int layer, std::string_view name) const = 0;
  /// The same for one expert's own matrix.
  virtual std::string expert_name(int layer, std::string_view name, int expert) const = 0;
  /// The tensors whose rows, joined, are the n-gram table.
  virtual std::vector<std::string> ngram_table_names(int layer) const = 0;

  bool contains(std::string_view stored_name) const { return !stored_name.empty() && tensors().find(stored_name); }

  /// The tensor, which now counts as used.
  const Tensor& take(std::string_view stored_name);

  /// A tensor left over means a different model from the one that was assembled.
  void require_all_used() const;
  /// The same for the draft head's tensors. A head that runs dense leaves its indexer.
  void require_draft_used() const;

  /// Those that have tensors.
  std::vector<const File*> files() const;

 protected:
  virtual std::optional<int64_t> find_integer(std::string_view key) const = 0;
  virtual std::optional<double> find_real(std::string_view key) const = 0;
  virtual const TensorSet& tensors() const = 0;
  /// Whether the tensor belongs to a part that predicting the next token does not need, such as a draft head.
  virtual bool is_optional(std::string_view stored_name) const = 0;
  virtual bool is_in_draft_layer(std::string_view stored_name) const = 0;

 private:
  Purpose purpose_ = Purpose::chat;
  std::unordered_set<const Tensor*> used_;
};

std::unique_ptr<Source> open_gguf(const std::filesystem::path& path);
std::unique_ptr<Source> open_safetensors(const std::filesystem::path& folder);

/// `value`, or a failure that names it if it is out of range.
int in_range(std::string_view name, int64_t value, int least, int most);

}  // namespace terrace::model
