#pragma once

#include <atomic>
#include <future>
#include <string>
#include <thread>

#include "cli/terminal.h"

namespace terrace::cli {

/// A bar for work that blocks its thread, drawn by another. Work that ends within a moment shows none.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void set(double share);

 private:
  void draw(StatusLine& status) const;

  std::string label_;
  Stopwatch running_;
  std::atomic<double> share_ = 0, expected_seconds_ = 0;
  std::promise<void> ended_;
  std::thread thread_;
};

}  // namespace terrace::cli
