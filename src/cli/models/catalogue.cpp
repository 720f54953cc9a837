#include "cli/models/catalogue.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/models/fit.h"
#include "cli/models/published.h"
#include "cli/terminal.h"
#include "engine/survey.h"
#include "format/hub.h"

namespace terrace::cli {
namespace {

namespace fs = std::filesystem;

struct Offer {
  const PublishedModel& model;
  int64_t disk_bytes;  ///< with any draft head
  bool is_downloaded, has_room;
  Fit fit;

  bool suits() const { return fit.is_good() && has_room; }
};

struct Catalogue {
  fs::path folder;
  int64_t free_disk_bytes = 0, free_vram_bytes = 0, free_ram_bytes = 0;
  std::vector<Offer> offers = {};

  const Offer* suggestion() const {
    const auto first = std::ranges::find_if(offers, &Offer::suits);
    return first == offers.end() ? nullptr : &*first;
  }
};

/// The folder need not exist yet.
int64_t free_disk_bytes(const fs::path& folder) {
  fs::path nearest = fs::absolute(folder);
  while (!fs::exists(nearest)) nearest = nearest.parent_path();
  return static_cast<int64_t>(fs::space(nearest).available);
}

void note_memory(Catalogue& catalogue, const PlanInputs& inputs) {
  int64_t vram = 0;
  for (const Card& card : inputs.machine.cards) vram += usable_bytes(card);
  // `auto` may give a larger model more cards.
  catalogue.free_vram_bytes = std::max(catalogue.free_vram_bytes, std::min(vram, inputs.budgets.vram.value_or(vram)));
  catalogue.free_ram_bytes = std::min(inputs.machine.ram_bytes, inputs.budgets.ram.value_or(INT64_MAX));
}

Catalogue make_catalogue(const EngineOptions& options) {
  const HubOptions hub = HubOptions::from_environment();
  if (hub.cache.empty()) fail("there is no folder for downloads: set HF_HOME");
  Catalogue catalogue{hub.cache, free_disk_bytes(hub.cache)};
  const model::DraftHeadChoice drafts = draft_head_of(options);
  for (const PublishedModel& model : published_models()) {
    StandIn stand_in;
    int64_t bytes = model.bytes;
    if (const std::optional<PublishedHead> head = published_head(model.sketch.dimensions.architecture);
        head && drafts.where == model::DraftHeadChoice::Where::search) {
      add_sketch(stand_in, "mtp-head.gguf", head->sketch);
      bytes += head->bytes;
    }
    const model::Checkpoint checkpoint(add_sketch(stand_in, "model.gguf", model.sketch), drafts);
    const PlanInputs inputs = survey(checkpoint, options).inputs;
    note_memory(catalogue, inputs);
    const bool is_downloaded = HubModel::is_cached(model.hub_name, hub);
    catalogue.offers.push_back(
        {model, bytes, is_downloaded, is_downloaded || bytes <= catalogue.free_disk_bytes, fit_of(inputs)});
  }
  return catalogue;
}

std::string gibibytes(int64_t bytes) { return fmt::format("{:.1f}", static_cast<double>(bytes) / (1 << 30)); }

void print_offers(const Catalogue& catalogue) {
  const bool has_gpu = catalogue.free_vram_bytes > 0;
  const auto print_offer_row = [&](std::string_view name, std::string_view disk, std::string_view vram,
                                   std::string_view ram, std::string_view remark) {
    print(fmt::format("{:22}{:>7}{:>{}}{:>7}{}{}\n", name, disk, has_gpu ? vram : "", has_gpu ? 7 : 0, ram,
                      remark.empty() ? "" : "  ", remark));
  };
  print_offer_row("Model (sizes in GiB)", "Disk", "GPU", "RAM", "On this machine");
  for (const Offer& offer : catalogue.offers) {
    const char* state = offer.is_downloaded ? "; downloaded" : offer.has_room ? "" : "; no room on disk";
    print_offer_row(offer.model.name, gibibytes(offer.disk_bytes), gibibytes(offer.fit.vram_bytes),
                    gibibytes(offer.fit.ram_bytes), std::string(words_for(offer.fit.verdict).remark) + state);
  }
  print("\n");
  print_offer_row("Free here", gibibytes(catalogue.free_disk_bytes), gibibytes(catalogue.free_vram_bytes),
                  gibibytes(catalogue.free_ram_bytes), has_gpu ? "" : "no GPU is used");
  print(fmt::format("\nDownloads go to {}; HF_HOME moves them.\n", harmless_line(catalogue.folder.string())));
  if (const Offer* best = catalogue.suggestion()) {
    print(fmt::format(
        "This is the largest that fits, and smaller ones are faster:\n  terrace pull {0}\n  terrace chat -m {0}\n",
        best->model.name));
  }
}

void print_offers_as_json(const Catalogue& catalogue) {
  using Json = nlohmann::ordered_json;
  Json models = Json::array();
  for (const Offer& offer : catalogue.offers) {
    models.push_back({{"name", offer.model.name},
                      {"source", offer.model.hub_name},
                      {"disk_bytes", offer.disk_bytes},
                      {"vram_bytes", offer.fit.vram_bytes},
                      {"ram_bytes", offer.fit.ram_bytes},
                      {"context", offer.fit.context},
                      {"fit", words_for(offer.fit.verdict).key},
                      {"has_room", offer.has_room},
                      {"downloaded", offer.is_downloaded}});
  }
  const Offer* best = catalogue.suggestion();
  const Json all{{"folder", catalogue.folder.string()},
                 {"free_disk_bytes", catalogue.free_disk_bytes},
                 {"free_vram_bytes", catalogue.free_vram_bytes},
                 {"free_ram_bytes", catalogue.free_ram_bytes},
                 {"suggestion", best != nullptr ? Json(best->model.name) : Json()},
                 {"models", models}};
  print(all.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace

void print_catalogue(const EngineOptions& options, bool as_json) {
  const Catalogue catalogue = make_catalogue(options);
  as_json ? print_offers_as_json(catalogue) : print_offers(catalogue);
}

}  // namespace terrace::cli
