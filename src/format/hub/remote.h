#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "format/hub.h"
#include "format/hub/http.h"
#include "format/hub/listing.h"
#include "format/hub/partial_blob.h"

namespace terrace::hub {

struct RemoteFile {
  /// Fails unless the listing gives it a size and a hash.
  RemoteFile(std::string repository, const Listing& listing, const std::string& path);

  std::string repository, commit, path;
  RepoFile listed;
  std::string place = path;  ///< its path in the model's snapshot
};

/// A hub. A request that breaks off or finds it busy is tried again a few times. A repository is OWNER/REPO.
class Remote {
 public:
  explicit Remote(HubOptions options) : options_(std::move(options)) {}

  std::chrono::seconds patience() const { return std::chrono::seconds(options_.stall_seconds); }

  /// The files on the main branch.
  Listing list(const std::string& repository);

  /// Bytes `first` to `end` of a file, which no hash can check.
  std::string read(const RemoteFile& file, int64_t first, int64_t end);
  /// The same for the whole of a file of text.
  std::string read_whole(const RemoteFile& file);

  /// Brings `blob` up to the size of the file.
  void download(const RemoteFile& file, PartialBlob& blob, const std::function<void()>& on_progress);

 private:
  struct Page {
    std::string body, link;
  };

  HttpClient& http(std::string_view repository);
  Page get_page(const std::string& repository, const std::string& target);

  HubOptions options_;
  std::optional<HttpClient> http_;  ///< started by the first request
};

}  // namespace terrace::hub
