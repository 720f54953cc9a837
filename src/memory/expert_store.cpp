#include "memory/expert_store.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/stopwatch.h"
#include "memory/speed_trial.h"
#include "memory/store_memory.h"
#include "memory/store_wishes.h"

namespace terrace {
namespace {

using ops::ExpertId;
using ops::StepKind;

/// If the average expert has so many of a prompt's rows, nearly all are wanted, and reading need not wait for routing.
constexpr int kRowsForSweep = 16;
/// Experts under way while the store is filled.
constexpr int kFillingDepth = 32;
/// The chance that a guess needs while the disk has no whole expert to read, and while it has one. Two nearly fill it,
/// and more would only hold up what is needed first.
constexpr std::array kLeastChances = {0.4, 0.75};
/// A wrong guess was nearly chosen, and is likely to be soon. It counts as this many uses.
constexpr double kNearMissUses = 0.5;
constexpr int kReviewedSlots = 256;

class DiskStore final : public ops::ExpertStore {
 public:
  explicit DiskStore(StoreOptions options)
      : options_(std::move(options)), stored_(options_.files), memory_(stored_, options_.method) {}

  void add_layer(const ops::MixtureWeights& weights) override { stored_.add_layer(weights); }

  std::span<const std::byte> allocate() override {
    int experts_per_token = 0;
    for (const Layer& layer : stored_.layers()) experts_per_token += layer.used;
    books_ = {memory_.allocate(options_.bytes), stored_.count(), experts_per_token};
    slots_.resize(books_.count());
    visited_in_.resize(stored_.count());
    statistics_.slots = books_.count();
    statistics_.experts = stored_.count();
    statistics_.method = fmt::format("{} reads by {}", stored_.is_direct() ? "direct" : "buffered", queue_.method());
    return memory_.bytes();
  }

  void fill() override {
    std::vector<float> history = options_.history();
    history.resize(stored_.count());
    std::vector<ExpertId> order;
    for (int number = 0; number < stored_.count(); ++number) order.push_back(stored_.id(number));
    // Without a history, every layer gets the same share.
    std::ranges::stable_sort(order, {},
                             [&](ExpertId id) { return std::pair(-history[stored_.number(id)], id.expert); });

    Lock lock(mutex_);
    for (int filled = 0; const ExpertId id : order) {
      const int number = stored_.number(id);
      if (books_.ranking().on_device(number)) {
        // If it comes back, it outranks the store's own first contents.
        books_.rerank(number, [&](StoreRanking& ranking) { ranking.favour(number, 0); });
        continue;
      }
      if (books_.slot_of(number) != kNone) continue;
      while (failure_.empty() && (memory_.experts_under_way() >= kFillingDepth || victim_for(id) == kNone)) await(lock);
      if (!failure_.empty()) break;
      const int victim = books_.expert_in(victim_for(id));
      if (victim != kNone && !books_.ranking().on_device(victim)) continue;
      const double share = static_cast<double>(++filled) / books_.count();
      books_.rerank(number, [&](StoreRanking& ranking) { ranking.favour(number, share); });
      start_read(id, Need::loading);
      if (filled % kFillingDepth == 0) options_.progress(share);
    }
    while (failure_.empty() && queue_.pending() > 0) await(lock);
    lock.unlock();
    check();
  }

  void begin_step(StepKind kind, int rows) override {
    const Lock lock(mutex_);
    collect();
    stop_reading_ahead(INT32_MAX);
    ++step_;
    kind_ = kind;
    rows_ = rows;
    failure_.clear();
    guesses_ = kind == StepKind::decode && options_.guesses.value_or(trial_.is_on());
    step_time_ = {};
    step_reads_ = 0;
    books_.review(kReviewedSlots);
    if (kind == StepKind::prompt) begin_prompt();
  }

  bool visit(int layer, std::span<const int32_t> wanted, const Use& use) override {
    Lock lock(mutex_);
    if (!failure_.empty()) return false;
    collect();
    stop_reading_ahead(layer);
    if (kind_ == StepKind::decode) wishes_.settle(layer, wanted);
    Visit visit(*this, layer, wanted, lock);
    while (failure_.empty() && visit.start_reads()) {
      read_ahead();
      if (!visit.use_group(use)) await(lock);
      collect();
    }
    return failure_.empty();
  }

  std::span<const ops::FeedForwardWeights> experts(int layer) const override { return memory_.experts(layer); }

  void expect(int layer, std::span<const int32_t> wanted) override {
    const Lock lock(mutex_);
    collect();
    stop_reading_ahead(layer);
    wishes_.wish(layer, wanted);
    let_go([&](const Ahead& ahead) {
      return ahead.id.layer == layer && std::ranges::count(wanted, ahead.id.expert) == 0;
    });
    read_ahead();
  }

