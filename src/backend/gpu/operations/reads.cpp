#include "backend/gpu/operations/held.h"
#include "backend/gpu/operations/operations.h"
#include "backend/gpu/operations/products.h"
#include "backend/gpu/operations/prompt_operations.h"
#include "base/error.h"

namespace terrace::gpu {
namespace {

void normalise(Context& context, std::string_view stage, const Streams& streams, int rows, const float* scale,
               float epsilon, const Input& out) {
  const kernels::Normalise task{.streams = streams, .scale = scale, .epsilon = epsilon, .out = out};
  context.launch({stage}, task, {rows, streams.count}, (32 + streams.width) * sizeof(float));
}

class Norm final : public ops::Read {
 public:
  Norm(Context& context, const ops::NormWeights& weights)
      : context_(context), scale_(context.storage().upload(weights.scale)), epsilon_(weights.epsilon) {
    context.expect_embeddings(static_cast<int>(weights.scale.size()));
  }

  void apply(const ops::Step& step, const ops::Residual& residual, const ops::Rows& x) override {
    Input out = context_.input(x, step.path);
    // An encoder's products take f16, and only its outputs are read back.
    if (context_.capacity().encodes() && step.rows() > context_.capacity().outputs) out.values = nullptr;
    normalise(context_, "norm", streams_of(residual), step.rows(), scale_, epsilon_, out);
  }

 private:
  Context& context_;
  const float* scale_;
  float epsilon_;
};

class HyperRead final : public ops::Read {
 public:
  struct Buffers {
    kernels::HyperSlices slices;
  };

  HyperRead(Context& context, const ops::HyperWeights& weights)
      : context_(context),
        streams_(weights.streams),
        width_(weights.down.columns / weights.streams),
        epsilon_(weights.epsilon),
        norm_(context.storage().upload(weights.norm)),
        down_(context.storage().upload_stack(weights.inject ? std::vector{weights.down, *weights.inject}
                                                            : std::vector{weights.down})),
        up_(context.storage().upload(weights.up)) {
    if (streams_ > kernels::kMaxStreams || width_ % kTileRows != 0) {
      fail("the GPU takes up to {} residual streams whose width is a multiple of {}, not {} of {}",
           kernels::kMaxStreams, kTileRows, streams_, width_);
    }
    prompt_ = make_prompt_hyper_read(context, {streams_, norm_, epsilon_, down_, up_});
    context.expect_embeddings(width_);
    context.reserve_for(*this);
  }

  Buffers lay_out(Workspace& workspace, ops::Path path) const {
    const int rows = context_.most_rows(path);
    Buffers buffers{};
    if (path == ops::Path::prompt) return buffers;
    kernels::HyperSlices& slices = buffers.slices;
    slices.rank = up_.inputs;
    slices.injects = down_.count > 1;
    slices.sums = workspace.take<float>(int64_t{rows} * streams_ * slices.kPerStream, slices.pitch());
    slices.updated = workspace.take<float>(int64_t{rows} * streams_, width_);
    return buffers;
  }

  void apply(const ops::Step& step, const ops::Residual& residual, const ops::Rows& x) override {
    if (step.path == ops::Path::prompt) return prompt_->apply(step, residual, x);
    const Buffers buffers = context_.buffers_for(*this, step.path);
    multiply_down(step.rows(), streams_of(residual), buffers.slices);
    multiply_up(step.rows(), streams_of(residual), buffers.slices, context_.input(x, step.path));
  }

 private:
  /// A slice that does not start with a span shares one with its neighbour.
  int most_slice_spans() const {
    const int columns = width_ / kernels::HyperSlices::kPerStream;
    int most = 0;
    for (const Matrix& part : parts(down_)) {
      most = std::max(most, ceil_div(columns, part.span_values) + (columns % part.span_values != 0 ? 1 : 0));
    }
    return most;
  }

  void multiply_down(int rows, const Streams& streams, const kernels::HyperSlices& slices) {
    const int count = streams_ * slices.kPerStream;
    kernels::HyperDown task{.stack = down_, .streams = streams, .norm = norm_, .rows = rows, .slices = slices};
    const Stage stage{"hyper.down", stack_bytes(down_)};
    if (launch_held(context_, stage, task)) return;
    task.crew = plan_crew(context_, {.blocks = down_.tiles * count,
                                     .spans = ceil_div(main_spans(down_), count),
                                     .most_spans = most_slice_spans(),
                                     .rows = rows,
                                     .codebook_bytes = most_codebook_bytes(down_),
                                     .cell_bytes = most_cell_bytes(parts(down_))});
    const int squares_bytes = width_ / slices.kPerStream;
    context_.launch(stage, task, {down_.tiles + 1, ceil_div(rows, task.crew.rows), count},
                    std::max(task.crew.shared_bytes(), squares_bytes), task.crew.teams());
  }

  void multiply_up(int rows, const Streams& streams, const kernels::HyperSlices& slices, const Input& out) {
    kernels::HyperUp task{
        .up = up_, .streams = streams, .norm = norm_, .epsilon = epsilon_, .rows = rows, .slices = slices, .out = out};
    const Stage stage{"hyper.up", up_.bytes()};
    if (launch_held(context_, stage, task)) return;
    const int tiles = width_ / kTileRows, row_bytes = 4 * task.row_floats();
    task.crew = plan_crew(context_, {.blocks = tiles,
                                     .strands = streams_,
                                     .spans = up_.spans,
                                     .rows = rows,
                                     .codebook_bytes = up_.codebook_bytes,
                                     .cell_bytes = up_.cell_bytes(),
                                     .other_shared_bytes_per_row = row_bytes});
    context_.launch(stage, task, {tiles, ceil_div(rows, task.crew.rows)},
                    task.crew.shared_bytes() + task.crew.rows * row_bytes, task.crew.teams());
  }

  Context& context_;
  int streams_, width_;
  float epsilon_;
  const float* norm_;
  MatrixStack down_;
  Matrix up_;
  std::unique_ptr<ops::Read> prompt_;
};

}  // namespace

std::unique_ptr<ops::Read> make_norm(Context& context, const ops::NormWeights& weights) {
  return std::make_unique<Norm>(context, weights);
}

std::unique_ptr<ops::Read> make_hyper_read(Context& context, const ops::HyperWeights& weights) {
  return std::make_unique<HyperRead>(context, weights);
}

}  // namespace terrace::gpu
