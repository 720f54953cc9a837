#pragma once

#include <cstdint>
#include <vector>

namespace terrace::ops {

/// The fastest memory that has an expert.
enum class ExpertPlace : uint8_t { gpu, ram, disk };

/// A layer's routed experts, for people to look at. Both lists are by expert.
struct LayerCensus {
  std::vector<ExpertPlace> places;
  std::vector<uint32_t> uses;  ///< the rows of decode steps that were routed to it, modulo 2^32
};

}  // namespace terrace::ops
