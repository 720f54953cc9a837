#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "format/hub.h"
#include "format/hub/download.h"
#include "format/hub/preview.h"

namespace terrace {
namespace hub {

/// A model at one commit.
struct Version {
  Listing listing;
  Choice choice;
};

namespace {

namespace fs = std::filesystem;

std::optional<Version> find_cached(const ModelName& name, const RepoCache& cache, std::vector<Listing> listings) {
  for (Listing& listing : listings) {
    const fs::path snapshot = cache.snapshot(listing);
    const auto is_held = [&](const std::string& path) { return is_complete(snapshot / path, listing.files.at(path)); };
    try {
      Choice choice = choose_files(name, listing, [&](const std::string& path) { return read_file(snapshot / path); });
      if (std::ranges::all_of(choice.paths, is_held)) return Version{std::move(listing), std::move(choice)};
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

/// Other clients may fill a snapshot and save no listing. Where there is one, it says which GGUF a name stands for,
/// and another that happens to be held must not take its place.
std::optional<Version> find_unlisted(const ModelName& name, const RepoCache& cache) {
  std::optional<Version> found = find_cached(name, cache, cache.held_files());
  if (!found || !found->choice.is_gguf) return found;
  const bool is_listed = std::ranges::count(cache.saved_listings(), found->listing.commit, &Listing::commit) > 0;
  return is_listed ? std::nullopt : found;
}

/// Runs `work`, and words the file system's failures.
auto in_cache(const auto& work) try { return work(); } catch (const fs::filesystem_error& error) {
  fail("cannot use {} for a download: {}", error.path1().string(), error.code().message());
}

}  // namespace
}  // namespace hub

namespace fs = std::filesystem;

struct HubModel::State {
  State(std::string_view text, const HubOptions& options, DownloadObserver given)
      : name(hub::ModelName::parse(text)),
        cache(options.cache, name),
        remote(options),
        observer(given ? std::move(given) : [](const DownloadProgress&) {}) {
    if (options.cache.empty()) fail("there is no folder for downloads: set HF_HOME");
  }

  void locate() {
    std::optional<hub::Version> found = hub::find_cached(name, cache, cache.saved_listings());
    try {
      if (!found) version.listing = remote.list(name.id());
    } catch (const Error&) {
      found = hub::find_unlisted(name, cache);
      if (!found) throw;
    }
    was_cached = found.has_value();
    if (found) {
      version = std::move(*found);
      return;
    }
    const auto file = [&](const std::string& path) { return hub::RemoteFile(name.id(), version.listing, path); };
    version.choice = hub::choose_files(name, version.listing,
                                       [&](const std::string& path) { return remote.read_whole(file(path)); });
    for (const std::string& path : version.choice.paths) wanted.push_back(file(path));
  }

  fs::path model_in(const fs::path& folder) const {
    return version.choice.is_gguf ? folder / version.choice.paths.front() : folder;
  }

  fs::path add_preview(const hub::RemoteFile& file) {
    observer({.file = file.path, .total = file.listed.size, .stage = DownloadProgress::Stage::header});
    if (!stand_in) stand_in.emplace();
    return hub::add_preview(*stand_in, file, remote);
  }

  /// Runs `work`, and puts the repository's name in place of the stand-in's folder in its error.
  void naming_the_hub(std::string_view repository, const std::function<void()>& work) const try {
    hub::in_cache(work);
  } catch (const Error& error) {
    if (!stand_in) throw;
    std::string message = error.what();
    const std::string folder = stand_in->folder();
    for (size_t at = 0; (at = message.find(folder, at)) != std::string::npos; at += repository.size()) {
      message.replace(at, folder.size(), repository);
    }
    throw Error(message);
  }

  std::optional<hub::RemoteFile> find_draft_head(std::string_view other) {
    if (const auto path = hub::smallest_draft_head(version.listing)) return {{name.id(), version.listing, *path}};
    if (other.empty()) return std::nullopt;
    const hub::Listing listing = remote.list(std::string(other));
    const std::optional<std::string> path = hub::smallest_draft_head(listing);
    if (!path) fail("{} has no draft head", other);
    return {{std::string(other), listing, *path}};
  }

  hub::ModelName name;
  hub::RepoCache cache;
  hub::Remote remote;
  DownloadObserver observer;

  hub::Version version;
  bool was_cached = false;
  std::vector<hub::RemoteFile> wanted;  ///< the model's files unless it was cached, and any draft head
  std::optional<StandIn> stand_in;
  bool has_preview = false;
};

HubModel::HubModel(std::string_view name, const HubOptions& options, DownloadObserver observer)
    : state_(std::make_unique<State>(name, options, std::move(observer))) {
  hub::in_cache([&] { state_->locate(); });
}

HubModel::~HubModel() = default;

bool HubModel::is_cached(std::string_view name, const HubOptions& options) {
  const hub::ModelName parsed = hub::ModelName::parse(name);
  const hub::RepoCache cache(options.cache, parsed);
  return hub::in_cache(
      [&] { return hub::find_cached(parsed, cache, cache.saved_listings()) || hub::find_unlisted(parsed, cache); });
}

bool HubModel::is_cached() const { return state_->was_cached; }

fs::path HubModel::preview(const std::function<void(const fs::path&)>& look) {
  State& state = *state_;
  fs::path path;
  state.naming_the_hub(state.name.id(), [&] {
    if (!state.was_cached && !std::exchange(state.has_preview, true)) {
      for (const hub::RemoteFile& file : state.wanted) state.add_preview(file);
    }
    path = state.model_in(state.was_cached ? state.cache.snapshot(state.version.listing) : state.stand_in->folder());
    look(path);
  });
  return path;
}

void HubModel::add_draft_head(std::string_view other, const std::function<void(const fs::path&)>& check) {
  State& state = *state_;
  std::optional<hub::RemoteFile> head = state.find_draft_head(other);
  if (!head) return;
  head->place = fs::path(state.version.choice.paths.back()).replace_filename(fs::path(head->path).filename());
  try {
    state.naming_the_hub(head->repository, [&] { check(state.add_preview(*head)); });
  } catch (const Error&) {
    if (state.stand_in) state.stand_in->remove(head->place);
    throw;
  }
  state.wanted.push_back(std::move(*head));
}

fs::path HubModel::download() {
  State& state = *state_;
  state.stand_in.reset();
  state.has_preview = false;
  const fs::path snapshot = state.cache.snapshot(state.version.listing);
  hub::in_cache([&] {
    hub::fill_snapshot(state.cache, snapshot, state.wanted, state.remote, state.observer);
    if (!state.was_cached) state.cache.save(state.version.listing);
  });
  return state.model_in(snapshot);
}

}  // namespace terrace
