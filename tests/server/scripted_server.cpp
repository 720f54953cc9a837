// The server with a test in place of the engine: scripted_server FOLDER [OPTION VALUE]...
// It prints each request, cancellation and census as a line of JSON, and reads each reply as a line of token ids.

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <iostream>
#include <map>
#include <sstream>
#include <thread>

#include "server/server.h"

namespace {

using namespace terrace;
using namespace std::chrono_literals;

// What a reply may hold beside tokens.
constexpr int kHang = -1, kFail = -2, kThrow = -3, kPause = -4, kLoseDevice = -5;

constexpr int kExperts = 512;
constexpr int64_t kGiB = 1 << 30;

class Script final : public server::Generator {
 public:
  /// With layers of experts, it claims to run on a GPU.
  explicit Script(int layers) : layers_(layers) {}

  RequestId submit(Request request) override {
    const Sampling& how = request.sampling;
    std::cout << fmt::format(R"({{"prompt":{},"max_tokens":{},"checkpoints":{},"stop_tokens":{},"constrained":{},)"
                             R"("temperature":{},"top_k":{},"top_p":{},"min_p":{},"seed":{},"penalties":[{},{},{}]}})",
                             request.prompt, request.max_tokens, request.checkpoints, request.stop_tokens,
                             request.constraint != nullptr, how.temperature, how.top_k, how.top_p, how.min_p, how.seed,
                             how.repeat_penalty, how.presence_penalty, how.frequency_penalty)
              << std::endl;
    std::string line;
    std::getline(std::cin, line);
    Reply& reply = replies_[++last_id_] = {std::move(request), {}};
    std::istringstream words(line);
    for (int token = 0; words >> token;) reply.tokens.push_back(token);
    return last_id_;
  }

  void cancel(RequestId request) override {
    if (replies_.erase(request) > 0) std::cout << R"({"cancelled":true})" << std::endl;
  }

  const StepResult& step() override {
    result_.events.clear();
    for (auto& [id, reply] : replies_) {
      const int32_t token = reply.tokens.front();
      device_failed_ = token == kLoseDevice;
      if (token == kHang) continue;
      if (token == kThrow) fail("the device is lost");
      reply.tokens.pop_front();
      if (token != kPause) result_.events.push_back(advance(id, reply, token));
    }
    for (const Event& event : result_.events) {
      if (event.token) ++reply_tokens_;
      if (event.finish) replies_.erase(event.request);
    }
    if (result_.events.empty()) std::this_thread::sleep_for(1ms);
    return result_;
  }

  bool idle() const override { return replies_.empty(); }
  bool use_idle_time() override { return false; }
  EngineStatistics statistics() const override {
    return {
        .running = static_cast<int>(replies_.size()), .device_failed = device_failed_, .reply_tokens = reply_tokens_};
  }

  server::Footprint footprint() override {
    server::Footprint result{.device = "script", .plan = {}, .vram_bytes = 0, .tiers = {}, .kv = {}, .store = {}};
    result.plan.ram.limit_bytes = 64 * kGiB;
    if (layers_ == 0) return result;
    result.plan.vram.limit_bytes = 12 * kGiB;
    result.plan.vram.expert_bytes = 6 * kGiB;
    result.vram_bytes = 11 * kGiB;
    result.tiers.emplace().hits = 3 * reply_tokens_;
    result.tiers->on_host = reply_tokens_;
    result.plan.capacity.resident_tokens = 1024;
    result.kv = {.wanted = 10 * reply_tokens_, .found = 9 * reply_tokens_, .fetched = reply_tokens_};
    return result;
  }

  /// Places take turns. Each token uses the expert whose number is its layer's.
  std::vector<ops::LayerCensus> expert_census() override {
    std::cout << R"({"census":true})" << std::endl;
    std::vector<ops::LayerCensus> layers(layers_);
    for (int layer = 0; layer < layers_; ++layer) {
      for (int expert = 0; expert < kExperts; ++expert) {
        layers[layer].places.push_back(static_cast<ops::ExpertPlace>(expert % 3));
        layers[layer].uses.push_back(expert == layer ? reply_tokens_ : 0);
      }
    }
    return layers;
  }

 private:
  struct Reply {
    Request request;
    std::deque<int32_t> tokens;
  };

  /// Half of every prompt counts as cached. The n-th alternative is the token plus n, and is less likely by n.
  static Event advance(RequestId id, Reply& reply, int32_t token) {
    Request& request = reply.request;
    if (token == kFail) return {.request = id, .finish = Finish::failed, .error = "the logits hold a NaN"};
    if (token == kLoseDevice) return {.request = id, .finish = Finish::failed, .error = "the device is lost"};
    if (request.constraint) {
      if (!is_allowed(request.constraint->allowed(), token)) {
        return {.request = id, .finish = Finish::failed, .error = "the constraint forbids the script"};
      }
      request.constraint->accept(token);
    }
    Event event{.request = id, .token = token, .cached_tokens = static_cast<int>(request.prompt.size() / 2)};
    event.logprob = -0.5F;
    for (int n = 0; n < request.top_logprobs.value_or(0); ++n) event.top_logprobs.push_back({-0.5F - n, token + n});
    if (reply.tokens.empty()) event.finish = Finish::context_full;
    if (--request.max_tokens == 0) event.finish = Finish::max_tokens;
    if (std::ranges::count(request.stop_tokens, token) > 0) event.finish = Finish::stop_token;
    return event;
  }

  int layers_;
  std::map<RequestId, Reply> replies_;
  int64_t reply_tokens_ = 0;
  RequestId last_id_ = 0;
  bool device_failed_ = false;
  StepResult result_;
};

}  // namespace

int main(int count, char** words) {
  server::HttpOptions http_options{.port = 0};
  server::ServerOptions options{
      .access = {}, .places = 16, .log = [](std::string_view line) { fmt::print(stderr, "{}\n", line); }};
  int context = 4096, layers = 0;
  for (int i = 2; i + 1 < count; i += 2) {
    const std::string name = words[i], value = words[i + 1];
    if (name == "key") options.access.keys.push_back(value);
    if (name == "host") options.access.hosts.push_back(value);
    if (name == "origin") options.access.origins.push_back(value);
    if (name == "places") options.places = std::stoi(value);
    if (name == "context") context = std::stoi(value);
    if (name == "layers") layers = std::stoi(value);
    if (name == "port") http_options.port = std::stoi(value);
    if (name == "connections") http_options.max_connections = std::stoi(value);
    if (name == "body_bytes") http_options.max_body_bytes = std::stoi(value);
    if (name == "timeout_ms") http_options.timeout = 1ms * std::stoi(value);
    if (name == "ping_ms") http_options.ping_interval = 1ms * std::stoi(value);
  }
  const TextAssets text = read_text_assets(std::filesystem::path(words[1]));
  const server::ServedModel model(text, {.name = "org/scripted"});
  server::HttpServer http(http_options);
  Script script(layers);
  const server::Service service{model, text.tokenizer.size(), context};
  server::serve(http, {&service, &script}, options);
}
