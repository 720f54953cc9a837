#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace terrace::server {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8080;                                 ///< 0 for any free one
  size_t max_body_bytes = 32U << 20;               ///< also the most that a stream may have waiting for a slow reader
  size_t max_connections = 512;                    ///< one more closes the one that has gone longest without a request
  std::chrono::milliseconds timeout{60'000};       ///< for a client to send a head, or to move on with a body
  std::chrono::milliseconds ping_interval{5'000};  ///< how long a stream may be quiet
};

/// A request without its body.
struct Head {
  std::string method;
  std::string path;  ///< without the query
  Headers headers;   ///< names in lower case

  /// Empty if absent.
  std::string_view header(std::string_view name) const;
};

/// The way back to the client of one request. Any thread may call it, and no call waits. Once the response has ended
/// or the client has gone, calls do nothing.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual void respond(int status, std::string_view content_type, std::string body) = 0;

  /// Starts a response of server-sent events with `opening`. The I/O thread calls `on_quiet` whenever a ping is due.
  virtual void open_stream(std::string opening, std::function<void()> on_quiet) = 0;
  virtual void send(std::string bytes) = 0;
  virtual void close_stream() = 0;

  /// The I/O thread calls `notice` if the client goes, or has gone, before the response ends.
  virtual void on_disconnect(std::function<void()> notice) = 0;
};

/// What becomes of a request, decided from its head.
struct Admission {
  Headers headers;  ///< for the response, whatever it is
  /// Gets the body, and answers now or later. Without it, `answer` does, and the body is not read.
  std::function<void(std::string body, std::shared_ptr<Exchange> exchange)> serve;
  std::function<void(const std::shared_ptr<Exchange>& exchange)> answer;
};

/// Both calls come on the I/O thread, and must be quick.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;
  virtual Admission admit(const Head& head) = 0;
  /// Answers a request that breaks HTTP's rules or a limit. `head` is as much as was read. Returns
  /// the headers for the response.
  virtual Headers reject(const Head& head, int status, std::string_view reason, Exchange& exchange) = 0;
};

/// HTTP/1.1 on one thread of its own.
class HttpServer {
 public:
  /// Binds the port, or fails naming the cause. Clients wait until `start`.
  explicit HttpServer(const HttpOptions& options);
  ~HttpServer();

  /// Such as "http://127.0.0.1:8080".
  std::string url() const;
  bool is_loopback() const;

  /// The first SIGINT or SIGTERM calls `on_signal`, and a second has its usual effect.
  void start(HttpHandler& handler, std::function<void()> on_signal);
  /// Takes no more clients, gives the responses in hand a moment to leave, and ends the thread.
  void stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Whether `text` is an IPv4 or IPv6 address, and not a name.
bool is_ip_address(const std::string& text);

}  // namespace terrace::server
