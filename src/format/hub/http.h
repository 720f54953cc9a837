#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "format/hub.h"

namespace terrace::hub {

struct HttpResult {
  int status = 0;       ///< of the last response, or 0 if none came
  std::string failure;  ///< why the transfer broke off, if it did
  std::string link;     ///< the Link header

  bool ok() const { return failure.empty() && (status == 200 || status == 206); }
  bool worth_retrying() const { return !failure.empty() || status == 429 || status >= 500; }
  std::string cause() const;
};

/// Takes the next piece of a successful response, and where in the whole resource it starts. It may throw.
using BodySink = std::function<void(int64_t offset, std::string_view piece)>;

struct ByteRange {
  int64_t first = 0;
  std::optional<int64_t> end = {};
};

/// GET requests to one hub. Redirects are followed, and the token stays behind when one leads to another server.
class HttpClient {
 public:
  explicit HttpClient(const HubOptions& options);

  /// `target` is the part of the address after the endpoint. A server may ignore `range` and start at 0; the transfer
  /// is then broken off once it has passed the range's end.
  HttpResult get(std::string_view target, ByteRange range, const BodySink& sink);

 private:
  std::string endpoint_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

/// Percent-encodes everything in a path but its slashes.
std::string escape_path(std::string_view path);

}  // namespace terrace::hub
