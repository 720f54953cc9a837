#include "backend/gpu/device.h"

#include <map>
#include <utility>

#include "backend/gpu/ferry.h"
#include "backend/gpu/host_cache.h"
#include "backend/gpu/operations/operations.h"
#include "backend/gpu/tiers/tiers.h"
#include "base/error.h"
#include "base/stopwatch.h"

namespace terrace::gpu {
namespace {

constexpr size_t kMostTracedLaunches = 1 << 14;
/// Each recording takes some of the driver's memory, and requests with drafts make steps of hundreds of shapes.
constexpr size_t kMostPlans = 96;
/// Many shapes of several runs come only once or twice, and recording costs more than a few steps lose without it.
constexpr int kStepsBeforeRecording = 3;

/// All that a step's launches depend on.
struct Shape {
  bool draft;
  int rows;
  size_t runs, outputs;
  bool late_ngrams, guesses_for_store, traced;
  int64_t tuning_revision;

  auto operator<=>(const Shape&) const = default;
};

/// The launches of one kind of step.
struct Plan {
  std::function<void()> replay;
  std::vector<Stage> stages;  ///< if traced
  int64_t last_used = 0;
};

class GpuDevice final : public ops::Device {
 public:
  GpuDevice(std::string name, std::unique_ptr<Runtime> runtime, const ops::Capacity& capacity, const Policy& policy,
            const ops::Tiers& tiers, std::shared_ptr<ops::ExpertStore> store)
      : name_(std::move(name)),
        context_(std::move(runtime), capacity),
        kept_{ops::Regions(capacity.sequences), ops::Regions(capacity.pages)},
        policy_(policy),
        ends_(context_.storage().allocate<uint64_t>(kMostTracedLaunches), kMostTracedLaunches) {
    context_.set_tuning(policy_.tuning.get());
    // A step's tables may have any type, and a step must not allocate.
    for (const TypeInfo& type : kTensorTypes) context_.storage().codebook(type.type);
    if (tiers.cache_bytes) tiers_ = std::make_unique<ExpertTiers>(context_, tiers, policy, std::move(store));
  }

  std::string description() const override { return fmt::format("{} ({})", name_, context_.runtime().chip().name); }

  void audit(ops::Audit& audit) override {
    audit.planned_shared_bytes = static_cast<int64_t>(context_.runtime().chip().shared_bytes);
    context_.storage().set_audit(audit);
  }

  ops::Rows make_rows(int width) override { return context_.make_rows(width); }
  std::unique_ptr<ops::Read> make(const ops::NormWeights& w) override { return make_norm(context_, w); }
  std::unique_ptr<ops::Read> make(const ops::HyperWeights& w) override { return make_hyper_read(context_, w); }
  std::unique_ptr<ops::Injection> make(const ops::NgramWeights& w) override { return make_ngram(context_, kept_, w); }
  std::unique_ptr<ops::Block> make(const ops::DeltaNetWeights& w) override {
    return make_delta_net(context_, kept_, w);
  }
  std::unique_ptr<ops::Block> make(const ops::AttentionWeights& w) override {
    return make_attention(context_, kept_, host_cache_, w);
  }
  std::unique_ptr<ops::Block> make(const ops::FeedForwardWeights& w) override { return make_feed_forward(context_, w); }
  std::unique_ptr<ops::Block> make(const ops::MixtureWeights& w) override {
    int* const uses = context_.storage().allocate<int>(std::ssize(w.experts));
    expert_uses_.emplace_back(uses, w.experts.size());
    return make_mixture(context_, w, tiers_.get(), uses);
  }
  std::unique_ptr<ops::Join> make(const ops::JoinWeights& w) override { return make_join(context_, kept_, w); }
  std::unique_ptr<ops::Head> make_head(const MatrixView& w) override { return gpu::make_head(context_, w); }

  void finish_loading() override {
    if (tiers_ && tiers_->empty()) tiers_.reset();
    if (tiers_) tiers_->fill_cache();
    context_.expect_pages(kept_.pages.firsts());
    host_cache_.finish_loading();
    context_.finish_loading();
    if (tiers_) tiers_->connect();
    if (context_.runtime().chip().only_counts) return;
    ferry_.emplace(context_.runtime(), std::max(state_bytes(), page_bytes()));
  }

  std::byte* inbox() override { return context_.inbox(); }