  bool wants_guesses() const override { return guesses_; }

  void guess(int from, int layer, std::span<const ops::ExpertGuess> guesses) override {
    const Lock lock(mutex_);
    stop_reading_ahead(from);
    missing_.clear();
    std::ranges::copy_if(guesses, std::back_inserter(missing_), [&](const ops::ExpertGuess& guess) {
      return is_wanting({layer, guess.expert});
    });
    wishes_.guess(layer, layer - from, stored_.layers()[layer].used, missing_);
  }

  void tend() override {
    const Lock lock(mutex_);
    collect();
    read_ahead();
  }

  void end_step(std::span<const ops::ExpertUse> uses) override {
    const Lock lock(mutex_);
    stop_reading_ahead(INT32_MAX);
    if (!failure_.empty()) return;
    // Counting a prompt's uses any earlier would let its first layers drive out its last.
    const double tokens_per_row = static_cast<double>(std::min(rows_, +StoreRanking::kPromptTokens)) / rows_;
    for (const auto& [id, rows] : uses) {
      const int number = stored_.number(id);
      if (books_.ranking().on_device(number)) continue;
      books_.rerank(number,
                    [&, share = rows * tokens_per_row](StoreRanking& ranking) { ranking.count(number, share); });
    }
    if (kind_ == StepKind::decode) trial_.add_step(rows_, step_time_.seconds(), step_reads_);
  }

  void check() const override {
    const Lock lock(mutex_);
    if (!failure_.empty()) fail("{}", failure_);
  }

  void set_on_device(ExpertId id, bool on_device) override {
    const Lock lock(mutex_);
    const int number = stored_.number(id);
    books_.rerank(number, [&](StoreRanking& ranking) { ranking.set_on_device(number, on_device); });
  }

  bool hold(ExpertId id) override {
    const Lock lock(mutex_);
    const int slot = books_.slot_of(stored_.number(id));
    if (!books_.can_spare(stored_.layers()[id.layer].pool)) return false;
    if (slot == kNone && queue_.pending() == 0) {
      count_decode_use(stored_.number(id));
      start_read(id, Need::background);
      memory_.submit();
    }
    if (slot == kNone || memory_.is_coming(slot)) return false;
    books_.hold(slot);
    return true;
  }

  void release(ExpertId id) override {
    const Lock lock(mutex_);
    books_.release(books_.slot_of(stored_.number(id)));
  }

  void offer(const std::function<void(ExpertId, bool)>& changed) override {
    const Lock lock(mutex_);
    books_.offer();
    books_.tell_offers([&](int number, bool is_offered) { changed(stored_.id(number), is_offered); });
  }

  void note_fetched(ExpertId id) override {
    set_on_device(id, true);
    const Lock lock(mutex_);
    count_traffic(id, false);
    count_decode_use(stored_.number(id));
  }

  void expect_write_backs() override {
    const Lock lock(mutex_);
    books_.expect_write_backs();
  }

  std::optional<Room> make_room(ExpertId id) override {
    const Lock lock(mutex_);
    const int number = stored_.number(id), pool = stored_.layers()[id.layer].pool;
    if (books_.slot_of(number) != kNone || !books_.can_spare(pool)) return std::nullopt;
    const int victim = books_.expert_in(victim_for(id));
    if (victim != kNone && books_.ranking().rank(victim) > books_.ranking().rank(number)) return std::nullopt;
    const int slot = books_.take(pool);
    slots_[slot] = {};
    return Room{slot, memory_.place_in(slot, id)};
  }

  /// A step may have read it from the disk meanwhile.
  void take_back(ExpertId id, const Room& room) override {
    const Lock lock(mutex_);
    if (const int number = stored_.number(id); books_.slot_of(number) == kNone) {
      books_.give(room.slot, number);
      memory_.put(room.slot, id);
    }
    books_.release(room.slot);
  }

  bool has(ExpertId id) const override {
    const Lock lock(mutex_);
    const int slot = books_.slot_of(stored_.number(id));
    return slot != kNone && !memory_.is_coming(slot);
  }

  ops::StoreStatistics statistics() const override {
    const Lock lock(mutex_);
    return statistics_;
  }

  double measure_disk() override { return stored_.measure_disk(options_.method); }

 private:
  using Layer = StoredExperts::Layer;
  using Lock = std::unique_lock<std::mutex>;
  static constexpr int kNone = StoreSlots::kNone;

  /// What a read is for. The first two fail their step if they fail. The others are tried again when they are needed.
  enum class Need { loading, visit, ahead, background };

  /// A slot has one hold for its read, one while it is in `ahead_`, and one for each other user.
  struct Slot {
    Need need = Need::loading;
    bool unused = false;  ///< since a decode step read it
  };

