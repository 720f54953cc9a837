#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

namespace terrace::gpu {

/// A launch that can be made in several ways, which must differ in speed alone. Way 0 is the default rule.
struct Site {
  using Sizes = std::array<int64_t, 6>;

  std::string kind;
  Sizes sizes = {};  ///< all that the best way depends on; what follows a prompt's length is rounded to a power of two

  auto operator<=>(const Site&) const = default;
};

/// The ways that a device's launches take. Only the thread that uses the device may use it.
class Tuning {
 public:
  /// The one to take of `ways`. A choice past them counts as 0.
  int way(const Site& site, int ways);

  void choose(const Site& site, int way);
  /// Takes the place of the default rule, at every site of this kind that has no way of its own.
  void choose_everywhere(const std::string& kind, int way);
  /// Without the sites that keep the default rule.
  const std::map<Site, int>& chosen() const { return chosen_; }

  /// The sites since the last call, each with its number of ways.
  std::map<Site, int> take_met();

  /// Changes when launches that were recorded must be made anew.
  int64_t revision() const { return revision_; }

 private:
  std::map<Site, int> chosen_, met_;
  std::map<std::string, int> everywhere_;
  int64_t revision_ = 0;
};

}  // namespace terrace::gpu
