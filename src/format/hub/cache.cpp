#include "format/hub/cache.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/replace_file.h"
#include "format/json.h"

namespace terrace::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kTreeFormat = 1;

/// Empty if the file is absent, damaged or in another format: the hub can give the listing again.
Listing read_tree(const fs::path& path, const std::string& commit) {
  try {
    const nlohmann::json tree = read_json_object(path);
    if (tree.at("format_version") != kTreeFormat) return {};
    Listing listing{commit, {}};
    for (const auto& entry : tree.at("files").items()) {
      const nlohmann::json& file = entry.value();
      listing.add(entry.key(),
                  {file.at("size"), file.at("blob_id"), file.value("lfs_sha256", ""), file.value("xet_hash", "")});
    }
    return listing;
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace

RepoCache::RepoCache(const fs::path& cache, const ModelName& name) {
  const std::string folder_name = fmt::format("models--{}--{}", name.owner, name.repository);
  folder_ = cache / folder_name;
  locks_ = cache / ".locks" / folder_name;
}

std::vector<std::string> RepoCache::commits() const {
  std::string main;
  std::ifstream(folder_ / "refs/main") >> main;
  std::vector<std::string> found;
  std::error_code no_snapshots;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "snapshots", no_snapshots)) {
    if (entry.is_directory()) found.push_back(entry.path().filename());
  }
  std::ranges::sort(found, std::greater(), [&](const std::string& commit) {
    return std::pair(commit == main, fs::last_write_time(folder_ / "snapshots" / commit));
  });
  return found;
}

std::vector<Listing> RepoCache::saved_listings() const {
  std::vector<Listing> listings;
  for (const std::string& commit : commits()) {
    Listing listing = read_tree(folder_ / "trees" / (commit + ".json"), commit);
    if (!listing.files.empty()) listings.push_back(std::move(listing));
  }
  return listings;
}

std::vector<Listing> RepoCache::held_files() const {
  std::vector<Listing> listings;
  for (const std::string& commit : commits()) {
    Listing& listing = listings.emplace_back(Listing{commit, {}});
    const fs::path folder = snapshot(listing);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      if (!entry.is_regular_file()) continue;
      listing.add(entry.path().lexically_relative(folder), {static_cast<int64_t>(entry.file_size()), "", "", ""});
    }
  }
  return listings;
}

bool RepoCache::adopt(const RepoFile& file) const {
  std::error_code failure;
  for (const fs::directory_entry& repository : fs::directory_iterator(root(), failure)) {
    if (is_complete(blob(file), file)) break;
    const fs::path twin = repository.path() / "blobs" / file.blob_name();
    if (!is_complete(twin, file)) continue;
    fs::create_directories(blob(file).parent_path());
    fs::create_hard_link(fs::canonical(twin), blob(file), failure);
  }
  return is_complete(blob(file), file);
}

void RepoCache::link(const fs::path& pointer, const RepoFile& file) const {
  const fs::path temporary = fmt::format("{}.{}.tmp", pointer.string(), getpid());
  fs::create_directories(pointer.parent_path());
  fs::remove(temporary);
  fs::create_symlink(blob(file).lexically_relative(pointer.parent_path()), temporary);
  fs::rename(temporary, pointer);
}

void RepoCache::save(const Listing& listing) const {
  nlohmann::json tree = {{"format_version", kTreeFormat}};
  for (const auto& [path, file] : listing.files) {
    nlohmann::json& entry = tree["files"][path] = {{"size", file.size}, {"blob_id", file.git_hash}};
    if (!file.sha256.empty()) entry.update({{"lfs_sha256", file.sha256}, {"lfs_size", file.size}});
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  replace_file(folder_ / "trees" / (listing.commit + ".json"), tree.dump(1));
  replace_file(folder_ / "refs/main", listing.commit);
}

bool is_complete(const fs::path& path, const RepoFile& file) {
  std::error_code absent;
  const uintmax_t size = fs::file_size(path, absent);
  return !absent && std::cmp_equal(size, file.size);
}

}  // namespace terrace::hub
