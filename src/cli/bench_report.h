#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/device.h"
#include "ops/store.h"

namespace terrace::cli::bench {

struct Job {
  int prompt = 0, generate = 0, parallel = 1;
  int draft_window = 1;
};

/// The steps of one run on one path.
struct Phase {
  int64_t steps = 0, tokens = 0;
  int64_t sequences = 0, guesses = 0;  ///< summed over the steps
  double seconds = 0;
  ops::TierStatistics tiers;           ///< what the run added to the counts of this path
  ops::StoreStatistics::Traffic disk;  ///< likewise
  int64_t disk_guesses = 0, right_disk_guesses = 0;

  double per_step(int64_t total) const {
    return steps > 0 ? static_cast<double>(total) / static_cast<double>(steps) : 0;
  }
  double rate() const { return steps > 0 ? static_cast<double>(tokens) / seconds : 0; }
};

struct Run {
  Phase prompt, decode;
  std::vector<int32_t> tokens;  ///< the first request's reply
  uint32_t checksum = 0;        ///< of every request's
};

struct Result {
  Job job;
  Run run;                ///< each phase from the run that had its median rate
  double step_bytes = 0;  ///< of the device's own memory
  std::vector<ops::StageTime> stages = {};

  double missed_step_bytes() const { return run.decode.per_step(run.decode.tiers.missed_bytes); }
};

/// What all jobs share.
struct Setup {
  std::string device;
  bool has_draft_head = false;
  double load_seconds = 0;
  int64_t vram_bytes = 0, ram_bytes = 0;
  ops::Capacity capacity;
  std::optional<ops::TierStatistics> tiers;
  ops::KvTraffic kv;  ///< of all runs
  std::optional<ops::StoreStatistics> store;
  double bandwidth = 0, host_bandwidth = 0, disk_bandwidth = 0;
};

/// Prints an object a line.
void print_json(const Setup& setup, std::span<const Result> results);
void print_table(const Setup& setup, std::span<const Result> results);

}  // namespace terrace::cli::bench
