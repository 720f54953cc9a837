#include "server/connection.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <deque>

#include "base/ascii.h"

namespace terrace::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr size_t kMaxHeadBytes = 32U << 10;
constexpr size_t kReadBytes = 16U << 10;
constexpr size_t kMaxBufferedBytes = 2 * kMaxHeadBytes;
/// Each byte of a body adds this to its deadline, so a client that trickles runs out of time.
constexpr auto kTimePerBodyByte = 16us;
constexpr auto kLinger = 5s;

class Connection final : public Client, public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, Site& site)
      : io_(site.io), site_(site), socket_(std::move(socket)), deadline_(io_), ping_(io_) {}

  void start() {
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    socket_.non_blocking(true, ignored);
    await_request();
    read();
  }

  std::optional<Clock::time_point> idle_since() const override {
    return phase_ == Phase::head || phase_ == Phase::lingering ? std::optional(phase_began_) : std::nullopt;
  }

  void close() override {
    if (phase_ == Phase::closed) return;
    const auto self = shared_from_this();
    phase_ = Phase::closed;
    error_code ignored;
    socket_.close(ignored);
    deadline_.cancel();
    ping_.cancel();
    admission_ = {};
    on_quiet_ = nullptr;
    if (const auto notice = std::exchange(on_disconnect_, nullptr)) notice();
    site_.clients.erase(self);
  }

 private:
  enum class Phase {
    head,
    body,
    serving,    ///< the handler has the request
    finishing,  ///< the whole response is queued
    lingering,  ///< closing with bytes unread would reset the connection, and the client could lose the response
    closed,
  };

  /// Carries the calls of other threads to the I/O thread.
  class Remote final : public Exchange {
   public:
    explicit Remote(Connection& connection)
        : io_(connection.io_), connection_(connection.weak_from_this()), request_(connection.request_) {}

    void respond(int status, std::string_view content_type, std::string body) override {
      post([status, type = std::string(content_type), body = std::move(body)](Connection& connection) mutable {
        connection.respond(status, type, std::move(body));
      });
    }
    void open_stream(std::string opening, std::function<void()> on_quiet) override {
      post([opening = std::move(opening), on_quiet = std::move(on_quiet)](Connection& connection) {
        connection.open_stream(opening, on_quiet);
      });
    }
    void send(std::string bytes) override {
      post([bytes = std::move(bytes)](Connection& connection) { connection.send(bytes); });
    }
    void close_stream() override { post(&Connection::close_stream); }
    void on_disconnect(std::function<void()> notice) override {
      post([notice](Connection& connection) { connection.on_disconnect_ = notice; }, notice);
    }

   private:
    void post(std::function<void(Connection&)> action, std::function<void()> if_gone = nullptr) {
      asio::post(io_, [weak = connection_, request = request_, action = std::move(action), gone = std::move(if_gone)] {
        const std::shared_ptr<Connection> connection = weak.lock();
        if (connection && connection->phase_ == Phase::serving && connection->request_ == request) {
          action(*connection);
        } else if (gone) {
          gone();
        }
      });
    }

    asio::io_context& io_;
    std::weak_ptr<Connection> connection_;
    uint64_t request_;
  };

  void enter(Phase phase) {
    phase_ = phase;
    phase_began_ = Clock::now();
  }

  void at(asio::steady_timer& timer, Clock::time_point time, void (Connection::*action)()) {
    timer.expires_at(time);
    timer.async_wait([self = shared_from_this(), &timer, action](error_code error) {
      // A timer that has already fired cannot be cancelled, only moved.
      if (!error && self->phase_ != Phase::closed && timer.expiry() <= Clock::now()) (*self.*action)();
    });
  }

  void clear_deadline() { deadline_.expires_at(Clock::time_point::max()); }

  void time_out() {
    if (phase_ == Phase::body || (phase_ == Phase::head && parser_->got_some())) {
      reject(408, "the request came too slowly");
    } else {
      close();
    }
  }

  void await_request() {
    enter(Phase::head);
    ++request_;
    head_ = {};
    admission_ = {};
    head_bytes_ = 0;
    parser_.emplace();
    parser_->header_limit(kMaxHeadBytes);
    parser_->body_limit(site_.options.max_body_bytes);
    at(deadline_, phase_began_ + site_.options.timeout, &Connection::time_out);
  }

  /// A read is pending in every phase, which is how a disconnect is noticed at once.
  void read() {
    socket_.async_wait(tcp::socket::wait_read, [self = shared_from_this()](error_code error) {
      if (!error) self->input_.commit(self->socket_.read_some(self->input_.prepare(kReadBytes), error));
      if (error == asio::error::eof && self->phase_ == Phase::finishing) {
        self->input_ended_ = true;  // a client that has closed only its sending half still reads
        return;
      }
      if (error && error != asio::error::would_block) return self->close();
      self->take_input();
      if (self->phase_ != Phase::closed) self->read();
    });
  }

  void take_input() {
    while ((phase_ == Phase::head || phase_ == Phase::body) && parse()) {
    }
    if (!keep_alive_ && phase_ != Phase::head && phase_ != Phase::body) input_.clear();
    if (input_.size() > kMaxBufferedBytes) close();
  }

  /// Some clients end a body with a line break that its length does not count.
  void skip_blank_lines() {
    const std::string_view text(static_cast<const char*>(input_.data().data()), input_.size());
    input_.consume(std::min(text.find_first_not_of("\r\n"), text.size()));
  }

  /// False if it needs more input.
  bool parse() {
    if (!parser_->got_some()) skip_blank_lines();
    if (input_.size() == 0) return false;
    error_code error;
    const size_t used = parser_->put(input_.data(), error);
    input_.consume(used);
    if (phase_ == Phase::head) {
      // Some versions of Beast apply the limit only to what one call sees.
      head_bytes_ += used;
      const size_t unfinished = error == http::error::need_more ? input_.size() : 0;
      if (head_bytes_ + unfinished > kMaxHeadBytes) error = http::error::header_limit;
    }
    if (error == http::error::need_more) return false;
    if (error == http::error::header_limit) {
      reject(431, fmt::format("the request's head is longer than {} bytes", kMaxHeadBytes));
    } else if (error == http::error::body_limit) {
      reject(413, fmt::format("the request's body is longer than {} bytes", site_.options.max_body_bytes));
    } else if (error) {
      reject(400, "the request is not valid HTTP: " + error.message());
    } else if (phase_ == Phase::head) {
      admit();
    }
    if (phase_ != Phase::body) return true;
    if (parser_->is_done()) {
      std::string body = std::move(parser_->get().body());
      std::exchange(admission_.serve, nullptr)(std::move(body), hand_over(true));
    } else {
      const auto earned = std::ssize(parser_->get().body()) * kTimePerBodyByte;
      at(deadline_, phase_began_ + site_.options.timeout + earned, &Connection::time_out);
    }
    return true;
  }

  void copy_head() {
    const auto& request = parser_->get();
    const auto target = request.target();
    head_ = {std::string(request.method_string()), std::string(target.substr(0, target.find('?'))), {}};
    for (const auto& field : request) {
      head_.headers.emplace_back(lower_case(std::string(field.name_string())), std::string(field.value()));
    }
  }

  void admit() {
    copy_head();
    admission_ = site_.handler->admit(head_);
    if (!admission_.serve) return admission_.answer(hand_over(parser_->is_done()));
    enter(Phase::body);
    const bool expects_leave = boost::beast::iequals(parser_->get()[http::field::expect], "100-continue");
    if (expects_leave && !parser_->is_done()) queue("HTTP/1.1 100 Continue\r\n\r\n");
  }

  void reject(int status, const std::string& reason) {
    copy_head();
    admission_.serve = nullptr;
    admission_.headers = site_.handler->reject(head_, status, reason, *hand_over(false));
  }

  std::shared_ptr<Exchange> hand_over(bool read_wholly) {
    enter(Phase::serving);
    clear_deadline();
    keep_alive_ = read_wholly && parser_->keep_alive();
    return std::make_shared<Remote>(*this);
  }

  void queue_head(int status, std::string_view content_type, std::string_view framing) {
    std::string text = fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}Connection: {}\r\n", status,
                                   std::string(http::obsolete_reason(http::int_to_status(status))), content_type,
                                   framing, keep_alive_ ? "keep-alive" : "close");
    for (const auto& [name, value] : admission_.headers) text += fmt::format("{}: {}\r\n", name, value);
    queue(text + "\r\n");
  }

  void respond(int status, std::string_view content_type, std::string body) {
    queue_head(status, content_type, fmt::format("Content-Length: {}\r\n", body.size()));
    if (head_.method != "HEAD") queue(std::move(body));
    finish();
  }

  /// HTTP/1.0, which nginx speaks by default, has no chunks: a stream ends with its connection.
  bool uses_chunks() const { return parser_->get().version() >= 11; }

  void open_stream(const std::string& opening, std::function<void()> on_quiet) {
    keep_alive_ = keep_alive_ && uses_chunks();
    admission_.headers.emplace_back("X-Accel-Buffering", "no");
    queue_head(200, "text/event-stream; charset=utf-8", uses_chunks() ? "Transfer-Encoding: chunked\r\n" : "");
    on_quiet_ = std::move(on_quiet);
    sent_at_ = Clock::now();
    send(opening);
    ping();
  }

  void ping() {
    if (!on_quiet_) return;
    if (Clock::now() >= sent_at_ + site_.options.ping_interval) {
      sent_at_ = Clock::now();
      on_quiet_();
    }
    at(ping_, sent_at_ + site_.options.ping_interval, &Connection::ping);
  }

  void send(const std::string& bytes) {
    if (bytes.empty()) return;
    if (unsent_bytes_ > site_.options.max_body_bytes) return close();
    sent_at_ = Clock::now();
    queue(uses_chunks() ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes) : bytes);
  }

  void close_stream() {
    if (uses_chunks()) queue("0\r\n\r\n");
    finish();
  }

  void finish() {
    enter(Phase::finishing);
    on_disconnect_ = nullptr;
    on_quiet_ = nullptr;
    ping_.cancel();
    if (!blocked_) write();
  }

  /// What one turn of the I/O loop queues leaves in one write.
  void queue(std::string bytes) {
    if (bytes.empty()) return;
    unsent_bytes_ += bytes.size();
    if (!output_.empty() && output_.back().size() + bytes.size() <= kReadBytes) {
      output_.back() += bytes;
    } else {
      output_.push_back(std::move(bytes));
    }
    if (std::exchange(blocked_, true)) return;
    asio::post(io_, [self = shared_from_this()] { self->write(); });
  }

  void write() {
    if (phase_ == Phase::closed) return;
    blocked_ = false;
    while (!output_.empty()) {
      error_code error;
      const size_t written = socket_.write_some(asio::buffer(output_.front()) + front_sent_, error);
      if (error == asio::error::would_block) return await_reader();
      if (error) return close();
      unsent_bytes_ -= written;
      if ((front_sent_ += written) < output_.front().size()) continue;
      output_.pop_front();
      front_sent_ = 0;
    }
    if (phase_ == Phase::serving) clear_deadline();
    if (phase_ == Phase::finishing) end_response();
  }

  void await_reader() {
    blocked_ = true;
    at(deadline_, Clock::now() + site_.options.timeout, &Connection::close);
    socket_.async_wait(tcp::socket::wait_write, [self = shared_from_this()](error_code) { self->write(); });
  }

  void end_response() {
    if (site_.stopping || input_ended_) return close();
    if (keep_alive_) {
      await_request();
      return take_input();
    }
    enter(Phase::lingering);
    parser_.reset();
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    at(deadline_, phase_began_ + kLinger, &Connection::close);
  }

  asio::io_context& io_;
  Site& site_;
  tcp::socket socket_;
  asio::steady_timer deadline_, ping_;
  Phase phase_ = Phase::head;
  Clock::time_point phase_began_, sent_at_;

  uint64_t request_ = 0;  ///< counts them, so that a late call cannot reach the next one
  boost::beast::flat_buffer input_;
  std::optional<http::request_parser<http::string_body>> parser_;
  size_t head_bytes_ = 0;
  Head head_;
  Admission admission_;
  bool keep_alive_ = true, input_ended_ = false;
  std::function<void()> on_quiet_, on_disconnect_;

  std::deque<std::string> output_;
  size_t front_sent_ = 0, unsent_bytes_ = 0;
  bool blocked_ = false;  ///< a call of `write` is on its way
};

}  // namespace

void serve_client(tcp::socket socket, Site& site) {
  const auto connection = std::make_shared<Connection>(std::move(socket), site);
  site.clients.insert(connection);
  connection->start();
}

}  // namespace terrace::server
