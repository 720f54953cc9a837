#include "contract/planted.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "contract/case_makers.h"
#include "contract/cases.h"
#include "contract/sums.h"

namespace terrace::contract {
namespace {

constexpr int kSpan = 128;
constexpr int kThreads = 256;
constexpr int64_t kSharedBytes = 64 << 10;

class PlantedHead final : public ops::Head {
 public:
  PlantedHead(Flaw flaw, const MatrixView& weights, ops::Audit& audit)
      : flaw_(flaw),
        audit_(audit),
        inputs_(weights.columns),
        outputs_(weights.rows),
        weights_(inputs_ * outputs_),
        logits_(Rig::kCapacity.outputs * outputs_ + ops::Audit::kGuardBytes / sizeof(float)) {
    dequantise(weights, weights_.data());
    std::fill_n(audit.guards.emplace_back(reinterpret_cast<std::byte*>(logits_end())), ops::Audit::kGuardBytes,
                ops::Audit::kGuard);
    audit.planned_shared_bytes = kSharedBytes;
  }

  void apply(const ops::Step& step, const ops::Rows& x) override {
    audit_.launches.push_back({"planted",
                               {outputs_, step.rows(), 1},
                               kThreads + (flaw_ == Flaw::too_many_threads ? 32 : 0),
                               kThreads,
                               kSharedBytes + (flaw_ == Flaw::too_much_shared_memory ? 16 : 0)});
    float* logit = logits_.data();
    for (const int row : step.outputs) {
      for (int i = 0; i < outputs_; ++i) *logit++ = dot(&weights_[i * inputs_], x.values + row * inputs_, step.rows());
    }
    if (flaw_ == Flaw::write_to_input) x.values[0] = 0;
    if (flaw_ == Flaw::write_past_rows && step.rows() < Rig::kCapacity.rows) x.values[step.rows() * inputs_] = 0;
    if (flaw_ == Flaw::write_past_buffer) *logits_end() = 0;
  }

  std::span<const float> logits(int output) override { return std::span(logits_).subspan(output * outputs_, outputs_); }

  int32_t best(int output) override {
    const std::span<const float> row = logits(output);
    const bool has_nan = std::ranges::any_of(row, [](float logit) { return std::isnan(logit); });
    if (has_nan && flaw_ != Flaw::maximum_drops_nan) return -1;
    return static_cast<int32_t>(std::ranges::max_element(row) - row.begin());
  }

 private:
  float* logits_end() { return &logits_[Rig::kCapacity.outputs * outputs_]; }

  float add(float sum, float term) const {
    if (flaw_ == Flaw::bf16_accumulator) return round_to_bf16(sum + term);
    return flaw_ == Flaw::f16_accumulator ? round_to_f16(sum + term) : sum + term;
  }

  float dot(const float* weights, const float* x, int rows) const {
    const int end = flaw_ == Flaw::lost_tail && inputs_ % kSpan != 0 ? inputs_ - 1 : inputs_;
    const int split = flaw_ == Flaw::split_by_row_count && rows < 4 ? kSpan / 2 : kSpan;
    const int first_to_arrive = flaw_ == Flaw::sum_in_order_of_arrival ? static_cast<int>(audit_.launches.size()) : 0;
    float total = 0;
    for (int first = 0; first < end; first += split) {
      float sum = 0;
      for (int i = first; i < std::min(first + split, end); ++i) {
        const int at = (i + first_to_arrive) % end;
        sum = add(sum, weights[at] * (flaw_ == Flaw::clamp_drops_nan ? std::fmax(x[at], -INFINITY) : x[at]));
      }
      total = add(total, sum);
    }
    return total;
  }

  Flaw flaw_;
  ops::Audit& audit_;
  int inputs_, outputs_;
  ops::Vector weights_, logits_;
};

}  // namespace

Target planted_target(Flaw flaw) {
  Target target = make_target("reference", {}, 1);
  target.plant = [flaw](Operation& operation, ops::Audit& audit) {
    if (operation.head_weights.rows == 0) return;
    operation.head = std::make_shared<PlantedHead>(flaw, operation.head_weights, audit);
    operation.apply = [head = operation.head, x = operation.inputs[0].rows](const ops::Step& step) {
      head->apply(step, x);
    };
  };
  return target;
}

bool rejects(Gate gate, Flaw flaw) {
  const Case& test_case = find_case(gate == Gate::fp32_sums ? "sums_product_BF16" : "product_Q8_0");
  return std::ranges::any_of(try_case(planted_target(flaw), test_case, Form::full).verdicts,
                             [&](const Verdict& verdict) { return verdict.gate == gate && !verdict.fault.empty(); });
}

}  // namespace terrace::contract
