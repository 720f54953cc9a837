#include "cli/models/files.h"

#include <deque>
#include <utility>

#include "base/error.h"
#include "cli/models/published.h"
#include "cli/terminal.h"
#include "engine/survey.h"

namespace terrace::cli {

namespace fs = std::filesystem;

/// Shows a download: a bar on a terminal, and a line now and then in a log.
class ModelFiles::Meter {
 public:
  explicit Meter(fs::path folder) : folder_(std::move(folder)) {}

  void show(const DownloadProgress& now) {
    using enum DownloadProgress::Stage;
    const std::string file = fs::path(now.file).filename();
    if (now.stage == header) return status_.show("Reading the header of " + file);
    if (!std::exchange(has_begun_, true)) {
      clear();
      print_aside(fmt::format("Downloading {} to {}\nIf it is stopped, the same command goes on from there.\n",
                              format_bytes(now.all_total), harmless_line(folder_.string())));
    }
    if (now.stage == checking) return status_.show_bar("checking what came before", now.all_done, now.all_total);
    if (now.done == now.total) {
      clear();
      return print_aside(fmt::format("Downloaded {} ({})\n", harmless_line(now.file), format_bytes(now.total)));
    }
    std::string text = fmt::format("{} of {}", format_bytes(now.all_done), format_bytes(now.all_total));
    if (const double rate = rate_at(now.all_done); rate > 0) {
      text += fmt::format(", {}/s, {} left", format_bytes(static_cast<int64_t>(rate)),
                          format_duration(static_cast<double>(now.all_total - now.all_done) / rate));
    }
    status_.show_bar(text, now.all_done, now.all_total);
    if (!status_.is_enabled() && since_logged_.seconds() > kLogSeconds) {
      print_aside(fmt::format("Downloading: {}\n", text));
      since_logged_ = {};
    }
  }

  void clear() {
    status_.clear();
    samples_.clear();
  }

 private:
  static constexpr double kSampleSeconds = 0.5, kLogSeconds = 30;
  static constexpr size_t kSamples = 20;

  struct Sample {
    Stopwatch age;
    int64_t done;
  };

  /// Bytes a second over the last few seconds; 0 at first.
  double rate_at(int64_t done) {
    if (samples_.empty() || samples_.back().age.seconds() >= kSampleSeconds) samples_.push_back({{}, done});
    if (samples_.size() > kSamples) samples_.pop_front();
    return samples_.size() < 2 ? 0 : static_cast<double>(done - samples_.front().done) / samples_.front().age.seconds();
  }

  fs::path folder_;
  bool has_begun_ = false;
  StatusLine status_;
  Stopwatch since_logged_;
  std::deque<Sample> samples_;
};

ModelFiles::ModelFiles(const std::string& name) : name_(expand_short_name(name)) {
  if (is_hub_name(name_)) {
    const HubOptions options = HubOptions::from_environment();
    meter_ = std::make_shared<Meter>(options.cache);
    hub_ =
        std::make_unique<HubModel>(name_, options, [meter = meter_](const DownloadProgress& now) { meter->show(now); });
  } else if (std::error_code failure; !fs::exists(name_, failure) && !failure) {
    fail(
        "there is no file or folder '{}'; a model of Hugging Face is hf:OWNER/REPO[:QUANT], and `terrace pull` lists "
        "some",
        name_);
  }
}

model::Purpose ModelFiles::prepare(const EngineOptions& options) {
  using Where = model::DraftHeadChoice::Where;
  model::DraftHeadChoice choice = draft_head_of(options);
  model::Purpose purpose = model::Purpose::chat;
  bool lacks_head = false;
  std::string architecture;
  const fs::path path = preview([&](const fs::path& files) {
    purpose = model::purpose_of(files, name_);
    if (purpose != model::Purpose::chat) {
      const model::Checkpoint encoder(files, purpose);
      return;
    }
    const model::Checkpoint checkpoint(files, choice);
    lacks_head = choice.where == Where::search && !checkpoint.weights().draft;
    architecture = checkpoint.config().architecture;
  });
  if (!lacks_head) return purpose;

  const std::optional<PublishedHead> published = published_head(architecture);
  try {
    hub_->add_draft_head(published ? published->repository : "", [&](const fs::path& head) {
      choice.where = Where::file;
      choice.file = head;
      const model::Checkpoint with_head(path, choice);
    });
    meter_->clear();
  } catch (const Error& error) {
    meter_->clear();
    warn(fmt::format("going on without a draft head: {}", error.what()));
  }
  return purpose;
}

void ModelFiles::warn_unless_fits(const EngineOptions& options) try {
  const model::Checkpoint checkpoint(preview(), draft_head_of(options));
  if (!make_plan(survey(checkpoint, options).inputs).ram.holds_weights) {
    warn("this machine has too little free RAM for the weights, so replies will wait for the disk");
  }
} catch (const Error& error) {
  warn(fmt::format("as things stand it will not run here: {}", error.what()));
}

fs::path ModelFiles::preview(const std::function<void(const fs::path&)>& look) {
  const auto look_in_peace = [&](const fs::path& path) {
    meter_->clear();
    look(path);
  };
  if (hub_) return hub_->preview(look_in_peace);
  look(name_);
  return name_;
}

fs::path ModelFiles::download() { return hub_ ? hub_->download() : fs::path(name_); }

fs::path locate_model(const std::string& name) { return ModelFiles(name).download(); }

fs::path locate_model(const std::string& name, const EngineOptions& options) {
  ModelFiles files(name);
  if (files.is_remote() && files.prepare(options) == model::Purpose::chat) files.warn_unless_fits(options);
  return files.download();
}

}  // namespace terrace::cli
