#include "engine/survey.h"

#include <algorithm>

#include "backend/gpu/sizing.h"
#include "engine/devices.h"
#include "memory/system_ram.h"
#include "model/model.h"

namespace terrace {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

/// Makes the model on a device that only counts, so the plan cannot drift from what the kernels reserve.
ops::MemoryNeeds count_on_card(const model::Checkpoint& checkpoint, const ops::Capacity& capacity) {
  const std::unique_ptr<ops::Device> device = gpu::open_counting(capacity);
  const model::Model model(checkpoint, *device, capacity);
  return device->memory_needs();
}

/// A step's rows of the two tables, gathered and then staged, and its logits.
int64_t step_ram(const model::Checkpoint& checkpoint, const ops::Capacity& capacity) {
  const model::Config& config = checkpoint.config();
  const auto& table = checkpoint.weights().ngram_table;
  const int64_t table_values = config.width + (table ? table->columns * table->hash.heads() : 0);
  return kFloatBytes * (2 * table_values * capacity.rows + int64_t{config.vocabulary} * capacity.outputs);
}

/// What a device that works in RAM adds. Its operations keep a rounded copy of each input, hence the doubling.
int64_t device_ram(const model::Config& config, const model::Footprint& sizes, const ops::Capacity& capacity) {
  const int64_t residual_bytes = kFloatBytes * (config.streams + 2) * config.width;
  return sizes.per_token * ops::kPageTokens * capacity.pages + sizes.per_sequence * capacity.sequences +
         (2 * sizes.per_row + residual_bytes) * capacity.rows;
}

}  // namespace

Machine survey_machine(const std::string& device, int64_t held_model_bytes) {
  Machine machine{.card = {}, .ram_bytes = available_ram(), .held_model_bytes = held_model_bytes};
  if (is_gpu(device)) {
    const gpu::CardMemory memory = gpu::memory_of(device);
    machine.card = {memory.free_bytes, memory.total_bytes};
  }
  return machine;
}

Survey survey(const model::Checkpoint& checkpoint, const EngineOptions& options) {
  validate(options);
  std::string device = resolve_device(options.device);
  const bool on_gpu = is_gpu(device);
  const Machine machine = survey_machine(device, checkpoint.bytes_held_in_ram());

  const model::Footprint sizes = model::footprint(checkpoint.weights());
  ModelNeeds needs{
      .weights = {sizes.dense, sizes.experts, checkpoint.weights().embeddings.bytes(), sizes.largest_layer},
      .on_card =
          [&checkpoint, reserve = options.reserve](const ops::Capacity& capacity) {
            ops::MemoryNeeds counted = count_on_card(checkpoint, capacity);
            counted.fixed_bytes += reserve.vram_bytes;
            return counted;
          },
      .working_ram =
          [&checkpoint, sizes, on_gpu, reserve = options.reserve](const ops::Capacity& capacity) {
            return reserve.ram_bytes + step_ram(checkpoint, capacity) +
                   (on_gpu ? 0 : device_ram(checkpoint.config(), sizes, capacity));
          }};
  return {std::move(device),
          {workload_of(options, checkpoint.config().context, on_gpu), options.budgets, machine, std::move(needs)}};
}

int64_t vram_in_use(const Survey& before, int64_t allocated_bytes) {
  const auto& card = before.inputs.machine.card;
  if (!card) return 0;
  const int64_t taken = card->free_bytes - gpu::memory_of(before.device).free_bytes;
  return driver_start_bytes(*card) + std::max(taken, allocated_bytes);
}

}  // namespace terrace
