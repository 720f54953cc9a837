#pragma once

#include <random>
#include <string>

namespace terrace {

inline std::string random_text(size_t bytes, unsigned seed = 1) {
  std::minstd_rand random(seed);
  std::string text(bytes, 0);
  for (char& byte : text) byte = static_cast<char>(random() >> 8);
  return text;
}

}  // namespace terrace
