#include "server/server.h"

#include <deque>

#include "base/ascii.h"
#include "base/stopwatch.h"
#include "server/catalogue.h"
#include "server/dialects/dialects.h"
#include "server/encoder_desk.h"
#include "server/generation.h"
#include "server/monitor.h"
#include "server/probe.h"
#include "server/web_page.h"

namespace terrace::server {
namespace {

constexpr int kWorkers = 2;
constexpr std::string_view kHealth = "/health", kMetrics = "/metrics", kModels = "/v1/models";
constexpr std::string_view kModelPrefix = "/v1/models/";
constexpr std::string_view kMonitor = "/monitor", kExperts = "/monitor/experts", kWebPage = "/";

Call::ErrorShape error_shape(const Head& head) {
  const bool is_anthropic = head.path.starts_with("/v1/messages") || !head.header("anthropic-version").empty();
  return is_anthropic ? anthropic_error : openai_error;
}

/// The server's own spelling of a path that it knows, or else "other".
std::string_view route_name(std::string_view path) {
  if (const Route* route = find_route(path)) return route->path;
  if (find_web_file(path) != nullptr) return kWebPage;
  for (const std::string_view name : {kHealth, kMetrics, kModels, kMonitor, kExperts}) {
    if (path == name) return name;
  }
  return path.starts_with(kModelPrefix) ? kModels : "other";
}

/// Stands in for the chat model of a server that has none, and to which no request gets through.
class NoGenerator final : public Generator {
 public:
  RequestId submit(Request /*request*/) override { fail("there is no chat model"); }
  void cancel(RequestId /*request*/) override {}
  bool idle() const override { return true; }
  const StepResult& step() override { fail("there is no chat model"); }
  bool use_idle_time() override { return false; }
  EngineStatistics statistics() const override { return {}; }
  Footprint footprint() override { return {}; }
  std::vector<ops::LayerCensus> expert_census() override { return {}; }
};

Catalogue catalogue_of(const Models& models) {
  std::vector<Catalogue::Entry> entries;
  if (models.chat != nullptr)
    entries.push_back({models.chat->model.name(), model::Purpose::chat, models.chat->context});
  for (const ServedEncoder& model : models.encoders)
    entries.push_back({model.name, model.config.purpose, model.window});
  return Catalogue(std::move(entries));
}

/// Leads each request from the I/O thread to a worker, which reads it and hands it to the engine's thread.
class Dispatcher final : public HttpHandler {
 public:
  Dispatcher(const Models& models, const ServerOptions& options)
      : chat_(models.chat),
        catalogue_(catalogue_of(models)),
        options_(options),
        generator_(chat_ != nullptr ? *models.generator : no_generator_),
        runner_(generator_),
        monitor_(runner_, workers_,
                 [this] { return read_figures(generator_, ledger_.in_hand, options_.places, age_.seconds()); }),
        experts_(runner_, workers_, [this] { return read_experts(generator_); }) {
    ledger_.log = options.log;
    for (const ServedEncoder& model : models.encoders) runner_.add(desks_.emplace_back(model, runner_, workers_));
  }

  void run(HttpServer& http) {
    http.start(*this, [this] { runner_.stop(); });
    options_.log(fmt::format("serving {} at {}", catalogue_.names(), http.url()));
    runner_.run();
    // A request passes through the pools in this order. The later waits are for what arrives while HTTP stops.
    workers_.wait();
    streamer_.wait();
    workers_.wait();
    http.stop();
    workers_.wait();
    streamer_.wait();
  }

  Admission admit(const Head& head) override {
    const std::string_view name = route_name(head.path);
    const auto call = std::make_shared<Call>(ledger_, name, error_shape(head));
    Admission admission{{{"Cache-Control", "no-store"}, {"X-Content-Type-Options", "nosniff"}}, {}, {}};
    try {
      for (auto& header : options_.access.check_site(head)) admission.headers.push_back(std::move(header));
      // A browser's preflight and a health probe carry no key, and the web page has yet to ask for one.
      if (head.method != "OPTIONS" && name != kHealth && name != kWebPage) options_.access.check_key(head);
      if (name == "other") throw ApiError(404, fmt::format("there is no route {:.200}", head.path));
      if (runner_.stopping()) throw ApiError(503, "the server is stopping");
      route(head, call, admission);
    } catch (const ApiError& error) {
      if (error.status == 429) admission.headers.emplace_back("Retry-After", "1");
      if (error.status == 401) admission.headers.emplace_back("WWW-Authenticate", "Bearer");
      admission.answer = [call, error](const auto& exchange) { call->refuse(*exchange, error); };
    }
    return admission;
  }

