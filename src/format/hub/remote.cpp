#include "format/hub/remote.h"

#include <chrono>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "format/json.h"

namespace terrace::hub {
namespace {

constexpr int kMaxPages = 100;  // of 1,000 files each
constexpr size_t kMaxPageBytes = 16 << 20;
constexpr int kTries = 3;
constexpr std::chrono::milliseconds kPause(200);
/// Of a file whose server ignores ranges.
constexpr int64_t kMostSkippedBytes = int64_t{256} << 20;

/// Pauses before another try, or returns false if there should be none.
bool should_retry(const HttpResult& result, int failures) {
  if (!result.worth_retrying() || failures >= kTries) return false;
  std::this_thread::sleep_for(kPause * failures * failures);
  return true;
}

/// The query of the link to the next page, or nothing. The link's host is dropped: a mirror may name the main hub.
std::string next_query(std::string_view link) {
  const size_t end = link.find(">; rel=\"next\"");
  const size_t start = link.find('?', link.rfind('<', end));
  return end == std::string_view::npos || start > end ? "" : std::string(link.substr(start, end - start));
}

void add_files(Listing& listing, const nlohmann::json& page) {
  for (const nlohmann::json& entry : page) {
    if (entry.at("type") != "file") continue;
    const auto large = entry.find("lfs");
    const std::string sha256 = large == entry.end() || large->is_null() ? "" : large->at("oid");
    const auto xet = entry.find("xetHash");
    listing.add(entry.at("path"),
                {entry.at("size"), entry.at("oid"), sha256, xet == entry.end() || xet->is_null() ? "" : *xet});
  }
}

std::string target_of(const RemoteFile& file) {
  return fmt::format("/{}/resolve/{}/{}", file.repository, file.commit, escape_path(file.path));
}

[[noreturn]] void fail_request(std::string_view action, std::string_view repository, const HttpResult& result,
                               std::string_view remark = "") {
  const bool refused = result.status == 401 || result.status == 403 || result.status == 404;
  fail("cannot {} of {}: {}{}", action, repository, result.cause(),
       refused ? "; check the name, and set HF_TOKEN if the model is private or gated" : remark);
}

}  // namespace

RemoteFile::RemoteFile(std::string repository_id, const Listing& listing, const std::string& listed_path)
    : repository(std::move(repository_id)), commit(listing.commit), path(listed_path), listed(listing.files.at(path)) {
  if (listed.size < 0 || !is_hex(listed.blob_name(), listed.sha256.empty() ? 40 : 64)) {
    fail("the hub gives no valid size and hash for {}; set HF_TOKEN if the model is gated", path);
  }
}

HttpClient& Remote::http(std::string_view repository) {
  if (options_.offline) {
    fail("those files of {} are not in {}, and HF_HUB_OFFLINE is set", repository, options_.cache.string());
  }
  return http_ ? *http_ : http_.emplace(options_);
}

Listing Remote::list(const std::string& repository) {
  const std::string api = "/api/models/" + repository, source = "the hub's listing of " + repository;
  try {
    Listing listing{parse_json(get_page(repository, api + "/revision/main").body, source).at("sha"), {}};
    if (!is_hex(listing.commit, 40)) fail("{} has no valid commit", source);
    std::string query = "?recursive=true&expand=false";
    for (int pages = 0; !query.empty(); ++pages) {
      if (pages == kMaxPages) fail("{} is longer than the limit of {} pages", source, kMaxPages);
      const Page page = get_page(repository, fmt::format("{}/tree/{}{}", api, listing.commit, query));
      add_files(listing, parse_json(page.body, source));
      query = next_query(page.link);
    }
    return listing;
  } catch (const nlohmann::json::exception& error) {
    fail("{} has an unexpected form: {}", source, error.what());
  }
}

Remote::Page Remote::get_page(const std::string& repository, const std::string& target) {
  for (int failures = 1;; ++failures) {
    std::string body;
    const HttpResult result = http(repository).get(target, {}, [&](int64_t /*offset*/, std::string_view piece) {
      body += piece;
      if (body.size() > kMaxPageBytes) {
        fail("the hub's listing of {} has a page over {} bytes", repository, kMaxPageBytes);
      }
    });
    if (result.ok()) return {std::move(body), result.link};
    if (!should_retry(result, failures)) fail_request("list the files", repository, result);
  }
}

std::string Remote::read(const RemoteFile& file, int64_t first, int64_t end) {
  std::string bytes;
  const auto next = [&] { return first + std::ssize(bytes); };
  const auto keep = [&](int64_t offset, std::string_view piece) {
    if (next() - offset > kMostSkippedBytes) fail("the hub does not serve parts of {}", file.path);
    if (offset + std::ssize(piece) > next()) bytes += piece.substr(next() - offset, end - next());
  };
  for (int failures = 1; next() < end; ++failures) {
    HttpResult result = http(file.repository).get(target_of(file), {next(), end}, keep);
    if (next() == end) break;
    if (result.ok()) result.failure = fmt::format("it ended after {} of {} bytes", next(), file.listed.size);
    if (!should_retry(result, failures)) fail_request("read " + file.path, file.repository, result);
  }
  return bytes;
}

std::string Remote::read_whole(const RemoteFile& file) {
  if (file.listed.size > kMaxTextBytes) fail("{} is larger than the limit of {} bytes", file.path, kMaxTextBytes);
  return read(file, 0, file.listed.size);
}

void Remote::download(const RemoteFile& file, PartialBlob& blob, const std::function<void()>& on_progress) {
  using Clock = std::chrono::steady_clock;
  const int64_t total = file.listed.size;
  const auto store = [&](int64_t offset, std::string_view piece) {
    if (offset == 0) blob.clear();
    if (std::ssize(piece) > total - offset) fail("the hub sent more than the {} bytes of {}", total, file.path);
    blob.append(piece);
    on_progress();
  };

  // A long download may be cut many times, so only tries that get no further count.
  int64_t furthest = blob.size();
  Clock::time_point advanced = Clock::now();
  for (int failures = 0; blob.size() < total;) {
    HttpResult result = http(file.repository).get(target_of(file), {.first = blob.size()}, store);
    if (blob.size() == total) break;
    if (result.ok()) result.failure = fmt::format("it ended after {} of {} bytes", blob.size(), total);
    if (blob.size() > furthest) {
      furthest = blob.size();
      advanced = Clock::now();
      failures = 0;
    } else if (result.status == 0 && Clock::now() < advanced + patience()) {
      // While the network is down every try fails at once.
      std::this_thread::sleep_for(kPause);
    } else if (!should_retry(result, ++failures)) {
      fail_request("download " + file.path, file.repository, result,
                   blob.size() > 0 ? "; the same command goes on from where it stopped" : "");
    }
  }
}

}  // namespace terrace::hub
