#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "server/access.h"
#include "server/generator.h"
#include "server/http.h"
#include "server/routes.h"

namespace terrace::server {

struct ServerOptions {
  Access access;
  int places = 1;  ///< requests in hand at once, running or waiting; one more gets a 429
  /// Gets a line at the start, and for each reply and each refusal, on any thread. It may quote a client.
  std::function<void(std::string_view)> log;
};

/// What a server offers: at least one model.
struct Models {
  const Service* chat = nullptr;
  Generator* generator = nullptr;  ///< with `chat`
  std::vector<ServedEncoder> encoders = {};
};

/// Serves until SIGINT or SIGTERM. The generator and the encoders are used on the calling thread alone.
void serve(HttpServer& http, const Models& models, const ServerOptions& options);

}  // namespace terrace::server
