#include "tune/table.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/replace_file.h"
#include "format/json.h"

namespace terrace::tune {
namespace {

using nlohmann::json;

constexpr int kTableVersion = 1;

std::map<std::string, std::string> fields_of(const TableKey& key) {
  return {{"chip", key.chip}, {"libraries", key.libraries}, {"build", key.build}, {"policy", key.policy}};
}

}  // namespace

std::filesystem::path table_path(const std::filesystem::path& folder, std::string device) {
  if (device.find(':') == std::string::npos) device += ":0";
  std::ranges::replace(device, ':', '-');
  return folder / fmt::format("tuning-{}.json", device);
}

void write_table(const std::filesystem::path& path, const TableKey& key, const gpu::Tuning& tuning) {
  json table = fields_of(key);
  table["version"] = kTableVersion;
  table["sites"] = json::array();
  for (const auto& [site, way] : tuning.chosen()) {
    table["sites"].push_back({{"kind", site.kind}, {"sizes", site.sizes}, {"way", way}});
  }
  replace_file(path, table.dump(-1, ' ', false, json::error_handler_t::replace) + "\n");
}

gpu::Tuning read_table(const std::filesystem::path& path, const TableKey& key) try {
  const json table = read_json_object(path);
  if (table.at("version") != kTableVersion) fail("{} is from another version of Terrace", path.string());
  for (const auto& [name, value] : fields_of(key)) {
    const std::string stored = table.at(name);
    if (stored != value) fail("{} was measured with the {} '{:.100}', not '{}'", path.string(), name, stored, value);
  }
  gpu::Tuning tuning;
  for (const json& entry : table.at("sites")) tuning.choose({entry.at("kind"), entry.at("sizes")}, entry.at("way"));
  return tuning;
} catch (const json::exception&) {
  fail("{} is damaged", path.string());
}

}  // namespace terrace::tune
