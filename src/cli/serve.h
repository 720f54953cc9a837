#pragma once

#include <optional>
#include <string>

#include "server/access.h"
#include "server/http.h"

namespace terrace::cli {

struct ServeArguments {
  server::HttpOptions http;
  server::Access access;
  std::optional<std::string> alias;
  int queue = 64;
  std::optional<int> reasoning_budget;
};

}  // namespace terrace::cli
