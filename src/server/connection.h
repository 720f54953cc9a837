#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <chrono>
#include <memory>
#include <optional>
#include <unordered_set>

#include "server/http.h"

namespace terrace::server {

/// A connection, as the server that accepted it sees it. Only the I/O thread touches it.
class Client {
 public:
  virtual ~Client() = default;

  /// Since when it has had no request in hand, if it has none.
  virtual std::optional<std::chrono::steady_clock::time_point> idle_since() const = 0;
  /// Takes it out of its site's `clients`.
  virtual void close() = 0;
};

/// What the connections of a server share.
struct Site {
  boost::asio::io_context io;
  HttpOptions options;
  HttpHandler* handler = nullptr;
  bool stopping = false;
  std::unordered_set<std::shared_ptr<Client>> clients;
};

/// Adds a client to `site`, and serves its requests in turn.
void serve_client(boost::asio::ip::tcp::socket socket, Site& site);

}  // namespace terrace::server