  void run(const ops::Step& step, const std::function<void()>& operations) override {
    if (std::exchange(unfinished_, false)) context_.runtime().finish();
    context_.begin(step);
    ExpertTiers* const tiers = step.mixed_rows() > 0 ? tiers_.get() : nullptr;
    if (tiers != nullptr) tiers->begin_step(step);
    Plan direct;
    const bool replays = step.path == ops::Path::decode && policy_.graph.value_or(!context_.runtime().chip().amd) &&
                         (tiers == nullptr || tiers->allows_graphs()) && is_worth_recording(step);
    Plan& plan = replays ? plan_for(step) : direct;
    if (!plan.replay) {
      plan.stages.clear();
      context_.trace(times_ != nullptr ? &plan.stages : nullptr, ends_);
      if (replays) {
        plan.replay = context_.runtime().record(operations);
      } else {
        operations();
      }
      context_.trace(nullptr, {});
    }
    if (replays) plan.replay();
    if (tiers != nullptr) {
      tiers->end_step(step);
    } else if (step.mixed_rows() > 0) {
      context_.runtime().finish();
    } else {
      unfinished_ = true;
    }
    context_.check_ngrams();
    if (times_ != nullptr) add_times(step.path, plan.stages);
  }

  void embed(const ops::Step& step, const ops::Residual& residual) override {
    unpack_rows(context_, step.embeddings, context_.step().embeddings,
                {.values = residual.update.values, .width = residual.update.width});
    context_.launch({"tables"}, kernels::StartStreams{.streams = streams_of(residual)}, {step.rows()});
  }

  void narrow(const ops::Step& step, const ops::Residual& residual) override {
    const kernels::NarrowStreams task{.step = context_.step().layout,
                                      .streams = streams_of(residual),
                                      .outputs = static_cast<int>(step.outputs.size())};
    context_.launch({"draft.narrow"}, task,
                    {ceil_div(task.streams.width, kSpanValues * task.kMaxTeams), task.streams.count});
  }

  void write(ops::Path path, std::span<const float> values, const ops::Rows& rows) override {
    context_.need_rows(path, static_cast<int>(values.size()) / rows.width);
    context_.runtime().copy(rows.values, values.data(), values.size_bytes());
    if (rows.width % kTileRows == 0) {
      unpack_rows(context_, {TensorType::F32, rows.width, static_cast<int>(values.size()) / rows.width},
                  reinterpret_cast<const std::byte*>(rows.values), context_.input(rows, path));
    }
    context_.runtime().finish();
  }

  void read(const ops::Rows& rows, std::span<float> values) override {
    context_.runtime().copy(values.data(), rows.values, values.size_bytes());
    context_.runtime().finish();
  }

  std::shared_ptr<float> make_parcel(int64_t values) override {
    const std::shared_ptr<std::byte> pinned = context_.runtime().allocate_host(values * sizeof(float));
    return {pinned, reinterpret_cast<float*>(pinned.get())};
  }

  int64_t memory_bytes() const override { return context_.storage().bytes() + (tiers_ ? tiers_->device_bytes() : 0); }

  ops::MemoryNeeds memory_needs() const override {
    const Storage& storage = context_.storage();
    if (!tiers_) return {.fixed_bytes = storage.bytes(), .host_bytes = storage.host_bytes()};
    return {storage.bytes(), tiers_->budget().expert_bytes(), tiers_->budget().least_bytes(), storage.host_bytes()};
  }

  ops::KvTraffic kv_traffic() override { return host_cache_.traffic(); }

  std::optional<ops::TierStatistics> tier_statistics() const override {
    return tiers_ ? std::optional(tiers_->statistics()) : std::nullopt;
  }

  std::vector<ops::LayerCensus> expert_census() override {
    std::vector<ops::LayerCensus> layers;
    for (const std::span<int> uses : expert_uses_) {
      layers.push_back({std::vector(uses.size(), ops::ExpertPlace::gpu), std::vector<uint32_t>(uses.size())});
      context_.runtime().copy(layers.back().uses.data(), uses.data(), uses.size_bytes());
    }
    context_.runtime().finish();
    for (int l = 0; tiers_ && l < std::ssize(layers); ++l) tiers_->find_places(l, layers[l].places);
    return layers;
  }

  std::vector<ops::ExpertStore*> expert_stores() override {
    if (!tiers_ || tiers_->store() == nullptr) return {};
    return {tiers_->store()};
  }

