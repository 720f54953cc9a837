#include "format/vector_text.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <random>

namespace terrace {
namespace {

TEST(VectorText, ReadsBackToTheSameBytes) {
  std::mt19937 random(1);
  std::vector<float> values{0.0F, -0.0F, -std::numeric_limits<float>::denorm_min(),
                            std::numeric_limits<float>::lowest()};
  for (const float power : {1.0F, 1e-1F, 1e-2F, 1e-3F, 1e-4F, 1e-5F}) {
    values.insert(values.end(), {std::nextafter(power, 0.0F), -power, std::nextafter(power, 2.0F)});
  }
  while (values.size() < 50000) {
    values.push_back(
        std::ldexp(std::uniform_real_distribution<float>(-1, 1)(random), -static_cast<int>(random() % 20)));
  }
  std::string text;
  append_json_array(text, values);
  char* next = text.data();
  for (const float value : values) {
    ASSERT_EQ(*next, next == text.data() ? '[' : ',');
    const auto read = static_cast<float>(std::strtod(next + 1, &next));
    ASSERT_EQ(std::bit_cast<uint32_t>(read), std::bit_cast<uint32_t>(value)) << value;
  }
  EXPECT_STREQ(next, "]");
}

TEST(VectorText, AppendsBothForms) {
  std::string text = "x";
  append_json_array(text, std::array{-0.03125F, 1.0F});
  append_base64(text, std::array{1.0F});
  EXPECT_EQ(text, "x[-0.0312500000,1]AACAPw==");
}

}  // namespace
}  // namespace terrace
