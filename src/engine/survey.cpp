#include "engine/survey.h"

#include <algorithm>

#include "backend/gpu/open.h"
#include "backend/gpu/sizing.h"
#include "engine/devices.h"
#include "memory/system_ram.h"
#include "model/stage.h"

namespace terrace {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

/// What a card keeps of keys and values that lie in RAM: in all, and at least for each request.
constexpr int kResidentTokens = 32768, kResidentTokensEach = 4096;

/// A card with less free memory than one part in this many of the largest's slows a model more than it helps.
constexpr int kSmallCardShare = 4;

/// Makes the layers on a device that only counts, so the plan cannot drift from what the kernels reserve.
ops::MemoryNeeds count_on_card(const model::Checkpoint& checkpoint, const ops::Capacity& capacity, LayerSpan layers) {
  const std::unique_ptr<ops::Device> device = gpu::open_counting(capacity);
  const model::Stage stage(checkpoint, *device, capacity, layers.first, layers.end);
  device->finish_loading();
  ops::MemoryNeeds needs = device->memory_needs();
  needs.host_bytes += stage.parcel_bytes();
  return needs;
}

/// A step's rows of the two tables, gathered and then staged, its logits, and the cache of n-gram rows.
int64_t step_ram(const model::Checkpoint& checkpoint, const ops::Capacity& capacity) {
  const model::Config& config = checkpoint.config();
  const auto& table = checkpoint.weights().ngram_table;
  const int64_t table_values = config.width + (table ? table->columns * table->hash.heads() : 0);
  return kFloatBytes * (2 * table_values * capacity.rows + int64_t{config.vocabulary} * capacity.outputs) +
         model::StepTables::reader_bytes(checkpoint.weights(), capacity.rows);
}

/// What a device that works in RAM adds. Its operations keep a rounded copy of each input, hence the doubling.
int64_t device_ram(const model::Config& config, const model::Footprint& sizes, const ops::Capacity& capacity) {
  const int64_t residual_bytes = kFloatBytes * (config.streams + 2) * config.width;
  const int64_t per_token = sizes.per_token - (capacity.kv == ops::KvType::int8 ? sizes.saved_by_int8 : 0);
  return per_token * ops::kPageTokens * capacity.pages + sizes.per_sequence * capacity.sequences +
         (2 * sizes.per_row + residual_bytes) * capacity.rows;
}

PlanInputs inputs_for(const model::Checkpoint& checkpoint, const EngineOptions& options,
                      const std::vector<std::string>& devices) {
  const bool on_gpu = is_gpu(devices.front());
  const model::Footprint sizes = model::footprint(checkpoint.weights());
  ModelNeeds needs{.weights = {sizes.dense, sizes.experts, checkpoint.weights().embeddings.bytes(), sizes.largest_layer,
                               devices.front() != "reference"},
                   .on_card =
                       [&checkpoint, reserve = options.reserve](const ops::Capacity& capacity, LayerSpan layers) {
                         ops::MemoryNeeds counted = count_on_card(checkpoint, capacity, layers);
                         if (layers.first == 0) counted.fixed_bytes += reserve.vram_bytes;
                         return counted;
                       },
                   .working_ram =
                       [&checkpoint, sizes, on_gpu, reserve = options.reserve](const ops::Capacity& capacity) {
                         return reserve.ram_bytes + step_ram(checkpoint, capacity) +
                                (on_gpu ? 0 : device_ram(checkpoint.config(), sizes, capacity));
                       },
                   .layers = checkpoint.config().layers,
                   .resident_tokens = model::has_sparse_attention(checkpoint.weights())
                                          ? std::max(kResidentTokens, kResidentTokensEach * options.parallel)
                                          : 0};
  return {workload_of(options, checkpoint.config().context, on_gpu), options.budgets,
          survey_machine(devices, checkpoint.bytes_held_in_ram()), std::move(needs)};
}

/// The largest cards, in the driver's order.
std::vector<std::string> cards_worth_sharing() {
  const std::vector<std::string> names = gpu::separate_cards();
  const std::vector<Card> cards = survey_machine(names, 0).cards;
  std::vector<std::string> chosen;
  for (size_t i = 0; i < names.size(); ++i) {
    const int64_t most = std::ranges::max(cards, {}, &Card::free_bytes).free_bytes;
    if (cards[i].free_bytes >= most / kSmallCardShare) chosen.push_back(names[i]);
  }
  return chosen;
}

}  // namespace

Machine survey_machine(const std::vector<std::string>& devices, int64_t held_model_bytes) {
  Machine machine{.cards = {}, .ram_bytes = available_ram(), .held_model_bytes = held_model_bytes};
  for (const std::string& device : devices) {
    if (!is_gpu(device)) continue;
    const gpu::CardMemory memory = gpu::memory_of(device);
    machine.cards.push_back(
        {memory.free_bytes, memory.total_bytes, memory.unified, static_cast<int>(std::ranges::count(devices, device))});
  }
  return machine;
}

Survey survey(const model::Checkpoint& checkpoint, const EngineOptions& options) {
  validate(options);
  const std::vector<std::string> named = device_list(resolve_device(options.device));
  Survey alone{named, inputs_for(checkpoint, options, named)};
  if (options.device != "auto" || !is_gpu(named.front()) || is_at_ease(alone.inputs)) return alone;
  const std::vector<std::string> cards = cards_worth_sharing();
  if (cards.empty() || cards == named || std::ssize(cards) > checkpoint.config().layers) return alone;
  Survey together{cards, inputs_for(checkpoint, options, cards)};
  return holds_more(together.inputs, alone.inputs) ? together : alone;
}

int64_t vram_in_use(const Survey& before, int64_t allocated_bytes) {
  int64_t driver = 0, taken = 0;
  for (size_t i = 0; const Card& card : before.inputs.machine.cards) {
    driver += driver_start_bytes(card) / card.namings;
    taken += (card.free_bytes - gpu::memory_of(before.devices[i++]).free_bytes) / card.namings;
  }
  return driver + std::max(taken, allocated_bytes);
}

}  // namespace terrace
