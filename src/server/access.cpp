#include "server/access.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "base/ascii.h"
#include "server/api_error.h"

namespace terrace::server {
namespace {

bool is_listed(const std::string& value, const std::vector<std::string>& list) {
  return std::ranges::any_of(list,
                             [&](const std::string& entry) { return entry == "*" || lower_case(entry) == value; });
}

/// Of "example.org:80" or "[::1]:80".
std::string without_port(const std::string& host) {
  return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

/// No stranger can make such a name resolve. Containers reach their host as host.docker.internal.
bool is_private_name(const std::string& name) {
  return name == "localhost" || name.ends_with(".localhost") || name.ends_with(".internal") || is_ip_address(name);
}

}  // namespace

Headers Access::check_site(const Head& head) const {
  const std::string host = lower_case(head.header("host")), name = without_port(host);
  // A page cannot know the key, so with one the name does not matter.
  if (keys.empty() && !host.empty() && !is_private_name(name) && !is_listed(name, hosts)) {
    throw ApiError(403, fmt::format("the host '{}' is not allowed; see --allow-host", name));
  }
  const std::string origin = lower_case(head.header("origin"));
  if (origin.empty() || origin == "http://" + host || origin == "https://" + host) return {};
  if (!is_listed(origin, origins)) {
    throw ApiError(403, fmt::format("the origin '{}' is not allowed; see --allow-origin", origin));
  }
  Headers headers{{"Access-Control-Allow-Origin", origin}, {"Vary", "Origin"}};
  if (head.method == "OPTIONS") {
    headers.emplace_back("Access-Control-Allow-Methods", "GET, POST");
    headers.emplace_back("Access-Control-Allow-Headers", head.header("access-control-request-headers"));
    headers.emplace_back("Access-Control-Max-Age", "600");
  }
  return headers;
}

void Access::check_key(const Head& head) const {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view authorization = head.header("authorization");
  const std::string_view bearer =
      lower_case(authorization).starts_with(kScheme) ? authorization.substr(kScheme.size()) : "";
  bool allowed = keys.empty();
  for (const std::string& key : keys) {
    for (const std::string_view given : {bearer, head.header("x-api-key")}) {
      allowed |=
          !given.empty() && given.size() == key.size() && CRYPTO_memcmp(given.data(), key.data(), key.size()) == 0;
    }
  }
  if (!allowed) throw ApiError(401, "the API key is missing or wrong", "", "invalid_api_key");
}

}  // namespace terrace::server
