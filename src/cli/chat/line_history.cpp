#include "cli/chat/line_history.h"

#include <fmt/format.h>
#include <unistd.h>

#include "cli/terminal.h"

namespace terrace::cli {

LineHistory::LineHistory(std::filesystem::path file) : file_(std::move(file)), lines_(load()) {}

LineHistory::Lines LineHistory::load() const {
  constexpr int kMostLines = 1000;
  Lines lines(history_init(), history_end);
  HistEvent event;
  history(lines.get(), &event, H_SETSIZE, kMostLines);
  history(lines.get(), &event, H_SETUNIQUE, 1);
  if (!file_.empty()) history(lines.get(), &event, H_LOAD, file_.c_str());
  return lines;
}

void LineHistory::add(const std::string& line) {
  HistEvent event;
  history(lines_.get(), &event, H_ENTER, line.c_str());
}

void LineHistory::save(const std::string& line) {
  if (file_.empty()) return;
  const Lines all = load();
  const std::string unfinished = fmt::format("{}.{}", file_.string(), getpid());
  HistEvent event;
  history(all.get(), &event, H_ENTER, line.c_str());
  std::error_code seen_on_saving;
  std::filesystem::create_directories(file_.parent_path(), seen_on_saving);
  if (history(all.get(), &event, H_SAVE, unfinished.c_str()) < 0 || rename(unfinished.c_str(), file_.c_str()) != 0) {
    warn(fmt::format("cannot write {}, so what you type is not kept for later", file_.string()));
    unlink(unfinished.c_str());
    file_.clear();
  }
}

}  // namespace terrace::cli
