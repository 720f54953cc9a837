#pragma once

// What every kind of model shares. A failure is a `std::runtime_error`, whose message is one line that names the cause.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace terrace {
inline namespace v1 {

/// Of the library, such as "0.1.0".
std::string_view version();

/// Where a model runs, and what it may use. A number left at 0 is chosen by the library.
struct LoadOptions {
  std::string device = "auto";  ///< as for `--device`, such as "cuda:1" or "cpu"
  int context = 0;              ///< tokens in a prompt and its reply, or in a text to embed or rerank
  int threads = 0;
  /// For the whole process. Without a value, what is free.
  std::optional<int64_t> vram_bytes = {}, ram_bytes = {};
  std::string policy = {};  ///< as for `--policy`

  // Only a `Model` reads these.
  int parallel = 1;                               ///< replies that advance together; further ones wait
  std::string kv = "f16";                         ///< or "int8", which takes half the room and is less exact
  bool drafts = true;                             ///< they change speed, and never a token
  std::filesystem::path draft_head = {};          ///< empty to look for one in and beside the model
  std::optional<std::string> chat_template = {};  ///< Jinja source, in place of the model's

  /// Gets the bytes of a file that have come, on the caller's thread. It may throw to give up.
  std::function<void(std::string_view file, int64_t done, int64_t total)> on_download = {};
  // These two are called on the library's threads, and must not throw.
  std::function<void(double share)> on_loading = {};
  std::function<void(std::string_view line)> on_warning = {};  ///< a trouble that does not stop the model
};

/// An input does not fit in the context. A shorter one can still be tried.
class PromptTooLong : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace v1
}  // namespace terrace
