#pragma once

#include <cstdint>
#include <string_view>

#include "memory/plan.h"

namespace terrace::cli {

/// What a model needs to run without waiting for the disk, and whether a machine has it.
struct Fit {
  enum class Verdict { gpu, gpu_and_ram, cpu, reads_disk, lacks_vram, lacks_ram };

  Verdict verdict = Verdict::lacks_ram;
  int64_t vram_bytes = 0;  ///< what it would take, or with `lacks_vram` the least that it needs
  int64_t ram_bytes = 0;
  int context = 0;  ///< 0 unless it runs

  bool is_good() const { return verdict < Verdict::reads_disk; }
};

struct FitWords {
  std::string_view key, remark;  ///< for a program, and for a person
};
FitWords words_for(Fit::Verdict verdict);

Fit fit_of(const PlanInputs& inputs);

}  // namespace terrace::cli
