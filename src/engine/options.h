#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "memory/plan.h"
#include "model/draft_choice.h"

namespace terrace {

namespace gpu {
class Tuning;
}

/// Positions are exact in fp32 up to here.
inline constexpr int kMaxContext = 1 << 24;
inline constexpr int kMaxPrefill = 1 << 16;
inline constexpr int kMaxParallel = 256;
inline constexpr int kMaxThreads = 1024;
inline constexpr int kMaxDevices = 16;

/// The room for tokens that nobody has counted, if memory allows.
inline constexpr int kDefaultContext = 16384;

/// As a draft window, lets the engine choose by what it measures.
inline constexpr int kAutoWindow = 0;

/// Where a model runs, and what memory is reserved for. A number left at 0 is chosen by the engine.
struct EngineOptions {
  /// `auto`, `cuda[:N]`, `hip[:N]`, `cpu[:SET]`, `reference` or `sim:CHIP`; or GPUs between commas, to share the
  /// layers.
  std::string device = "auto";
  std::vector<int> layer_split;  ///< each of those GPUs' share of the layers; empty to balance them
  std::string policy;            ///< `key=value,…`, for choices that change speed alone
  int threads = 0;
  int context = 0;   ///< tokens in one request
  int prefill = 0;   ///< rows in a prompt step
  int parallel = 1;  ///< requests that run at once

  ops::KvType kv = ops::KvType::f16;
  /// The tokens of sparse attention's cache that a GPU keeps, with all of it in RAM. With 0 it keeps all. Without a
  /// value the plan chooses.
  std::optional<int> kv_resident;

  /// Tokens of all running requests together. It is raised to one context, and lowered to one for each.
  int64_t pool_tokens = 0;
  /// While prompts are read, the share of the time that replies get, below 1. With 0, prompts always come first.
  double reply_share = 0.25;

  /// The rows of a request in a decode step: its newest token, and guesses at the next. 1 turns drafts off.
  int draft_window = kAutoWindow;
  std::filesystem::path draft_head;  ///< empty to look for one in and beside the model

  /// Keeps what was read, for later prompts that start alike. For a server or a chat, not for a single job.
  bool prefix_cache = false;

  Budgets budgets;
  /// What other models of this process will take once this one has loaded. The plan leaves them that.
  struct Reserve {
    int64_t vram_bytes = 0, ram_bytes = 0;
  } reserve;
  std::optional<double> link_share;      ///< of the experts that a GPU's cache misses, those that cross the link
  std::filesystem::path history_folder;  ///< where an expert cache keeps what it learned; empty for nowhere
  /// Gives the launches that `terrace tune` chose for a GPU, or null. That device alone then uses them.
  std::function<std::shared_ptr<gpu::Tuning>(std::string_view device)> tuning_for = [](auto) { return nullptr; };

  int64_t job_tokens = 0;   ///< the longest request, if known: the default context is then just that long
  bool open_ended = false;  ///< a reply of unknown length follows `job_tokens`
  bool all_logits = false;  ///< reserves logits for every row of a prompt step

  /// Gets the share of the loading that is done, now and then, on the thread that loads.
  std::function<void(double share)> loading = [](double /*share*/) {};
  /// Gets one line for each trouble that does not stop the engine.
  std::function<void(std::string_view)> warn = [](std::string_view /*line*/) {};
};

/// The names in `EngineOptions::device`, of which there is at least one. A GPU's has its number.
std::vector<std::string> device_list(std::string_view devices);

/// Fails on a number out of range, or on a device or policy that no machine has.
void validate(const EngineOptions& options);

/// The longest context that `options` give a model that is made for `model_context` tokens.
int choose_context(const EngineOptions& options, int model_context);

/// What to open a checkpoint with, for an engine that generates.
model::DraftHeadChoice draft_head_of(const EngineOptions& options);

Workload workload_of(const EngineOptions& options, int model_context, bool on_gpu);

}  // namespace terrace