  /// Read ahead, and not yet visited.
  struct Ahead {
    ExpertId id;
    int slot;
  };

  /// Holds each of its experts from when it has a slot until it has been used.
  class Visit {
   public:
    Visit(DiskStore& store, int layer, std::span<const int32_t> wanted, Lock& lock)
        : store_(store), lock_(lock), layer_(layer), window_(store.books_.window(store.stored_.layers()[layer].pool)) {
      for (const int32_t expert : wanted) {
        if (!claim(expert)) absent_.push_back(expert);
      }
    }

    ~Visit() {
      if (!lock_.owns_lock()) lock_.lock();
      for (const Held& held : held_) {
        // If it fails now, that is no fault of a later step.
        store_.slots_[held.slot].need = Need::background;
        store_.books_.release(held.slot);
      }
    }

    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

    /// Returns whether any expert is still to be used.
    bool start_reads() {
      for (auto read = std::ranges::count(held_, true, &Held::missed); !absent_.empty() && read < window_; ++read) {
        if (!claim(absent_.front())) {
          if (store_.victim_for({layer_, absent_.front()}) == kNone) break;
          store_.start_read({layer_, absent_.front()}, Need::visit);
          claim(absent_.front());
        }
        absent_.pop_front();
      }
      return !held_.empty() || !absent_.empty();
    }

    /// Returns false if none is whole. A group is small enough that the disk does not run dry meanwhile.
    bool use_group(const Use& use) {
      constexpr int kLeastGroup = 32;
      const auto whole = std::ranges::stable_partition(held_, [&](const Held& held) { return is_coming(held); });
      const auto count = std::min<int64_t>(std::ssize(whole), std::max(kLeastGroup, window_ / 2));
      if (count == 0) return false;
      group_.clear();
      for (const Held& held : std::span(whole.begin(), count)) group_.push_back(held.expert);
      std::ranges::sort(group_);
      lock_.unlock();
      use(group_);
      lock_.lock();
      for (const Held& held : std::span(whole.begin(), count)) store_.books_.release(held.slot);
      held_.erase(whole.begin(), whole.begin() + count);
      return true;
    }

   private:
    struct Held {
      int expert, slot;
      bool missed;
    };

    bool is_coming(const Held& held) const { return store_.memory_.is_coming(held.slot); }

    /// Returns false if it has no slot.
    bool claim(int expert) {
      const int slot = store_.books_.slot_of(store_.stored_.number({layer_, expert}));
      if (slot == kNone) return false;
      store_.books_.hold(slot);
      held_.push_back({expert, slot, store_.note_visit({layer_, expert}, slot)});
      return true;
    }

    DiskStore& store_;
    Lock& lock_;
    int layer_, window_;
    std::deque<int32_t> absent_;
    std::vector<Held> held_;
    std::vector<int32_t> group_;
  };

  ops::StoreStatistics::Traffic& traffic() {
    return !kind_ ? loading_ : kind_ == StepKind::prompt ? statistics_.prompt : statistics_.decode;
  }

  int victim_for(ExpertId id) const { return books_.next_victim(stored_.layers()[id.layer].pool); }

  /// Whether this step would have to read it.
  bool is_wanting(ExpertId id) const {
    const int number = stored_.number(id);
    return books_.slot_of(number) == kNone && !books_.ranking().on_device(number) && visited_in_[number] != step_;
  }

  /// A step of the trunk or of the draft head, on the decode path.
  bool is_decoding() const { return kind_.value_or(StepKind::prompt) != StepKind::prompt; }

  void start_read(ExpertId id, Need need) {
    const Layer& layer = stored_.layers()[id.layer];
    const int number = stored_.number(id), slot = books_.take(layer.pool);
    books_.give(slot, number);
    books_.rerank(number, [&](StoreRanking& ranking) { ranking.set_passing(number, kind_ == StepKind::prompt); });
    slots_[slot] = {need, is_decoding()};
    memory_.read(slot, id);
    if (need == Need::ahead) {
      books_.hold(slot);
      ahead_.push_back({id, slot});
      statistics_.guesses += kind_ == StepKind::decode ? 1 : 0;
    }
    traffic().read_bytes += layer.expert_bytes;
  }

  /// Returns whether the expert was read for this step.
  bool note_visit(ExpertId id, int slot) {
    const int number = stored_.number(id);
    const bool was_ahead = let_go([&](const Ahead& ahead) { return ahead.slot == slot; });
    const bool missed = was_ahead || memory_.is_coming(slot);
    slots_[slot].need = Need::visit;
    visited_in_[number] = step_;
    count_traffic(id, missed);
    step_reads_ += missed ? 1 : 0;
    if (!is_decoding()) return missed;
    count_decode_use(number);
    statistics_.right_guesses += was_ahead ? 1 : 0;
    return missed;
  }

