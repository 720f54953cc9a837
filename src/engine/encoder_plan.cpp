#include "engine/encoder_plan.h"

#include <algorithm>

#include "backend/gpu/sizing.h"
#include "engine/devices.h"
#include "engine/survey.h"
#include "memory/page_pool.h"
#include "model/encoder_pass.h"

namespace terrace {
namespace {

constexpr int kGpuEncoderChunk = 4096, kCpuEncoderChunk = 512;
/// What the default window shrinks to when memory is short.
constexpr int kLeastWindow = 512;
/// Each input of a step takes a page or more, and inputs of this many tokens fill a step.
constexpr int kShortInputTokens = 16, kMostInputs = 256;
/// Of a prefix that is kept from one step to the next.
constexpr int kMostKeptPages = 4;

/// Sizes encoders by the most rows that a step may have.
struct EncoderSizer {
  const EngineOptions& options;
  std::string device;

  int chunk() const {
    if (options.prefill > 0) return options.prefill;
    return is_gpu(device) ? kGpuEncoderChunk : kCpuEncoderChunk;
  }

  int window(const model::Checkpoint& checkpoint) const {
    if (options.context > 0) return options.context;
    const int64_t wanted = options.job_tokens > 0 ? options.job_tokens : kDefaultWindow;
    return static_cast<int>(std::min<int64_t>(wanted, checkpoint.config().context));
  }

  EncoderPlan plan(const model::Checkpoint& checkpoint, int rows) const {
    const int context = std::min(window(checkpoint), rows), step_rows = std::min(chunk(), rows);
    const int inputs = std::clamp(step_rows / kShortInputTokens, ops::kMaxWindow, kMostInputs);
    const ops::Capacity capacity{.sequences = inputs,
                                 .context = context,
                                 .pages = std::min(kMostKeptPages, pages_for(context)),
                                 .rows = std::max({context, step_rows, ops::kMaxWindow}),
                                 .outputs = inputs,
                                 .scratch_pages = inputs + pages_for(context + step_rows)};
    return {device, capacity, step_rows, options.budgets.ram.has_value(), {0, working_ram(checkpoint, capacity)}};
  }

  /// The gathered rows and the results. A device that works in RAM keeps a rounded copy of each input beside it.
  int64_t working_ram(const model::Checkpoint& checkpoint, const ops::Capacity& capacity) const {
    const model::Config& config = checkpoint.config();
    const int64_t row_bytes = int64_t{sizeof(float)} * config.width;
    const int64_t bytes = row_bytes * (capacity.rows + capacity.outputs);
    if (is_gpu(device)) return bytes;
    const model::Footprint sizes = model::footprint(checkpoint.weights());
    const int64_t page_bytes = sizes.per_token * ops::kPageTokens;
    return bytes + page_bytes * capacity.pages + page_bytes / config.layers * capacity.scratch_pages +
           (2 * sizes.per_row + 3 * row_bytes) * capacity.rows;
  }
};

int64_t count_encoder_on_card(const model::Checkpoint& checkpoint, const ops::Capacity& capacity) {
  const std::unique_ptr<ops::Device> device = gpu::open_counting(capacity);
  const model::EncoderPass pass(checkpoint, *device, capacity);
  return device->memory_needs().fixed_bytes;
}

/// The head never loads.
int64_t loaded_bytes(const model::Weights& weights) { return model::footprint(weights).dense - weights.head.bytes(); }

}  // namespace

EngineOptions::Reserve EncoderPlans::reserve() const {
  EngineOptions::Reserve total;
  for (const EncoderPlan& plan : each) {
    total.vram_bytes += plan.needs.vram_bytes;
    total.ram_bytes += plan.needs.ram_bytes;
  }
  return total;
}

EncoderPlans plan_encoders(std::span<const model::Checkpoint* const> checkpoints, const EngineOptions& options) {
  validate(options);
  const EncoderSizer sizer{options, device_list(resolve_device(options.device)).front()};
  const bool on_gpu = is_gpu(sizer.device);
  ModelNeeds needs;
  int64_t held_bytes = 0;
  int window = 0;
  for (const model::Checkpoint* checkpoint : checkpoints) {
    const int64_t bytes = loaded_bytes(checkpoint->weights());
    needs.weights.dense_bytes += bytes;
    needs.weights.table_bytes += checkpoint->weights().embeddings.bytes();
    needs.weights.largest_layer_bytes =
        std::max(needs.weights.largest_layer_bytes, bytes / checkpoint->config().layers);
    held_bytes += checkpoint->bytes_held_in_ram();
    window = std::max(window, sizer.window(*checkpoint));
  }

  // To the planner, the rows of a step are the context.
  needs.on_card = [&](const ops::Capacity& asked, LayerSpan /*layers*/) {
    ops::MemoryNeeds total;
    for (const model::Checkpoint* checkpoint : checkpoints) {
      total.fixed_bytes += count_encoder_on_card(*checkpoint, sizer.plan(*checkpoint, asked.context).capacity);
    }
    return total;
  };
  needs.working_ram = [&](const ops::Capacity& asked) {
    int64_t total = 0;
    for (const model::Checkpoint* checkpoint : checkpoints)
      total += sizer.plan(*checkpoint, asked.context).needs.ram_bytes;
    return total;
  };
  const int least_window = options.context > 0 || options.job_tokens > 0 ? window : std::min(window, kLeastWindow);
  const Workload::Range rows{std::max(least_window, options.prefill), std::max(window, sizer.chunk())};
  EncoderPlans plans{
      .each = {},
      .whole = make_plan(
          {{.context = rows, .chunk = {}}, options.budgets, survey_machine({sizer.device}, held_bytes), needs})};

  for (const model::Checkpoint* checkpoint : checkpoints) {
    EncoderPlan& plan = plans.each.emplace_back(sizer.plan(*checkpoint, plans.whole.capacity.context));
    if (on_gpu) plan.needs.vram_bytes = count_encoder_on_card(*checkpoint, plan.capacity);
    plan.needs.ram_bytes +=
        checkpoint->weights().embeddings.bytes() + (on_gpu ? 0 : loaded_bytes(checkpoint->weights()));
  }
  return plans;
}

}  // namespace terrace
