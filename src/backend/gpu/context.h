#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "backend/gpu/runtime/runtime.h"
#include "backend/gpu/step_buffer.h"
#include "backend/gpu/storage.h"
#include "backend/gpu/tuning.h"
#include "ops/device.h"

namespace terrace::gpu {

/// What a launch is counted under in a profile.
struct Stage {
  std::string_view name;
  int64_t bytes = 0;  ///< of weights and state
};

/// Hands out parts of the memory that all operations use in turn. With no memory it only measures.
class Workspace {
 public:
  explicit Workspace(std::byte* start = nullptr) : start_(start) {}

  template <class T>
  T* take(int64_t rows, int64_t width) {
    std::byte* part = start_ != nullptr ? start_ + used_ : nullptr;
    used_ += round_up<int64_t>(rows * width * sizeof(T), 256);
    return reinterpret_cast<T*>(part);
  }

  Columns columns(int64_t rows, int pitch) { return {take<float>(rows, pitch), pitch}; }

  int64_t used() const { return used_; }

 private:
  std::byte* start_;
  int64_t used_ = 0;
};

/// What the operations of one device share.
class Context {
 public:
  Context(std::unique_ptr<Runtime> runtime, const ops::Capacity& capacity)
      : runtime_(std::move(runtime)),
        storage_(*runtime_, capacity.encodes()),
        capacity_(capacity),
        prompt_rows_(capacity.rows) {}

  Runtime& runtime() const { return *runtime_; }
  Storage& storage() { return storage_; }
  const Storage& storage() const { return storage_; }
  const ops::Capacity& capacity() const { return capacity_; }

  /// Which of `ways` to make a launch in: 0, the default rule, unless `terrace tune` found a faster. See `Site`.
  int way(std::string_view kind, const Site::Sizes& sizes, int ways) const {
    return tuning_ != nullptr ? tuning_->way({std::string(kind), sizes}, ways) : 0;
  }
  /// Null for none. It outlives the context.
  void set_tuning(Tuning* tuning) { tuning_ = tuning; }

  /// While memory is lent, the prompt path has only the rows that its latest steps needed.
  int most_rows(ops::Path path) const {
    if (path == ops::Path::prompt) return prompt_rows_;
    return capacity_.encodes() ? 0 : std::min(capacity_.rows, capacity_.sequences * ops::kMaxWindow);
  }

  /// An operation's `lay_out(workspace, path)` takes its buffers, for the most rows of that path.
  template <class Operation>
  void reserve_for(const Operation& operation) {
    reserve([&](Workspace& workspace, ops::Path path) { operation.lay_out(workspace, path); });
  }

  template <class Operation>
  auto buffers_for(const Operation& operation, ops::Path path) const {
    Workspace workspace(workspace_);
    return operation.lay_out(workspace, path);
  }

  /// Each row of a step brings this many values from the token table, or from the n-gram table.
  void expect_embeddings(int width) { embedding_width_ = width; }
  void expect_ngrams(int width) { ngram_width_ = width; }
  /// Each of these is the first page of an array.
  void expect_pages(std::span<const std::span<std::byte>> firsts);
  /// Only the first `needed()` bytes of `memory` are in use. That may follow the two numbers of pages below.
  void expect_idle(std::span<std::byte> memory, std::function<int64_t()> needed) {
    scalable_.push_back({memory, std::move(needed)});
  }

  void finish_loading();

  /// From now on `idle_memory` is the borrower's. `changed` is called when that changes, and returns once the borrower
  /// has left what is no longer idle.
  void lend(std::function<void()> changed);
  /// What no step touches until a prompt has more than `most_rows`, or a sequence reaches a new page.
  std::vector<std::span<std::byte>> idle_memory() const;
  /// Takes back the memory for so many rows. A prompt's stays taken until the trunk's next decode step.
  void need_rows(ops::Path path, int rows);
  /// Takes back a page and all below it, for good.
  void need_page(int page);
  /// No page beyond these has been used, or none by a prompt since the trunk's last decode step.
  int reached_pages() const { return idle_changed_ ? reached_pages_ : capacity_.pages; }
  int prompt_pages() const { return idle_changed_ ? prompt_pages_ : capacity_.pages; }

  std::byte* inbox() const { return steps_->inbox(); }
  void begin(const ops::Step& step);
  const SentStep& step() const { return step_; }
  /// Launches after this one are queued only once the step's late n-gram rows have come.
  void await_ngrams() const {
    runtime_->interject([this] { steps_->await_ngrams(); });
  }
  /// After the step.
  void check_ngrams() const { steps_->check_ngrams(); }

  ops::Rows make_rows(int width);
  /// The forms of `rows` that products on `path` read.
  Input input(const ops::Rows& rows, ops::Path path) const;
  History make_history(int rows_read, int width);

  template <class Task>
  void launch(const Stage& stage, const Task& task, Grid grid, size_t shared_bytes = 0, int teams = Task::kMaxTeams) {
    if (ops::Audit* audit = storage_.audit()) {
      audit->launches.push_back({Task::kName,
                                 {grid.x, grid.y, grid.z},
                                 32 * teams,
                                 32 * Task::kMaxTeams,
                                 static_cast<int64_t>(shared_bytes)});
    }
    runtime_->launch(Task::kName, {grid, teams, shared_bytes}, std::as_bytes(std::span(&task, 1)), note(stage));
  }

  /// Until it is called with nulls, each launch adds its stage to `stages`, and writes its end to the same index of
  /// `ends`.
  void trace(std::vector<Stage>* stages, std::span<uint64_t> ends) {
    traced_ = stages;
    ends_ = ends;
  }

 private:
  /// Memory of which only the first `needed()` bytes are in use.
  struct Scalable {
    std::span<std::byte> memory;
    std::function<int64_t()> needed;
  };

  void reserve(const std::function<void(Workspace&, ops::Path)>& lay_out);
  /// The next of the few numbers of rows that the workspace is measured for.
  int rounded_rows(int rows) const;
  int rows_in_use() const { return std::max(prompt_rows_, most_rows(ops::Path::decode)); }
  /// Raises `pages` beyond `page`, and tells the borrower.
  void take_back(int& pages, int page);
  uint64_t* note(const Stage& stage);
  int64_t span_bytes(int width) const;

  std::unique_ptr<Runtime> runtime_;
  Storage storage_;
  ops::Capacity capacity_;
  Tuning* tuning_ = nullptr;
  int prompt_rows_, reached_pages_ = 0, prompt_pages_ = 0;
  std::map<int, int64_t> workspace_bytes_;  ///< by `prompt_rows_`
  std::byte* workspace_ = nullptr;
  std::vector<Scalable> scalable_;
  std::function<void()> idle_changed_;
  int embedding_width_ = 0, ngram_width_ = 0;
  std::unique_ptr<StepBuffer> steps_;
  SentStep step_;
  std::vector<Stage>* traced_ = nullptr;
  std::span<uint64_t> ends_;
};

/// Rows that one of an operation's kernels writes and a product reads.
class Intermediate {
 public:
  /// Each row of a step has `per_row` of them.
  Intermediate(Context& context, int width, int per_row = 1);

  Input take(Workspace& workspace, ops::Path path) const;

 private:
  const Context& context_;
  int width_, per_row_;
  RoundedSpan* spans_;  ///< outside the workspace, since their padding must stay zero
};

Streams streams_of(const ops::Residual& residual);

}  // namespace terrace::gpu