  void count_traffic(ExpertId id, bool read_for_this_step) {
    const bool was_unused = std::exchange(slots_[books_.slot_of(stored_.number(id))].unused, false);
    const bool early = was_unused && !read_for_this_step && is_decoding();
    const bool missed = read_for_this_step || early;
    ++(missed ? traffic().misses : traffic().hits);
    traffic().early_misses += early ? 1 : 0;
    traffic().missed_bytes += missed ? stored_.layers()[id.layer].expert_bytes : 0;
  }

  void count_decode_use(int number, double uses = 1) {
    books_.rerank(number, [&](StoreRanking& ranking) {
      ranking.set_passing(number, false);
      ranking.count(number, uses);
    });
  }

  void begin_prompt() {
    books_.withdraw_offers();
    for (int l = 0; l < std::ssize(stored_.layers()); ++l) {
      const Layer& layer = stored_.layers()[l];
      if (layer.draft || int64_t{rows_} * layer.used < int64_t{kRowsForSweep} * layer.count()) continue;
      std::vector<int32_t> all(layer.count());
      std::iota(all.begin(), all.end(), 0);
      wishes_.wish(l, all);
    }
    read_ahead();
  }

  std::optional<ExpertId> next_wish() const {
    const size_t under_way = kind_ == StepKind::prompt ? 0 : memory_.experts_under_way();
    return under_way < kLeastChances.size() ? wishes_.first(kLeastChances[under_way]) : std::nullopt;
  }

  /// Also submits the reads that others have started.
  void read_ahead() {
    while (const std::optional<ExpertId> id = failure_.empty() ? next_wish() : std::nullopt) {
      if (is_wanting(*id)) {
        const int pool = stored_.layers()[id->layer].pool;
        if (std::ssize(ahead_) >= books_.window(pool) || !books_.can_spare(pool)) break;
        start_read(*id, Need::ahead);
      }
      wishes_.remove(*id);
    }
    memory_.submit();
  }

  /// For the layers before this one.
  void stop_reading_ahead(int layer) {
    wishes_.pass(layer);
    const auto is_passed = [&](const Ahead& ahead) { return ahead.id.layer < layer; };
    for (const Ahead& ahead : ahead_) {
      if (kind_ == StepKind::decode && is_passed(ahead)) count_decode_use(stored_.number(ahead.id), kNearMissUses);
    }
    let_go(is_passed);
  }

  /// Returns whether there were any. They stay in the store until their slots are wanted.
  bool let_go(const std::function<bool(const Ahead&)>& chosen) {
    const auto rest = std::ranges::partition(ahead_, std::not_fn(chosen));
    for (const Ahead& ahead : rest) books_.release(ahead.slot);
    const bool any = !rest.empty();
    ahead_.erase(rest.begin(), rest.end());
    return any;
  }

  void collect() {
    memory_.collect([&](int slot, const std::string& error) {
      if (!error.empty()) {
        books_.vacate(slot);
        const Need need = slots_[slot].need;
        if (failure_.empty() && (need == Need::loading || need == Need::visit)) failure_ = error;
      }
      books_.release(slot);
    });
  }

  /// Until some read may have ended.
  void await(Lock& lock) {
    memory_.submit();
    if (queue_.pending() == 0) failure_ = "the experts in RAM are all in use";
    const Stopwatch stopwatch;
    const bool is_urgent = is_decoding();
    lock.unlock();
    is_urgent ? queue_.wait_eagerly() : queue_.wait();
    lock.lock();
    traffic().waiting_seconds += stopwatch.seconds();
    collect();
    if (failure_.empty()) failure_ = queue_.stall();
  }

  StoreOptions options_;
  StoredExperts stored_;
  StoreMemory memory_;
  const ReadQueue& queue_ = memory_.queue();
  mutable std::mutex mutex_;
  StoreSlots books_;
  std::vector<Slot> slots_;
  std::vector<int64_t> visited_in_;  ///< by expert: the last step that did
  SpeedTrial trial_;
  ops::StoreStatistics statistics_;
  ops::StoreStatistics::Traffic loading_;

  // The present step.
  int64_t step_ = 1;
  std::optional<StepKind> kind_;   ///< none while loading
  int rows_ = 1, step_reads_ = 0;  ///< the second counts those that were wanted
  bool guesses_ = false;
  Stopwatch step_time_;
  std::string failure_;
  StoreWishes wishes_;
  std::vector<ops::ExpertGuess> missing_;
  std::vector<Ahead> ahead_;
};

}  // namespace

std::unique_ptr<ops::ExpertStore> open_expert_store(StoreOptions options) {
  return std::make_unique<DiskStore>(std::move(options));
}

}  // namespace terrace
