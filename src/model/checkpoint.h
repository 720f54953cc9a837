#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "model/draft_choice.h"
#include "model/purpose.h"
#include "model/weights.h"

namespace terrace {
class FileWatch;
class Gguf;
}  // namespace terrace

namespace terrace::model {

class Source;

struct Config {
  std::string architecture;  ///< by its GGUF name, such as "qwen4exp"
  int vocabulary = 0;
  int context = 0;  ///< the longest sequence that the model is made for
  int width = 0;
  int streams = 1;
  int layers = 0;
  Purpose purpose = Purpose::chat;
};

/// A model's files, opened and checked. Only headers and small vectors are read.
class Checkpoint {
 public:
  /// Opens a GGUF file, by any of its shards, or a folder of safetensors.
  explicit Checkpoint(const std::filesystem::path& path, const DraftHeadChoice& draft_head = {});
  /// Fails if the files say that they are made for another purpose.
  Checkpoint(const std::filesystem::path& path, Purpose purpose);
  ~Checkpoint();

  const Config& config() const { return config_; }
  const Weights& weights() const { return weights_; }

  /// Where the draft head was found, which may be the model's own path; empty without one.
  const std::filesystem::path& draft_path() const { return draft_path_; }
  /// For each draft head that the search passed over, a line that says why.
  const std::vector<std::string>& ignored_draft_heads() const { return ignored_draft_heads_; }

  /// Null for a folder of safetensors.
  const Gguf* gguf() const;

  /// Those that have tensors, the draft head's included.
  const std::vector<const File*>& files() const { return files_; }

  /// Runs `work`, which reads weights. Fails, and does not crash, if a file shrinks, changes or cannot be read.
  void guard(const std::function<void()>& work) const;

  /// Takes the files' pages out of the process's resident memory, and with `drop_cache` out of the system's page cache
  /// too. Every view stays valid.
  void release_pages(bool drop_cache = false) const;
  /// Of files on tmpfs and the like.
  int64_t bytes_held_in_ram() const;

 private:
  void open(const std::filesystem::path& path, Purpose purpose);
  void watch_files();
  /// From the GGUF at `path`, or from the model's own files. A failure leaves everything as it was.
  void load_draft_head(const std::filesystem::path& path, bool own_files, const DraftHeadChoice& choice);
  void search_for_draft_head(const std::filesystem::path& model, const DraftHeadChoice& choice);

  std::unique_ptr<Source> source_;
  std::unique_ptr<Source> draft_source_;  ///< if the draft head has its own file
  std::filesystem::path draft_path_;
  std::vector<std::string> ignored_draft_heads_;
  Config config_;
  Weights weights_;
  std::vector<const File*> files_;
  std::unique_ptr<FileWatch> watch_;
};

}  // namespace terrace::model
