#include "server/http.h"

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <thread>

#include "base/error.h"
#include "server/connection.h"

namespace terrace::server {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto kStopGrace = 2s;

}  // namespace

std::string_view Head::header(std::string_view name) const {
  const auto found = std::ranges::find(headers, name, &Headers::value_type::first);
  return found == headers.end() ? std::string_view() : found->second;
}

bool is_ip_address(const std::string& text) {
  error_code error;
  asio::ip::make_address(text, error);
  return !error;
}

struct HttpServer::State {
  void accept() {
    acceptor.async_accept([this](error_code error, tcp::socket socket) {
      if (site.stopping) return;
      if (error || site.clients.size() >= site.options.max_connections) close_idlest();
      if (error) return after(50ms, &State::accept);  // such as for want of file descriptors
      if (site.clients.size() < site.options.max_connections) serve_client(std::move(socket), site);
      accept();
    });
  }

  void close_idlest() {
    std::shared_ptr<Client> idlest;
    for (const auto& client : site.clients) {
      if (client->idle_since() && (!idlest || client->idle_since() < idlest->idle_since())) idlest = client;
    }
    if (idlest) idlest->close();
  }

  /// Closes the connections as they fall idle, and all of them at `stop_deadline`.
  void drain() {
    for (const auto& client : std::vector(site.clients.begin(), site.clients.end())) {
      if (client->idle_since() || Clock::now() >= stop_deadline) client->close();
    }
    if (!site.clients.empty()) after(10ms, &State::drain);
  }

  void after(Clock::duration delay, void (State::*action)()) {
    timer.expires_after(delay);
    timer.async_wait([this, action](error_code error) {
      if (!error) (this->*action)();
    });
  }

  Site site;
  tcp::acceptor acceptor{site.io};
  tcp::endpoint endpoint;
  asio::signal_set signals{site.io};
  asio::steady_timer timer{site.io};
  Clock::time_point stop_deadline;
  std::thread thread;
};

HttpServer::HttpServer(const HttpOptions& options) : state_(std::make_unique<State>()) {
  state_->site.options = options;
  try {
    const auto address = asio::ip::make_address(options.host == "localhost" ? "127.0.0.1" : options.host);
    state_->acceptor = tcp::acceptor(state_->site.io, tcp::endpoint(address, options.port));
    state_->endpoint = state_->acceptor.local_endpoint();
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on port {} of {}: {}", options.port, options.host, error.code().message());
  }
}

HttpServer::~HttpServer() { stop(); }

std::string HttpServer::url() const {
  const auto address = state_->endpoint.address();
  const std::string host = address.is_v6() ? "[" + address.to_string() + "]" : address.to_string();
  return fmt::format("http://{}:{}", host, state_->endpoint.port());
}

bool HttpServer::is_loopback() const { return state_->endpoint.address().is_loopback(); }

void HttpServer::start(HttpHandler& handler, std::function<void()> on_signal) {
  State& state = *state_;
  state.site.handler = &handler;
  state.signals.add(SIGINT);
  state.signals.add(SIGTERM);
  state.signals.async_wait([&state, on_signal = std::move(on_signal)](error_code error, int /*signal*/) {
    state.signals.clear();
    if (!error) on_signal();
  });
  state.accept();
  state.thread = std::thread([&state] { state.site.io.run(); });
}

void HttpServer::stop() {
  State& state = *state_;
  if (!state.thread.joinable()) return;
  asio::post(state.site.io, [&state] {
    state.site.stopping = true;
    state.stop_deadline = Clock::now() + kStopGrace;
    state.signals.cancel();
    state.acceptor.close();
    state.drain();
  });
  state.thread.join();
}

}  // namespace terrace::server
