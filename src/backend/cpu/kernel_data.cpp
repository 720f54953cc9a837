#include "backend/cpu/kernel_data.h"

#include <map>
#include <set>

#include "format/codebooks.h"

namespace terrace::cpu {
namespace {

Codebook packed_codebook(TensorType type) {
  const std::span words = codebook(type);
  const std::span values(reinterpret_cast<const int8_t*>(words.data()), words.size_bytes());
  const std::set<int8_t> levels(values.begin(), values.end());
  const auto places = has_octet_codebook(type) ? std::vector{0, 4, 2, 6} : std::vector{0, 5};
  Codebook packed{};
  for (size_t i = 0; i < values.size(); ++i) {
    const auto rank = std::distance(levels.begin(), levels.find(values[i]));
    const size_t half = i / places.size();
    packed.planes[half % 2][half / 2] |= rank << places[i % places.size()];
    packed.words[i / 4] |= (is_ternary(type) ? 8 * rank + 2 : values[i]) << i % 4 * 8;
  }
  return packed;
}

}  // namespace

std::vector<InstructionSet> usable_sets() {
  std::vector<InstructionSet> sets;
#ifdef __x86_64__
  // Every processor with AVX2 and FMA has F16C, and every one with these three has AVX-512 F, BW, DQ and VL.
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("gfni")) {
    sets.push_back({"avx512", &avx512::kKernels});
  }
  if (__builtin_cpu_supports("avxvnni") && __builtin_cpu_supports("gfni")) {
    sets.push_back({"avxvnni", &avxvnni::kKernels});
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back({"avx2", &avx2::kKernels});
#endif
  sets.push_back({"portable", &portable::kKernels});
  return sets;
}

InputForm form_for(const Kernels& kernels, TensorType type) {
  if (has_codebook(type)) return kernels.codebook_form;
  if (type == TensorType::Q2_0) return InputForm::strided_codes;
  return is_quantised(type) ? InputForm::codes : InputForm::floats;
}

const Codebook* kernel_codebook(TensorType type) {
  static const std::map codebooks = [] {
    std::map<TensorType, Codebook> all;
    for (const TypeInfo& entry : kTensorTypes) {
      if (has_codebook(entry.type)) all[entry.type] = packed_codebook(entry.type);
    }
    return all;
  }();
  return has_codebook(type) ? &codebooks.at(type) : nullptr;
}

}  // namespace terrace::cpu