  /// Sweeps the largest allocation, which for a large model is many times the cache.
  double measure_bandwidth() override {
    constexpr int kBlocks = 1024, kSweeps = 16;
    const std::span<const std::byte> memory = context_.storage().largest();
    const int64_t pass_bytes = int64_t{kBlocks} * kernels::Sweep::kMaxTeams * 32 * 16 * kernels::Sweep::kInFlight;
    const kernels::Sweep task{.memory = memory.data(),
                              .bytes = std::ssize(memory) / pass_bytes * pass_bytes,
                              .sink = reinterpret_cast<uint32_t*>(ends_.data())};
    const std::function<void()> sweeps = context_.runtime().record([&] {
      for (int i = 0; i < kSweeps; ++i) context_.launch({}, task, {kBlocks});
    });
    double best = INFINITY;
    for (int attempt = 0; attempt < 3; ++attempt) {
      const Stopwatch stopwatch;
      sweeps();
      context_.runtime().finish();
      best = std::min(best, stopwatch.seconds());
    }
    return kSweeps * static_cast<double>(task.bytes) / best;
  }

  std::vector<ops::StageTime> profile(const std::function<void()>& work) override {
    std::vector<ops::StageTime> times;
    times_ = &times;
    const std::shared_ptr<void> stop(nullptr, [&](void*) { times_ = nullptr; });
    work();
    return times;
  }

 private:
  const ops::Kept& kept() const override { return kept_; }

  void save(const ops::Regions& regions, int index, std::span<std::byte> saved) override {
    ferry_.value().save(regions, index, saved);
  }

  void load(const ops::Regions& regions, int index, std::span<const std::byte> saved) override {
    regions.check(index, saved);
    if (&regions == &kept_.pages) {
      context_.need_page(index);
      host_cache_.forget_page(index);
    }
    ferry_.value().load(regions, index, saved);
  }

  Shape shape_of(const ops::Step& step) const {
    return {.draft = step.draft,
            .rows = step.rows(),
            .runs = step.runs.size(),
            .outputs = step.outputs.size(),
            .late_ngrams = step.await_ngrams != nullptr,
            .guesses_for_store = tiers_ && step.mixed_rows() > 0 && tiers_->guesses_for_store(),
            .traced = times_ != nullptr,
            .tuning_revision = policy_.tuning ? policy_.tuning->revision() : 0};
  }

  /// With an expert cache a kernel waits for the host, which then had better make no calls to the driver.
  bool is_worth_recording(const ops::Step& step) {
    return step.runs.size() == 1 || tiers_ || times_ != nullptr || ++sightings_[shape_of(step)] > kStepsBeforeRecording;
  }

  Plan& plan_for(const ops::Step& step) {
    Plan& plan = plans_[shape_of(step)];
    plan.last_used = ++replays_;
    if (plans_.size() > kMostPlans) {
      plans_.erase(std::ranges::min_element(plans_, {}, [](const auto& entry) { return entry.second.last_used; }));
    }
    return plan;
  }

  /// Kernels overlap, so a stage's time is from the end of the one before to its own end.
  void add_times(ops::Path path, const std::vector<Stage>& stages) {
    std::vector<uint64_t> ends(stages.size());
    context_.runtime().copy(ends.data(), ends_.data(), ends.size() * sizeof(uint64_t));
    context_.runtime().finish();
    for (size_t i = 0; i < stages.size(); ++i) {
      auto time =
          std::ranges::find_if(*times_, [&](const auto& t) { return t.path == path && t.name == stages[i].name; });
      if (time == times_->end()) time = times_->insert(time, {path, std::string(stages[i].name)});
      ++time->calls;
      time->bytes += stages[i].bytes;
      if (i > 0) time->seconds += 1e-9 * static_cast<double>(static_cast<int64_t>(ends[i] - ends[i - 1]));
    }
  }

  std::string name_;
  Context context_;
  ops::Kept kept_;
  HostCache host_cache_{context_};
  std::optional<Ferry> ferry_;
  bool unfinished_ = false;  ///< a step that leaves nothing to read is not waited for until the next one starts
  Policy policy_;
  std::unique_ptr<ExpertTiers> tiers_;  ///< null if all experts are resident
  std::vector<std::span<int>> expert_uses_;
  std::span<uint64_t> ends_;
  std::map<Shape, Plan> plans_;
  std::map<Shape, int64_t> sightings_;
  int64_t replays_ = 0;
  std::vector<ops::StageTime>* times_ = nullptr;
};

}  // namespace

std::unique_ptr<ops::Device> make_device(std::string name, std::unique_ptr<Runtime> runtime,
                                         const ops::Capacity& capacity, const Policy& policy, const ops::Tiers& tiers,
                                         std::shared_ptr<ops::ExpertStore> store) {
  return std::make_unique<GpuDevice>(std::move(name), std::move(runtime), capacity, policy, tiers, std::move(store));
}

}  // namespace terrace::gpu
