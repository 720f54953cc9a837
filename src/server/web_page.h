#pragma once

// The files of web/, which the build puts inside the program.

#include <span>
#include <string_view>

#include "server/http.h"

namespace terrace::server {

struct WebFile {
  std::string_view path, type, content;
};

/// Defined by the source that web/Embed.cmake writes.
std::span<const WebFile> web_files();

/// Null if there is none.
const WebFile* find_web_file(std::string_view path);

/// They let the page run only its own scripts, and reach only its own server.
Headers web_page_headers();

}  // namespace terrace::server
