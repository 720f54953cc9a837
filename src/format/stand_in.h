#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace terrace {

/// A temporary folder of files that have the sizes of a model's, and hold zeros but for what is written to them. It
/// lets a model that is not here be opened and planned.
///
/// The files live in this process's memory, where the zeros take no room, and the folder has only links to them. So no
/// other process can take them for the model, even after a crash.
class StandIn {
 public:
  StandIn();
  ~StandIn();
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;

  /// It is alone in its parent, where a search for a draft head also looks.
  std::filesystem::path folder() const { return root_ / "model"; }

  /// `name` may have folders in it. Returns the file's path.
  std::filesystem::path add(const std::string& name, int64_t size);
  void write(const std::string& name, int64_t offset, std::string_view bytes);
  void remove(const std::string& name);

 private:
  std::filesystem::path root_;
  std::map<std::string, int> descriptors_;
};

}  // namespace terrace
