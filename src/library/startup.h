#pragma once

// What the commands and the public interface both do before a model loads.

#include <filesystem>
#include <string>

#include "engine/options.h"
#include "engine/sampler.h"
#include "model/checkpoint.h"
#include "text/text_assets.h"
#include "tune/table.h"

namespace terrace {

/// Tells these kernels from those of other builds. It is the same in every program that links the library.
std::string this_build();

/// For `EngineOptions::history_folder`. Empty for a user without a home.
std::filesystem::path cache_folder();

/// What the API calls the model that a path or an `hf:` name stands for.
std::string model_name(const std::string& model);

/// Reads a model's tokenizer, template and sampling defaults, and does not look at its weights.
TextAssets load_text_assets(const std::filesystem::path& model);

/// What the model recommends, or else settings that suit most chats.
Sampling chat_sampling(const SamplingDefaults& model);

/// `options` with the device resolved and, for cards, a policy whose kernels have passed on each.
EngineOptions with_working_kernels(EngineOptions options, bool pages_in_ram = false);

tune::TableKey table_key(std::string_view device, const EngineOptions& options);
/// `options` with the tables of `terrace tune`, for each GPU that has one for this build and policy.
EngineOptions with_tuning(EngineOptions options);

/// `options` with the devices that suit the model, working kernels and tuning.
EngineOptions ready_for_engine(const model::Checkpoint& checkpoint, EngineOptions options);

}  // namespace terrace
