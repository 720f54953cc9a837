#include "format/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>

#include "base/error.h"

namespace terrace::hub {
namespace {

constexpr long kMaxRedirects = 10;
constexpr long kBufferBytes = 512 << 10;

int response_status(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

struct Transfer {
  CURL* curl;
  const BodySink& sink;
  ByteRange range;
  int64_t received = 0;
  std::exception_ptr thrown = nullptr;  // cannot unwind through libcurl
};

size_t receive(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    const int64_t start = response_status(transfer.curl) == 206 ? transfer.range.first : 0;
    transfer.sink(start + transfer.received, {data, size});
    transfer.received += static_cast<int64_t>(size);
    return transfer.range.end && start + transfer.received > *transfer.range.end ? 0 : size;
  } catch (...) {
    transfer.thrown = std::current_exception();
    return 0;
  }
}

}  // namespace

std::string HttpResult::cause() const { return failure.empty() ? fmt::format("HTTP status {}", status) : failure; }

HttpClient::HttpClient(const HubOptions& options)
    : endpoint_(options.endpoint.substr(0, options.endpoint.find_last_not_of('/') + 1)),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  if (curl == nullptr) fail("cannot start libcurl");
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, endpoint_.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMaxRedirects);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, long{options.stall_seconds});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{options.stall_seconds});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "terrace");
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
  if (options.token.empty()) return;
  if (!std::ranges::all_of(options.token, [](char c) { return c > ' ' && c <= '~'; })) {
    fail("the Hugging Face token may hold only visible ASCII characters");
  }
  // libcurl drops credentials at a redirect to another host, port or scheme.
  curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, options.token.c_str());
}

HttpResult HttpClient::get(std::string_view target, ByteRange range, const BodySink& sink) {
  CURL* curl = curl_.get();
  Transfer transfer{curl, sink, range};
  const std::string wanted = fmt::format("{}-{}", range.first, range.end ? std::to_string(*range.end - 1) : "");
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_URL, fmt::format("{}{}", endpoint_, target).c_str());
  curl_easy_setopt(curl, CURLOPT_RANGE, range.first > 0 || range.end ? wanted.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);

  HttpResult result;
  result.status = response_status(curl);
  if (code != CURLE_OK && code != CURLE_HTTP_RETURNED_ERROR) {
    result.failure = detail[0] != '\0' ? detail.data() : curl_easy_strerror(code);
  }
  curl_header* link = nullptr;
  if (curl_easy_header(curl, "Link", 0, CURLH_HEADER, -1, &link) == CURLHE_OK) result.link = link->value;
  return result;
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = std::isalnum(byte) != 0 || std::string_view("/-._~").find(c) != std::string_view::npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace terrace::hub
