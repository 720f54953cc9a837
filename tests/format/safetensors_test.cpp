#include "format/safetensors.h"

#include <nlohmann/json.hpp>

#include "format/json.h"
#include "scratch.h"

namespace terrace {
namespace {

using testing::ElementsAre;

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape, std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape, offsets);
}

std::string file_of(const std::string& entries, const std::string& data = "abcd") {
  return packed(uint64_t{entries.size() + 2}) + '{' + entries + '}' + data;
}

void parse_header(const std::string& file) { parse_safetensors(bytes_of(file)); }

TEST(SafetensorsHeader, NamesEachFault) {
  const auto one = [](const char* dtype, const char* shape, const char* offsets) {
    return file_of(entry("w", dtype, shape, offsets));
  };
  EXPECT_FAILS(parse_header("version https://git-lfs.github.com/spec/v1"), "not a safetensors file");
  EXPECT_FAILS(parse_header(packed(uint64_t{2}) + "[]"), "should hold a JSON object");
  EXPECT_FAILS(parse_header(file_of("\"w\"")), "not valid JSON");
  EXPECT_FAILS(parse_header(file_of("\"w\":1e999")), "too large");
  EXPECT_FAILS(parse_header(file_of("\"w\":" + std::string(1000, '['))), "nested more than 128 deep");
  EXPECT_FAILS(parse_header(file_of("\"w\":3")), "no valid dtype");
  EXPECT_FAILS(parse_header(one("F8_E4M3", "4", "0,4")), "tensor w has the unsupported type F8_E4M3");
  for (const char* shape : {"-1", "1.0", "\"1\"", "9223372036854775808", "1,1,1,1,1,1,1,1,1"}) {
    EXPECT_FAILS(parse_header(one("F32", shape, "0,4")), "no valid shape");
  }
  for (const char* offsets : {"", "4", "4,0", "0,4,4", "-4,0"}) {
    EXPECT_FAILS(parse_header(one("F32", "1", offsets)), "no valid data_offsets");
  }
  EXPECT_FAILS(parse_header(one("F32", "4294967296,4294967296", "0,4")), "impossibly large");
  EXPECT_FAILS(parse_header(one("F16", "1", "0,4")), "should take 2 bytes but has 4");
  EXPECT_FAILS(parse_header(one("F16", "1", "0,2")), "need 2 bytes, and it has 4");
  EXPECT_FAILS(parse_header(file_of(entry("a", "F32", "1", "0,4") + ',' + entry("b", "F16", "1", "2,4"))),
               "b is at offset 2");
  EXPECT_FAILS(parse_header(file_of(entry("a", "F16", "1", "0,2") + ',' + entry("a", "F16", "1", "2,4"))),
               "a is at offset 2");
}

TEST(SafetensorsHeader, EveryTruncationFails) {
  const std::string file = file_of(entry("w", "F32", "", "0,4"));
  EXPECT_NO_THROW(parse_header(file));
  for (size_t size = 0; size < file.size(); ++size)
    EXPECT_FAILS(parse_header(file.substr(0, size)), "truncated") << size;
}

TEST(SafetensorsHeader, IntegersKeepTheirSignAndEveryBit) {
  const auto values = [](const char* dtype, const char* shape, const std::string& data) {
    const std::string file = file_of(entry("n", dtype, shape, "0,8"), data);
    return parse_safetensors(bytes_of(file)).integer_buffers.at(0).values();
  };
  EXPECT_THAT(values("I64", "1", packed(INT64_MAX)), ElementsAre(INT64_MAX));
  EXPECT_THAT(values("I32", "2", packed(-1, 2)), ElementsAre(-1, 2));
  EXPECT_THAT(values("U32", "2", packed(-1, 2)), ElementsAre(UINT32_MAX, 2));
  EXPECT_FAILS(values("U64", "1", packed(UINT64_MAX)), "2^63 or more");
}

using SafetensorsFolder = ScratchTest;

TEST_F(SafetensorsFolder, JoinsTheShardsOfItsIndex) {
  write("one", file_of(entry("a", "BF16", "2,1", "0,4")));
  write("two", file_of(entry("n", "I32", "1", "0,4"), packed(7)));
  write("model.safetensors.index.json", "\xef\xbb\xbf{\"weight_map\":\r\n{\"a\": \"one\", \"n\": \"two\"}}\r\n\r\n");
  const Safetensors model(folder_);
  const Tensor& tensor = model.tensors().at("a");
  std::array<std::byte, 2> row{};
  tensor.file->read(tensor.offset + tensor.row_bytes(), row);
  EXPECT_EQ(tensor.type, TensorType::BF16);
  EXPECT_THAT(tensor.shape, ElementsAre(1, 2));
  EXPECT_EQ(text_of(row), "cd");
  EXPECT_THAT(model.find_integers("n")->values(), ElementsAre(7));
  EXPECT_EQ(model.find_integers("a"), nullptr);
}

TEST_F(SafetensorsFolder, NamesEachFault) {
  const auto open = [&](const std::string& weight_map) {
    write("model.safetensors.index.json", "{\"weight_map\": " + weight_map + '}');
    return Safetensors(folder_);
  };
  EXPECT_FAILS(Safetensors{folder_}, "has neither model.safetensors");
  write("one", file_of(entry("a", "F32", "1", "0,4")));
  write("two", file_of(entry("a", "F32", "1", "0,4")));
  EXPECT_FAILS(open("[]"), "has no weight_map");
  EXPECT_FAILS(open(R"({"a": "one", "b": "three"})"), "a shard is missing");
  EXPECT_FAILS(open(R"({"a": "one", "b": "two"})"), "two: tensor a appears twice");
  for (const std::string file : {"\"../one\"", "\"/one\"", "1"})
    EXPECT_FAILS(open("{\"a\":" + file + '}'), "same folder");
}

TEST(Json, BracketsInStringsAreNotNesting) {
  const std::string brackets(1000, '[');
  EXPECT_EQ(parse_json("\"\\\"" + brackets + '"', "text").get<std::string>(), '"' + brackets);
  EXPECT_FAILS(parse_json("[\"\\\\\"," + brackets, "text"), "text is nested");
}

}  // namespace
}  // namespace terrace
