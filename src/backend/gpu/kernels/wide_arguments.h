#pragma once

// What the prompt kernels for Hopper's asynchronous matrix units take.

#include "backend/gpu/kernels/prompt_arguments.h"

namespace terrace::gpu::kernels {

/// A prompt product on Hopper's asynchronous matrix units, with four or eight teams. With two stages, the next span is
/// unpacked while the last is multiplied.
template <class Task>
struct Wide : Bounds<8> {
  static constexpr auto kNameText = joined(Task::kName, "_wide");
  static constexpr const char* kName = kNameText.data();
  static constexpr int kCodebookBytes = 8 << 10;
  Task task;
  int stages;
};

using WideKernels = List<Wide<PromptProduct>, Wide<PromptGated>, Wide<HyperMix>>;

}  // namespace terrace::gpu::kernels
