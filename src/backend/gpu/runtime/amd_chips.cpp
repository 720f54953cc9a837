#include "backend/gpu/runtime/amd_chips.h"

#include <algorithm>
#include <array>

namespace terrace::gpu {
namespace {

constexpr std::array<std::string_view, 6> kWithMatrixUnits = {"gfx1100", "gfx1101", "gfx1102",
                                                              "gfx1151", "gfx1200", "gfx1201"};

}  // namespace

Chip describe_amd_chip(std::string_view target, MatrixUse allowed) {
  target = target.substr(0, target.find(':'));
  return {.name = std::string(target),
          .shared_bytes = size_t{64} << 10,
          .amd = true,
          .wave_lanes = target.starts_with("gfx8") || target.starts_with("gfx9") ? 64 : 32,
          .matrices = std::ranges::count(kWithMatrixUnits, target) > 0 ? allowed : MatrixUse::none};
}

}  // namespace terrace::gpu
