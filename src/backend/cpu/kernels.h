#pragma once

// What an instruction set provides. One source, kernels/, is compiled once for each, and all give the same bytes.

#include <cstddef>
#include <cstdint>

#include "format/tensor_type.h"

namespace terrace::cpu {

/// A multiple of every instruction set's panel: the rows of a matrix that a product works on together.
inline constexpr int kPanelMultiple = 32;

/// Vectors that kernels read whole are padded with zeros to a multiple of this many values.
inline constexpr int kPaddedValues = 64;

/// A span of ops/exact.h. A tiled row of floats is a whole number of them.
inline constexpr int kFloatSpanBytes = 128;

/// The most inputs that `Kernels::multiply` takes at once.
inline constexpr int kMaxInputs = 96;

/// The most keys that `Kernels::attend` takes at once.
inline constexpr int kMaxKeys = 128;

constexpr bool is_ternary(TensorType type) { return type == TensorType::IQ1_S || type == TensorType::IQ1_M; }

/// Whether the entries of a type's codebook have eight values.
constexpr bool has_octet_codebook(TensorType type) {
  using enum TensorType;
  return is_ternary(type) || type == IQ2_XXS || type == IQ2_XS || type == IQ2_S;
}

constexpr bool has_codebook(TensorType type) {
  return has_octet_codebook(type) || type == TensorType::IQ3_XXS || type == TensorType::IQ3_S;
}

/// A type's codebook, in the forms that the instruction sets want.
struct alignas(64) Codebook {
  static constexpr int kMostEntries = 2048;

  /// The entries in order, a byte a value. Those of a ternary type are the codes for a positive shift.
  uint32_t words[2 * kMostEntries];
  /// A byte for each half of an entry, which holds its values' ranks among those that the codebook uses. Four ranks of
  /// two bits start at bits 0, 4, 2 and 6, and two of three bits at 0 and 5.
  uint8_t planes[2][kMostEntries];
};

struct Matrix {
  TensorType type = TensorType::F32;
  int columns = 0, rows = 0;
  const std::byte* data = nullptr;
  const Codebook* codebook = nullptr;
  bool tiled = false;  ///< as `Kernels::tile` writes it, not as a file stores it
  /// If set, a product fetches as many bytes from here as it reads, instead of its own later rows.
  const std::byte* successor = nullptr;
};

/// How a product wants its inputs.
enum class InputForm {
  floats,         ///< padded
  codes,          ///< an `InputGroup` for each 32 values
  strided_codes,  ///< the same, with each 16 codes transposed 4 by 4 to meet four values packed in a byte
};

struct InputGroup {
  uint32_t codes[8];
  float step;
  float half_sums[2];  ///< of the codes
  float sum;
};

struct Inputs {
  const std::byte* data = nullptr;
  int64_t stride = 0;
  int count = 0;
  const int32_t* order = nullptr;  ///< if set, input i is number `order[i]` of `data`
};

/// Row r times input i goes to `out[i * out_stride + r]`.
struct Product {
  Matrix matrix;
  Inputs inputs;
  float* out = nullptr;
  int64_t out_stride = 0;
};

/// Attention over the keys seen so far: the result is `weighted / total`, with weights taken relative to `top`.
struct PartialAttention {
  float* weighted;  ///< a head's values for each query
  float* top;
  float* total;
};

struct AttentionChunk {
  int size;  ///< of a head; a multiple of `kPaddedValues`
  const float* queries;
  int query_count;
  int queries_per_token;
  const uint16_t* keys;
  const uint16_t* values;
  int key_count;
  int first_visible;  ///< how many keys the first token sees; each later one sees one more
};

/// A run of tokens through one DeltaNet head.
struct Recurrence {
  int size, tokens;
  float* state;  ///< `size` by padded `size`, in an order of the kernel's choice
  const float *query, *key;
  float* value;    ///< replaced by Sᵀq
  int64_t stride;  ///< between tokens, in those three
  const float *decay, *beta;
  int gate_stride;  ///< between tokens, in those two
};

struct Kernels {
  const char* name;
  InputForm codebook_form;  ///< of the inputs of types with a codebook

  /// Writes rows `first` to `end` of a matrix at their place in its tiled copy. `first` is a whole number of panels.
  void (*tile)(const Matrix& matrix, int first, int end, std::byte* tiled);
  /// Makes codes of whole groups of `x`, as ops/exact.h lays down.
  void (*round)(const float* x, int size, InputForm form, InputGroup* groups);
  /// Computes rows `first` to `end`, as ops/exact.h lays down. `first` is a whole number of panels.
  void (*multiply)(const Product& product, int first, int end);

  void (*attend)(const AttentionChunk& chunk, const PartialAttention& partial);
  void (*recur)(const Recurrence& recurrence);

  float (*dot)(const float* a, const float* b, int size);
  /// NaN if any value is.
  float (*largest)(const float* x, int size);
  /// y = factor x * weights, or factor x without weights.
  void (*scale)(float factor, const float* x, const float* weights, float* y, int size);
  /// y += factor x.
  void (*add_scaled)(float factor, const float* x, float* y, int size);
  /// y += a * b.
  void (*add_product)(const float* a, const float* b, float* y, int size);
  /// x = silu(x).
  void (*silu)(float* x, int size);
  /// x = σ(gate) * x.
  void (*sigmoid_gate)(const float* gate, float* x, int size);
  /// x = silu(gate) * x.
  void (*silu_gate)(const float* gate, float* x, int size);
  /// `size` is a multiple of `kPaddedValues`.
  void (*to_f16)(const float* x, uint16_t* halves, int size);
  /// These two write and read a line of ops/kv_codes.h. `size` is a multiple of `kPaddedValues`.
  void (*to_codes)(const float* x, uint16_t* line, int size);
  void (*from_codes)(const uint16_t* line, uint16_t* halves, int size);
};

namespace portable {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avxvnni {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

}  // namespace terrace::cpu
