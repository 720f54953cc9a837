#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "format/hub/listing.h"

namespace terrace::hub {

/// One repository's folder in the cache that huggingface_hub also reads and writes:
///   blobs/HASH                 a file's content
///   snapshots/COMMIT/PATH      a link to a blob
///   trees/COMMIT.json          the listing of a commit, downloaded or not
///   refs/main                  a commit
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, const ModelName& name);

  std::filesystem::path root() const { return folder_.parent_path(); }
  std::filesystem::path snapshot(const Listing& listing) const { return folder_ / "snapshots" / listing.commit; }
  std::filesystem::path blob(const RepoFile& file) const { return folder_ / "blobs" / file.blob_name(); }
  std::filesystem::path lock(const RepoFile& file) const { return locks_ / (file.blob_name() + ".lock"); }

  /// The saved listings of the snapshots, the one at refs/main first and then from the newest.
  std::vector<Listing> saved_listings() const;
  /// Listings of what the snapshots happen to hold, in the same order and without hashes.
  std::vector<Listing> held_files() const;

  /// Whether the blob is here. One that another repository of the cache has is brought here, by a hard link.
  bool adopt(const RepoFile& file) const;
  /// Makes `pointer`, a path in a snapshot, lead to a blob.
  void link(const std::filesystem::path& pointer, const RepoFile& file) const;
  /// Saves the listing, and points refs/main at its commit.
  void save(const Listing& listing) const;

 private:
  std::vector<std::string> commits() const;

  std::filesystem::path folder_, locks_;
};

/// Whether `path` is a file of the size that a listing gives.
bool is_complete(const std::filesystem::path& path, const RepoFile& file);

}  // namespace terrace::hub
