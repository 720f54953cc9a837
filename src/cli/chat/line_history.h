#pragma once

#include <histedit.h>

#include <filesystem>
#include <memory>
#include <string>

namespace terrace::cli {

/// What the user has typed, in this run and earlier ones. The file is libedit's own, and only its owner can read it.
class LineHistory {
 public:
  /// With an empty path nothing is read or saved.
  explicit LineHistory(std::filesystem::path file);

  History* lines() const { return lines_.get(); }

  /// For this run.
  void add(const std::string& line);
  /// For later runs, beside what other runs have saved meanwhile. A failure gives one warning.
  void save(const std::string& line);

 private:
  using Lines = std::unique_ptr<History, void (*)(History*)>;

  Lines load() const;

  std::filesystem::path file_;
  Lines lines_;
};

}  // namespace terrace::cli
