// Compiled once for each instruction set.

#include "backend/cpu/kernels/attention.h"
#include "backend/cpu/kernels/multiply.h"
#include "backend/cpu/kernels/recurrence.h"
#include "backend/cpu/kernels/vectors.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

constinit const Kernels kKernels{
    .name = kName,
    .codebook_form = kCodebookForm,
    .tile = tile,
    .round = round,
    .multiply = multiply,
    .attend = attend,
    .recur = recur,
    .dot = dot,
    .largest = largest,
    .scale = scale,
    .add_scaled = add_scaled,
    .add_product = add_product,
    .silu = silu,
    .sigmoid_gate = sigmoid_gate,
    .silu_gate = silu_gate,
    .to_f16 = store_f16,
    .to_codes = store_codes,
    .from_codes = widen_codes,
};

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
