#include "format/hub/listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <span>

#include "base/ascii.h"
#include "base/error.h"
#include "format/safetensors.h"
#include "format/shard_name.h"

namespace terrace::hub {
namespace {

constexpr std::string_view kDefaultQuant = "Q4_K_M";
constexpr const char* kSmallFiles[] = {"config.json",           "generation_config.json",  "tokenizer.json",
                                       "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
                                       "1_Pooling/config.json"};
constexpr size_t kNone = std::string::npos;

bool is_name_part(std::string_view part) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !part.empty() && part.size() <= 96 && std::ranges::all_of(part, allowed) && part.front() != '.' &&
         part.find("--") == kNone;
}

/// A GGUF model: one file, or a set of shards.
struct Candidate {
  std::string path;  ///< of its first shard
  std::string stem;  ///< that path without its shard number and extension

  /// Vision towers, draft heads and importance matrices are published beside the models, under like names.
  bool is_accessory() const {
    const std::string lower = '/' + lower_case(stem);
    return lower.ends_with(".imatrix") ||
           std::ranges::any_of(kAccessoryMarks, [&](std::string_view mark) { return lower.find(mark) != kNone; });
  }

  /// Whether `quant` is a whole word of the path, so that F16 does not find BF16, nor Q4_K find Q4_K_M.
  bool mentions(std::string_view quant) const {
    const std::string text = '/' + lower_case(stem) + '/', word = lower_case(quant);
    for (size_t at = text.find(word, 1); at != kNone; at = text.find(word, at + 1)) {
      if (std::string_view("/-._").find(text[at - 1]) != kNone &&
          std::string_view("/-.").find(text[at + word.size()]) != kNone) {
        return true;
      }
    }
    return false;
  }

  static constexpr std::string_view kAccessoryMarks[] = {"mmproj", "/mtp-", "/mtp/", "/imatrix"};
};

std::vector<Candidate> gguf_candidates(const Listing& listing) {
  constexpr std::string_view kExtension = ".gguf";
  std::vector<Candidate> candidates;
  for (const auto& [path, file] : listing.files) {
    if (const std::optional<ShardName> shard = ShardName::parse(path)) {
      if (shard->number == 1) candidates.push_back({path, shard->stem});
    } else if (path.ends_with(kExtension)) {
      candidates.push_back({path, path.substr(0, path.size() - kExtension.size())});
    }
  }
  return candidates;
}

std::string list_choices(std::span<const Candidate> candidates) {
  constexpr size_t kShown = 40;
  std::vector<std::string> names;
  for (const Candidate& candidate : candidates.first(std::min(candidates.size(), kShown))) {
    names.push_back(std::filesystem::path(candidate.stem).filename());
  }
  return fmt::format("{}{}", fmt::join(names, ", "), candidates.size() > kShown ? ", ..." : "");
}

std::string choose_gguf(const ModelName& name, const Listing& listing) {
  std::vector<Candidate> models = gguf_candidates(listing);
  if (const auto named = std::ranges::find(models, name.quant, &Candidate::path); named != models.end()) {
    return named->path;
  }
  std::erase_if(models, [](const Candidate& model) { return model.is_accessory(); });
  if (models.empty()) fail("{} has no GGUF model{}", name.id(), name.quant.empty() ? " and no safetensors model" : "");
  if (name.quant.empty() && models.size() == 1) return models.front().path;

  const std::string quant(name.quant.empty() ? kDefaultQuant : name.quant);
  std::vector<Candidate> matches = models;
  std::erase_if(matches, [&](const Candidate& model) { return !model.mentions(quant); });
  if (matches.empty()) {
    fail("{} has no {} model; give hf:{}:QUANT for one of {}", name.id(), quant, name.id(), list_choices(models));
  }
  // Unsloth's UD-Q4_K_M is another model than the Q4_K_M beside it.
  const auto is_variant = [&](const Candidate& model) { return model.mentions("UD-" + quant); };
  if (!std::ranges::all_of(matches, is_variant)) std::erase_if(matches, is_variant);
  if (matches.size() > 1) {
    fail("{} has {} models that match {}; give hf:{}:FILE, such as {} or {}", name.id(), matches.size(), quant,
         name.id(), matches[0].path, matches[1].path);
  }
  return matches.front().path;
}

}  // namespace

ModelName ModelName::parse(std::string_view text) {
  ModelName name;
  const size_t slash = text.find('/');
  const size_t colon = text.find(':', slash);
  if (text.starts_with("hf:") && slash != kNone) {
    name.owner = text.substr(3, slash - 3);
    name.repository = text.substr(0, colon).substr(slash + 1);
    if (colon != kNone) name.quant = text.substr(colon + 1);
  }
  if (!is_name_part(name.owner) || !is_name_part(name.repository) || text.ends_with(':')) {
    fail("{} is not of the form hf:OWNER/REPO or hf:OWNER/REPO:QUANT", text);
  }
  return name;
}

void Listing::add(const std::string& path, RepoFile file) {
  const std::string framed = '/' + path + '/';
  for (const std::string_view step : {"//", "/./", "/../"}) {
    if (framed.find(step) != kNone) return;
  }
  if (std::ranges::any_of(path, [](unsigned char c) { return c < ' ' || c == 0x7f; })) return;
  files[path] = std::move(file);
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == kNone;
}

Choice choose_files(const ModelName& name, const Listing& listing,
                    const std::function<std::string(const std::string& path)>& read) {
  const std::string weights(listing.files.contains(std::string(kSafetensorsFile)) ? kSafetensorsFile
                                                                                  : kSafetensorsIndex);
  Choice choice;
  choice.is_gguf = !name.quant.empty() || !listing.files.contains("config.json") || !listing.files.contains(weights);
  if (choice.is_gguf) {
    choice.paths.push_back(choose_gguf(name, listing));
    if (const std::optional<ShardName> first = ShardName::parse(choice.paths.front())) {
      for (int number = 2; number <= first->count; ++number) choice.paths.push_back(first->sibling(number));
    }
  } else {
    for (const char* path : kSmallFiles) {
      if (listing.files.contains(path)) choice.paths.emplace_back(path);
    }
    choice.paths.push_back(weights);
    if (weights == kSafetensorsIndex) {
      std::ranges::copy(parse_shard_names(read(weights), name.id() + '/' + weights), std::back_inserter(choice.paths));
    }
  }
  for (const std::string& path : choice.paths) {
    if (!listing.files.contains(path)) fail("{} lacks the shard {}", name.id(), path);
  }
  return choice;
}

std::optional<std::string> smallest_draft_head(const Listing& listing) {
  std::optional<std::string> smallest;
  for (const auto& [path, file] : listing.files) {
    const std::string name = std::filesystem::path(path).filename();
    if (!name.starts_with("mtp-") || !name.ends_with(".gguf") || ShardName::parse(name)) continue;
    if (!smallest || file.size < listing.files.at(*smallest).size) smallest = path;
  }
  return smallest;
}

}  // namespace terrace::hub
