#include <algorithm>
#include <map>
#include <sstream>

#include "gguf_builder.h"

namespace terrace {
namespace {

using enum TensorType;
using testing::ElementsAre;
using Type = GgufMetadata::Type;

void parse(const std::string& file) { parse_gguf(bytes_of(file)); }

TEST(GgufKeys, AnyIntegerTypeServesAnyIntegerKey) {
  const std::string file = GgufBuilder()
                               .key("u8", Type::u8, packed(uint8_t{200}))
                               .key("i8", Type::i8, packed(int8_t{-2}))
                               .key("u16", Type::u16, packed(uint16_t{60'000}))
                               .key("i16", Type::i16, packed(int16_t{-3}))
                               .key("u32", Type::u32, packed(uint32_t{4'000'000'000}))
                               .key("i32", Type::i32, packed(int32_t{-4}))
                               .key("u64", Type::u64, packed((uint64_t{1} << 62) + 1))
                               .key("i64", Type::i64, packed(int64_t{-5}))
                               .header();
  const GgufMetadata keys = parse_gguf(bytes_of(file)).metadata;
  std::vector<int64_t> values;
  for (const std::string_view key : keys.keys()) values.push_back(keys.get<int64_t>(key));
  EXPECT_THAT(values, ElementsAre(200, -2, 60'000, -3, 4'000'000'000, -4, (int64_t{1} << 62) + 1, -5));
  EXPECT_EQ(keys.get<float>("u16"), 60'000);
  EXPECT_THAT(keys.get<std::vector<int>>("i8"), ElementsAre(-2));
  EXPECT_FAILS(keys.get<int>("u32"), "key u32 should hold a signed 32-bit integer, not 4000000000");
  EXPECT_FAILS(keys.get<uint64_t>("i8"), "not -2");
  EXPECT_FAILS(keys.get<bool>("u8"), "true or false");
}

TEST(GgufKeys, ArraysConvertAndOtherMismatchesFail) {
  const std::string file = GgufBuilder()
                               .array("flags", Type::boolean, 3, std::string("\1\0\1", 3))
                               .array("bits", Type::i32, 2, packed(0, 1))
                               .array("words", Type::string, 2, GgufBuilder::string("a\n") + GgufBuilder::string(""))
                               .key("half", Type::f64, packed(0.5))
                               .key("long", Type::string, GgufBuilder::string(std::string(1000, 'a')))
                               .header();
  const GgufMetadata keys = parse_gguf(bytes_of(file)).metadata;
  EXPECT_THAT(keys.get<std::vector<int>>("flags"), ElementsAre(1, 0, 1));
  EXPECT_THAT(keys.get<std::vector<bool>>("bits"), ElementsAre(false, true));
  EXPECT_THAT(keys.get<std::vector<std::string>>("words"), ElementsAre("a\n", ""));
  EXPECT_EQ(keys.find<float>("half"), 0.5F);
  EXPECT_EQ(keys.find<float>("absent"), std::nullopt);
  EXPECT_EQ(keys.describe("words"), R"(["a\x0a", ""])");
  EXPECT_EQ(keys.describe("long"), '"' + std::string(60, 'a') + "...\" (1000 bytes)");
  EXPECT_FAILS(keys.get<int>("half"), "not 0.5");
  EXPECT_FAILS(keys.get<int>("bits"), "not an array");
  EXPECT_FAILS(keys.get<std::string>("half"), "should hold a string");
  EXPECT_FAILS(keys.get<int>("absent"), "no key absent");
}

TEST(GgufHeader, NamesEachFault) {
  constexpr uint64_t kHuge = uint64_t{1} << 60;
  const auto one_key = [](Type type, const std::string& value) { return GgufBuilder().key("k", type, value); };
  const auto alignment = [](int bytes) { return GgufBuilder().key("general.alignment", Type::i32, packed(bytes)); };
  EXPECT_FAILS(parse("<!doctype html>"), "not a GGUF file");
  EXPECT_FAILS(parse("GGUF" + packed(1)), "version 1");
  EXPECT_FAILS(parse("GGUF" + packed(0x03000000)), "big-endian");
  EXPECT_FAILS(parse("GGUF" + packed(3, kHuge, uint64_t{0})), "tensors, and the limit");
  EXPECT_FAILS(parse("GGUF" + packed(3, uint64_t{0}, kHuge)), "keys, and the limit");
  EXPECT_FAILS(parse("GGUF" + packed(3, uint64_t{0}, uint64_t{1}, kHuge)), "bytes in a name");
  EXPECT_FAILS(parse(one_key(Type::string, packed(UINT64_MAX)).header()), "truncated or corrupt");
  EXPECT_FAILS(parse(one_key(Type::array, packed(Type::u64, kHuge)).header()), "elements in an array");
  EXPECT_FAILS(parse(one_key(Type::array, packed(Type::array, uint64_t{0})).header()), "array of arrays");
  EXPECT_FAILS(parse(one_key(Type{13}, "").header()), "unknown value type 13");
  EXPECT_FAILS(parse(one_key(Type::u8, "a").key("k", Type::u8, "b").header()), "key k appears twice");
  for (const int bytes : {0, -32, 24}) EXPECT_FAILS(parse(alignment(bytes).header()), "not a power of two");
}

TEST(GgufTensors, NamesEachFault) {
  const auto one = [](const std::vector<int64_t>& shape, TensorType type, int64_t offset = 0) {
    return GgufBuilder().tensor("w", shape, type, offset).with_data(64);
  };
  EXPECT_FAILS(parse(one({32}, TensorType{39})), "tensor w has the unsupported type MXFP4");
  EXPECT_FAILS(parse(one({32}, TensorType{140})), "unknown type id 140, perhaps from a fork");
  EXPECT_FAILS(parse(one({160, 8}, Q4_K)), "rows of 160 values, and Q4_K needs a multiple of 256");
  EXPECT_FAILS(parse(one({1, 1, 1, 1, 1}, F32)), "5 axes");
  EXPECT_FAILS(parse(one({-1}, F32)), "impossibly large");
  EXPECT_FAILS(parse(one({int64_t{1} << 32, int64_t{1} << 32}, F32)), "impossibly large");
  EXPECT_FAILS(parse(one({0, int64_t{1} << 40, int64_t{1} << 40}, F32)), "impossibly large");
  EXPECT_FAILS(parse(one({8}, F32, -32)), "offset");
  EXPECT_FAILS(parse(one({8}, F32, 32)), "at offset 32 and not 0");
  EXPECT_FAILS(parse(one({17}, F32)), "truncated");
}

TEST(GgufTensors, MustFillTheRoomThatTheyWereGiven) {
  const auto pair = [](int64_t gap) { return GgufBuilder().tensor("b", {8}, F32, gap).tensor("a", {512}, Q2_0, 0); };
  EXPECT_EQ(parse_gguf(bytes_of(pair(160).with_data(192))).tensors[1].bytes.size(), 144);
  for (const int gap : {128, 144, 192})
    EXPECT_FAILS(parse(pair(gap).with_data(256)), "a should take 144 bytes as Q2_0");

  const GgufBuilder alone = GgufBuilder().tensor("a", {512}, Q2_0, 0);
  for (const int size : {144, 160}) EXPECT_NO_THROW(parse(alone.with_data(size)));
  EXPECT_FAILS(parse(alone.with_data(192)), "a should take 144 bytes as Q2_0");
}

TEST(GgufTensors, EveryTruncationFails) {
  const std::string file = GgufBuilder()
                               .array("words", Type::string, 1, GgufBuilder::string("word"))
                               .tensor("a", {32}, Q8_0, 0)
                               .tensor("b", {2, 2}, F16, 64)
                               .with_data(72);
  EXPECT_NO_THROW(parse(file));
  for (size_t size = 0; size < file.size(); ++size) EXPECT_FAILS(parse(file.substr(0, size)), "truncated") << size;
}

class GgufSplit : public ScratchTest {
 protected:
  GgufSplit() {
    // The first shard stops short of its own data start.
    write(name(1), GgufBuilder().split(0, 3, 2).key("depth", Type::u8, "\7").header());
    write_shard(2, GgufBuilder().split(1, 3, 2), "a");
    write_shard(3, GgufBuilder().split(2, 3, 2), "b");
  }

  static std::string name(int number) { return fmt::format("m-{:05}-of-00003.gguf", number); }

  void write_shard(int number, GgufBuilder keys, const std::string& tensor) {
    write(name(number), keys.tensor(tensor, {1, 2}, F32, 0).with_data("row0row" + tensor));
  }

  Gguf open(int number = 1) const { return Gguf(folder_ / name(number)); }
};

TEST_F(GgufSplit, OpensFromAnyShard) {
  for (int number = 1; number <= 3; ++number) {
    const Gguf model = open(number);
    EXPECT_EQ(model.metadata().get<int>("depth"), 7);
    EXPECT_EQ(text_of(model.tensors().at("a").bytes), "row0rowa");
    std::array<std::byte, 4> row{};
    const Tensor& b = model.tensors().at("b");
    b.file->read(b.offset + b.row_bytes(), row);
    EXPECT_EQ(text_of(row), "rowb");
    EXPECT_FAILS(model.tensors().at("c"), "no tensor c");
  }
}

TEST_F(GgufSplit, NamesEachFault) {
  write_shard(3, GgufBuilder().split(2, 3, 2), "a");
  EXPECT_FAILS(open(), "tensor a appears twice");
  write_shard(3, GgufBuilder().split(1, 3, 2), "b");
  EXPECT_FAILS(open(), name(3) + " is really shard 2 of 3");
  write_shard(3, GgufBuilder().split(2, 3, 5), "b");
  EXPECT_FAILS(open(), "hold 2 tensors and should hold 5");
  write(name(3), "GGUF");
  EXPECT_FAILS(open(), name(3) + ": truncated");
  std::filesystem::rename(folder_ / name(2), folder_ / "renamed.gguf");
  EXPECT_FAILS(open(), "shard 2 of 3 is missing");
  EXPECT_FAILS(Gguf{folder_ / "renamed.gguf"}, "must end in -00002-of-00003.gguf");
}

TEST_F(GgufSplit, AMergedFileStandsAlone) {
  write_shard(1, GgufBuilder().split(0, 0, 1), "c");
  EXPECT_EQ(open().tensors().size(), 1);
}

using GgufLarge = ScratchTest;

TEST_F(GgufLarge, ReadsTheLastRowOfTheNgramTable) {
  constexpr int64_t kRows = 320'001'536;
  const auto path = write("table.gguf", GgufBuilder().tensor("table", {160, kRows}, IQ4_NL, 0).with_data(0));
  std::filesystem::resize_file(path, std::filesystem::file_size(path) + (kRows - 1) * 90);
  std::ofstream(path, std::ios::app) << std::string(90, 'z');
  std::array<std::byte, 90> row{};
  const Gguf model(path);
  const Tensor& table = model.tensors().at("table");
  table.file->read(table.offset + (kRows - 1) * table.row_bytes(), row);
  EXPECT_EQ(text_of(row), std::string(90, 'z'));
}

struct ListedTensor {
  std::string name, shape, type;
  int64_t bytes = 0, shard = 0, offset = 0;
};

/// A header for the tensors of one published shard, padded so that they lie where they do in the real file.
std::string header_for(const std::vector<ListedTensor>& tensors) {
  const int64_t data_start = std::ranges::min(tensors, {}, &ListedTensor::offset).offset;
  GgufBuilder builder;
  for (const ListedTensor& listed : tensors) {
    std::vector<int64_t> shape;
    std::istringstream axes(listed.shape);
    for (int64_t axis = 0; axes >> axis; axes.ignore()) shape.push_back(axis);
    builder.tensor(listed.name, shape, std::ranges::find(kTensorTypes, listed.type, &TypeInfo::name)->type,
                   listed.offset - data_start);
  }
  const auto padded = [=](size_t bytes) {
    return GgufBuilder(builder).key("padding", Type::string, GgufBuilder::string(std::string(bytes, ' '))).header();
  };
  return padded(data_start - padded(0).size());
}

TEST_F(GgufLarge, AcceptsTheLayoutsOfThePublishedFiles) {
  const char* data = std::getenv("TERRACE_PUBLISHED_DATA");
  if (data == nullptr) GTEST_SKIP() << "TERRACE_PUBLISHED_DATA is not set";
  for (const std::string model : {"ISTA-IQ3_S", "ISTA-Coder-IQ1_M", "unsloth-MTP-shared-Q4_K_M",
                                  "unsloth-UD-IQ4_XS-rev38bb39e", "unsloth-UD-Q4_K_XL-rev38bb39e"}) {
    std::ifstream table(fmt::format("{}/tensors/{}.tsv", data, model));
    table.ignore(1000, '\n');
    std::map<int64_t, std::vector<ListedTensor>> shards;
    for (ListedTensor row; table >> row.name >> row.shape >> row.type >> row.bytes >> row.shard >> row.offset;) {
      shards[row.shard].push_back(row);
    }
    ASSERT_FALSE(shards.empty()) << model;
    for (const auto& [number, tensors] : shards) {
      const ListedTensor last = std::ranges::max(tensors, {}, &ListedTensor::offset);
      const auto path = write("shard.gguf", header_for(tensors));
      std::filesystem::resize_file(path, last.offset + last.bytes);
      const Gguf shard(path);
      for (const ListedTensor& listed : tensors) {
        const Tensor& tensor = shard.tensors().at(listed.name);
        ASSERT_EQ(std::pair(tensor.offset, std::ssize(tensor.bytes)), std::pair(listed.offset, listed.bytes));
      }
    }
  }
}

}  // namespace
}  // namespace terrace
