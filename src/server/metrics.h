#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "engine/encoder.h"
#include "engine/engine.h"

namespace terrace::server {

/// What /metrics reports. Any thread may use it.
class Metrics {
 public:
  /// `route` is a name of the server's own, which outlives this, and never a client's text.
  void count_request(std::string_view route, int status);
  void count_first_token(double seconds);

  using Encoders = std::multimap<model::Purpose, EncoderStatistics>;

  /// In Prometheus's text format.
  std::string text(const EngineStatistics& engine, const Encoders& encoders, int requests_in_hand) const;

 private:
  static constexpr std::array kBuckets = {0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0};

  mutable std::mutex mutex_;
  std::map<std::pair<std::string_view, int>, int64_t> requests_;
  std::array<int64_t, kBuckets.size()> first_tokens_within_{};
  int64_t first_tokens_ = 0;
  double first_token_seconds_ = 0;
};

}  // namespace terrace::server
