#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace terrace::cli {

/// Reads messages from a terminal, with editing, a history and pasting. It draws on standard error. While it lives,
/// Ctrl-C does not end the program.
class LineEditor {
 public:
  struct Options {
    std::filesystem::path history_file;   ///< empty to keep no history beyond this run
    std::vector<std::string> commands;    ///< for Tab to complete
    std::function<bool()> use_idle_time;  ///< called between keys, until it returns false
  };

  explicit LineEditor(Options options);
  ~LineEditor();

  /// Empty after Ctrl-C. None if the user wants to leave.
  std::optional<std::string> read();

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace terrace::cli
