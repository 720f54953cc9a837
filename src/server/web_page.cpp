#include "server/web_page.h"

#include <algorithm>

namespace terrace::server {

const WebFile* find_web_file(std::string_view path) {
  const std::span<const WebFile> files = web_files();
  const auto found = std::ranges::find(files, path, &WebFile::path);
  return found == files.end() ? nullptr : &*found;
}

Headers web_page_headers() {
  return {{"Content-Security-Policy",
           "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
           "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
           "require-trusted-types-for 'script'; trusted-types dompurify"},
          {"Referrer-Policy", "same-origin"},
          // Or a browser would look up the name in a link that nobody has followed.
          {"X-DNS-Prefetch-Control", "off"}};
}

}  // namespace terrace::server
