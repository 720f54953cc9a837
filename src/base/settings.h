#pragma once

// Reading a policy, which is `key=value,…`.

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace terrace {

struct Setting {
  std::string_view key, value;

  /// What the value stands for. Any other is an error.
  template <class Value>
  Value among(std::initializer_list<std::pair<std::string_view, Value>> choices) const {
    std::string names;
    for (const auto& choice : choices) {
      if (choice.first == value) return choice.second;
      names.append(names.empty() ? "" : &choice + 1 == choices.end() ? " or " : ", ").append(choice.first);
    }
    fail("the policy key '{}' takes {}, not '{}'", key, names, value);
  }

  bool is_on() const { return among<bool>({{"on", true}, {"off", false}}); }
};

/// Removes and returns what comes before the first `separator`, which goes too.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

inline std::vector<Setting> settings_in(std::string_view text) {
  std::vector<Setting> settings;
  while (!text.empty()) {
    std::string_view entry = take_until(text, ',');
    const std::string_view key = take_until(entry, '=');
    settings.push_back({key, entry});
  }
  return settings;
}

}  // namespace terrace
