#include "cli/progress.h"

#include <fmt/format.h>

namespace terrace::cli {

ProgressBar::ProgressBar(std::string label) : label_(std::move(label)) {
  if (!is_terminal(stderr)) return;
  thread_ = std::thread([this, ended = ended_.get_future()] {
    StatusLine status;
    while (ended.wait_for(std::chrono::milliseconds(250)) == std::future_status::timeout) draw(status);
  });
}

ProgressBar::~ProgressBar() {
  ended_.set_value();
  if (thread_.joinable()) thread_.join();
}

void ProgressBar::set(double share) {
  if (share <= share_) return;
  share_ = share;
  expected_seconds_ = running_.seconds() / share;
}

void ProgressBar::draw(StatusLine& status) const {
  const double seconds = running_.seconds(), left = expected_seconds_ - seconds;
  status.show_bar(fmt::format("{}: {}{}", label_, format_duration(seconds),
                              left >= 1 ? fmt::format(", about {} left", format_duration(left)) : ""),
                  share_);
}

}  // namespace terrace::cli
