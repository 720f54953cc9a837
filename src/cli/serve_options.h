#pragma once

// For arguments.cpp alone, so that CLI11 is compiled once.

#include <CLI/CLI.hpp>
#include <chrono>

#include "cli/arguments.h"
#include "cli/engine_options.h"

namespace terrace::cli {

inline void add_serve_options(CLI::App& app, Arguments& arguments) {
  ServeArguments& serve = arguments.serve;
  const CLI::Validator not_empty([](const std::string& text) { return text.empty() ? "must not be empty" : ""; }, "");
  const auto add = [&](const std::string& name, auto& value, const std::string& help) {
    return app.add_option(name, value, help)->group("Server");
  };
  const auto add_list = [&](const std::string& name, std::vector<std::string>& values, const std::string& help) {
    return add(name, values, help + "; may be repeated")->allow_extra_args(false)->take_all()->check(not_empty);
  };
  const auto add_seconds = [&](const std::string& name, std::chrono::milliseconds& time, const std::string& help) {
    const auto set = [&time](double seconds) { time = std::chrono::milliseconds(std::lround(seconds * 1000)); };
    app.add_option_function<double>(name, set, help)->group("Server")->type_name("SECONDS")->check(between(0.01, 1e6));
  };

  app.preparse_callback([&arguments](size_t /*words*/) { arguments.engine.parallel = 4; });
  add("--host", serve.http.host, "The IP address to listen on (default: 127.0.0.1)")->check(not_empty);
  add("--port", serve.http.port, "The port, or 0 for any free one (default: 8080)")->check(between(0, 65535));
  add_list("--api-key", serve.access.keys, "A key that clients must send")->envname("TERRACE_API_KEY");
  add_list("--allow-host", serve.access.hosts, "A name by which clients without a key may reach the server");
  add_list("--allow-origin", serve.access.origins, "A site whose pages may call the server");
  add("-a,--alias", serve.alias, "The model's name in the API (default: from -m)")->check(not_empty);
  add("--parallel", arguments.engine.parallel, "Requests that run at once (default: 4)");
  add("--queue", serve.queue, "Further requests that may wait (default: 64)")->check(between(0, 200));
  add_seconds("--timeout", serve.http.timeout, "How long a client may stall (default: 60)");
  add_seconds("--ping-interval", serve.http.ping_interval, "How long a stream may be quiet (default: 5)");

  app.add_option("--chat-template", arguments.chat.template_file, "A Jinja template to use in place of the model's")
      ->type_name("FILE")
      ->check(not_empty);
  app.add_option("--reasoning", arguments.chat.reasoning, "Whether the model thinks, where a request does not say")
      ->check(CLI::IsMember({"on", "off", "auto"}));
  app.add_option("--reasoning-effort", arguments.chat.reasoning_effort, "The effort, where a request does not say")
      ->check(CLI::IsMember({"none", "minimal", "low", "medium", "high", "xhigh", "max"}).description(""));
  app.add_option("--reasoning-budget", serve.reasoning_budget, "Tokens of thinking, where a request does not say")
      ->check(between(0, kMaxContext));
}

}  // namespace terrace::cli