  Headers reject(const Head& head, int status, std::string_view reason, Exchange& exchange) override {
    Call(ledger_, route_name(head.path), error_shape(head)).refuse(exchange, {status, std::string(reason)});
    try {
      return options_.access.check_site(head);
    } catch (const ApiError&) {
      return {};
    }
  }

 private:
  void route(const Head& head, const std::shared_ptr<Call>& call, Admission& admission) {
    const Route* route = find_route(head.path);
    if (head.method == "OPTIONS") {
      admission.answer = [call](const auto& exchange) { call->respond(*exchange, ""); };
    } else if (route != nullptr && head.method == "POST") {
      if (const auto coding = head.header("content-encoding"); !coding.empty() && coding != "identity") {
        throw ApiError(415, fmt::format("the body is encoded as {:.20}, but must be plain JSON", coding));
      }
      call->join_queue(options_.places);
      admission.serve = [this, route, call](std::string body, const std::shared_ptr<Exchange>& exchange) {
        workers_.post([this, route, call, exchange, body = std::move(body)]() mutable {
          work(*route, std::move(body), call, exchange);
        });
      };
    } else if (route == nullptr && (head.method == "GET" || head.method == "HEAD")) {
      route_get(head.path, call, admission);
    } else {
      const char* method = route != nullptr ? "POST" : "GET";
      admission.headers.emplace_back("Allow", method);
      throw ApiError(405, fmt::format("{} takes {}", route_name(head.path), method));
    }
  }

  void route_get(std::string_view path, const std::shared_ptr<Call>& call, Admission& admission) {
    const auto answer_with = [&](std::string_view type, auto body) {
      admission.answer = [call, type, body = std::move(body)](const auto& exchange) {
        call->end(200, "");
        exchange->respond(200, type, std::string(body));
      };
    };
    if (const WebFile* file = find_web_file(path)) {
      for (auto& header : web_page_headers()) admission.headers.push_back(std::move(header));
      answer_with(file->type, file->content);
    } else if (path == kMonitor || path == kExperts) {
      Probe& probe = path == kMonitor ? monitor_ : experts_;
      admission.answer = [&probe, call](const auto& exchange) { probe.answer(call, exchange); };
    } else {
      answer_with(path == kMetrics ? "text/plain; version=0.0.4" : kJsonType, report(path));
    }
  }

  std::string report(std::string_view path) const {
    Metrics::Encoders encoders;
    bool failed = runner_.statistics().device_failed;
    for (const EncoderDesk& desk : desks_) {
      failed = encoders.emplace(desk.model().config.purpose, desk.statistics())->second.device_failed || failed;
    }
    if (path == kHealth) {
      if (failed) throw ApiError(503, "the device failed in its last step");
      return R"({"status":"ok"})";
    }
    if (path == kMetrics) return ledger_.metrics.text(runner_.statistics(), encoders, ledger_.in_hand);
    if (path == kModels) return catalogue_.list();
    return catalogue_.describe(percent_decoded(path.substr(kModelPrefix.size())));
  }

  void work(const Route& route, std::string body, const std::shared_ptr<Call>& call,
            const std::shared_ptr<Exchange>& exchange) try {
    const Field request = Field::parse(std::move(body));
    const size_t chosen = catalogue_.choose(route.purpose, request["model"]);
    if (route.encode != nullptr) {
      EncoderDesk& desk = desks_[chosen - (chat_ != nullptr ? 1 : 0)];
      return desk.submit(route.encode(desk.model(), request), call, exchange);
    }
    if (route.answer != nullptr) return call->respond(*exchange, route.answer(*chat_, request));
    Job job = route.read(*chat_, request);
    PreparedJob prepared = chat_->model.prepare(job, chat_->vocabulary, chat_->context);
    generate({runner_, streamer_, workers_}, chat_->model, std::move(job), std::move(prepared), call, exchange);
  } catch (const ApiError& error) {
    call->refuse(*exchange, error);
  } catch (const Error& error) {
    call->refuse(*exchange, {400, error.what()});
  } catch (const std::exception& error) {
    call->refuse(*exchange, {500, error.what()});
  }

  const Service* chat_;
  Catalogue catalogue_;
  const ServerOptions& options_;
  Ledger ledger_;
  NoGenerator no_generator_;
  Generator& generator_;
  Runner runner_;
  Stopwatch age_;
  Probe monitor_, experts_;
  std::deque<EncoderDesk> desks_;
  WorkQueue streamer_{1}, workers_{kWorkers};
};

}  // namespace

void serve(HttpServer& http, const Models& models, const ServerOptions& options) {
  Dispatcher(models, options).run(http);
}

}  // namespace terrace::server
