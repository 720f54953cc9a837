#pragma once

// The operations of ops/device.h, each as the launches that it makes.

#include <memory>

#include "backend/gpu/context.h"

namespace terrace::gpu {

class ExpertTiers;
class HostCache;

std::unique_ptr<ops::Read> make_norm(Context& context, const ops::NormWeights& weights);
std::unique_ptr<ops::Read> make_hyper_read(Context& context, const ops::HyperWeights& weights);
std::unique_ptr<ops::Injection> make_ngram(Context& context, ops::Kept& kept, const ops::NgramWeights& weights);
std::unique_ptr<ops::Block> make_delta_net(Context& context, ops::Kept& kept, const ops::DeltaNetWeights& weights);
std::unique_ptr<ops::Block> make_attention(Context& context, ops::Kept& kept, HostCache& host,
                                           const ops::AttentionWeights& weights);
std::unique_ptr<ops::Block> make_feed_forward(Context& context, const ops::FeedForwardWeights& weights);
/// Without `tiers` its experts are resident.
/// Decode steps count each expert's rows in `uses`.
std::unique_ptr<ops::Block> make_mixture(Context& context, const ops::MixtureWeights& weights, ExpertTiers* tiers,
                                         int* uses);
std::unique_ptr<ops::Head> make_head(Context& context, const MatrixView& weights);
std::unique_ptr<ops::Join> make_join(Context& context, ops::Kept& kept, const ops::JoinWeights& weights);

/// `each` values for every slot or page of `regions`.
template <class T>
T* keep(Context& context, ops::Regions& regions, int64_t each) {
  return regions.add(context.storage().allocate<T>(regions.count() * each), each);
}

inline History keep_history(Context& context, ops::Kept& kept, int rows_read, int width) {
  const History history = context.make_history(rows_read, width);
  kept.slots.add(history.values, int64_t{history.length} * width);
  return history;
}

/// Dequantises rows laid out like `view` from `source`, which is on the device.
inline void unpack_rows(Context& context, const MatrixView& view, const std::byte* source, const Input& out) {
  const kernels::UnpackRows task{.source = source,
                                 .codebook = context.storage().codebook(view.type),
                                 .type = view.type,
                                 .row_bytes = static_cast<int>(view.row_bytes()),
                                 .out = out};
  context.launch({"tables", view.bytes()}, task, {view.rows, ceil_div(view.columns, kSpanValues * task.kMaxTeams)});
}

/// Adds the step's last rows to each run's history.
inline void remember(Context& context, const ops::Step& step, std::string_view stage, const Columns& rows,
                     const History& history) {
  const kernels::Remember task{.step = context.step().layout, .rows = rows, .history = history};
  context.launch({stage}, task,
                 {ceil_div(history.width, kSpanValues * task.kMaxTeams), std::min(history.length, step.rows()),
                  static_cast<int>(step.runs.size())});
}

}  // namespace terrace::gpu
