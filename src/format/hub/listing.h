#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace terrace::hub {

/// `hf:OWNER/REPO[:QUANT]`, checked.
struct ModelName {
  std::string owner, repository, quant;

  static ModelName parse(std::string_view text);
  std::string id() const { return owner + '/' + repository; }
};

struct RepoFile {
  int64_t size = 0;
  std::string git_hash;
  std::string sha256;  ///< of large files only
  std::string xet_hash;

  const std::string& blob_name() const { return sha256.empty() ? git_hash : sha256; }
};

/// The files of a repository at one commit.
struct Listing {
  std::string commit;
  std::map<std::string, RepoFile> files;

  /// Leaves out a file whose path could lead outside the cache.
  void add(const std::string& path, RepoFile file);
};

bool is_hex(std::string_view text, size_t digits);

struct Choice {
  bool is_gguf = false;
  /// A GGUF's shards in order, or a folder's small files and then its weights.
  std::vector<std::string> paths;
};

/// The files that make up a model. Where the name fits none or several, fails with what there is to choose from.
/// `read` gives the content of an index of safetensors.
Choice choose_files(const ModelName& name, const Listing& listing,
                    const std::function<std::string(const std::string& path)>& read);

/// The path of the smallest file that is named `mtp-*.gguf`.
std::optional<std::string> smallest_draft_head(const Listing& listing);

}  // namespace terrace::hub
