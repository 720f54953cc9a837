#include "server/catalogue.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <nlohmann/json.hpp>

#include "server/api_error.h"

namespace terrace::server {
namespace {

[[noreturn]] void refuse_model(const std::string& message) { throw ApiError(404, message, "model", "model_not_found"); }

}  // namespace

Catalogue::Catalogue(std::vector<Entry> entries) : entries_(std::move(entries)), created_(std::time(nullptr)) {}

size_t Catalogue::choose(model::Purpose purpose, const Field& model) const {
  const auto first = std::ranges::find(entries_, purpose, &Entry::purpose);
  if (first == entries_.end()) {
    refuse_model(fmt::format("this server has no model for {0}; start it with {1}", name_of(purpose),
                             purpose == model::Purpose::chat ? "-m" : fmt::format("--{}-model", name_of(purpose))));
  }
  const Entry* namesake = nullptr;
  for (const Entry& entry : entries_) {
    if (model != entry.name) continue;
    if (entry.purpose == purpose) return &entry - entries_.data();
    namesake = &entry;
  }
  if (namesake != nullptr) {
    model.refuse(fmt::format("is {}, which is for {}; {} is for {}", namesake->name, name_of(namesake->purpose),
                             first->name, name_of(purpose)));
  }
  // Chat clients often cannot change the names that they send. Vectors of the wrong model would spoil an index.
  if (purpose != model::Purpose::chat && entries_.size() > 1 && !model.empty()) {
    refuse_model(fmt::format("there is no model '{:.100}'; this server has {}", model.string(), names()));
  }
  return first - entries_.begin();
}

std::string Catalogue::names() const {
  std::string text;
  for (const Entry& entry : entries_) {
    if (!text.empty()) text += &entry == &entries_.back() ? " and " : ", ";
    text += entry.name;
  }
  return text;
}

std::string Catalogue::list() const {
  Json data = Json::array();
  for (const Entry& entry : entries_) data.push_back(to_json(entry));
  return to_text({{"object", "list"},
                  {"data", std::move(data)},
                  {"has_more", false},
                  {"first_id", entries_.front().name},
                  {"last_id", entries_.back().name}});
}

std::string Catalogue::describe(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  if (found != entries_.end()) return to_text(to_json(*found));
  refuse_model(fmt::format("the {} {}", entries_.size() == 1 ? "only model is" : "models are", names()));
}

Json Catalogue::to_json(const Entry& entry) const {
  const std::time_t created = created_;
  std::tm time{};
  std::array<char, 32> date{};
  std::strftime(date.data(), date.size(), "%FT%TZ", gmtime_r(&created, &time));
  return {{"id", entry.name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "terrace"},
          {"max_model_len", entry.context},
          {"purpose", name_of(entry.purpose)},
          {"type", "model"},
          {"display_name", entry.name},
          {"created_at", date.data()},
          {"lifecycle", "active"},
          {"max_input_tokens", entry.context}};
}

}  // namespace terrace::server
