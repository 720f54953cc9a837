#include "backend/gpu/context.h"

#include <bit>
#include <utility>

namespace terrace::gpu {

void Context::reserve(const std::function<void(Workspace&, ops::Path)>& lay_out) {
  int64_t most = 0;
  for (prompt_rows_ = 0;; prompt_rows_ = rounded_rows(prompt_rows_ + 1)) {
    Workspace measured;
    lay_out(measured, prompt_rows_ > 0 ? ops::Path::prompt : ops::Path::decode);
    most = workspace_bytes_[prompt_rows_] = std::max({most, measured.used(), workspace_bytes_[prompt_rows_]});
    if (prompt_rows_ == capacity_.rows) return;
  }
}

int Context::rounded_rows(int rows) const {
  return std::min(capacity_.rows, static_cast<int>(std::bit_ceil<unsigned>(std::max(rows, kPromptRows))));
}

void Context::expect_pages(std::span<const std::span<std::byte>> firsts) {
  for (const std::span<std::byte> first : firsts) {
    if (storage_.is_on_host(first.data())) continue;
    scalable_.push_back({std::span(first.data(), capacity_.pages * first.size()),
                         [this, bytes = std::ssize(first)] { return reached_pages_ * bytes; }});
  }
}

void Context::finish_loading() {
  storage_.finish_uploads();
  const int64_t bytes = workspace_bytes_[capacity_.rows];
  workspace_ = storage_.allocate<std::byte>(bytes);
  scalable_.push_back({std::span(workspace_, bytes), [this] { return workspace_bytes_[prompt_rows_]; }});
  steps_ = std::make_unique<StepBuffer>(*runtime_, storage_, capacity_, int64_t{4} * (embedding_width_ + ngram_width_));
  scalable_.push_back({std::span(steps_->memory(), steps_->bytes_for(capacity_.rows)),
                       [this] { return steps_->bytes_for(rows_in_use()); }});
  runtime_->finish();
}

void Context::lend(std::function<void()> changed) {
  prompt_rows_ = 0;
  idle_changed_ = std::move(changed);
}

std::vector<std::span<std::byte>> Context::idle_memory() const {
  std::vector<std::span<std::byte>> idle;
  for (const auto& [memory, needed] : scalable_) idle.push_back(memory.subspan(needed()));
  return idle;
}

void Context::need_rows(ops::Path path, int rows) {
  if (path == ops::Path::decode || rows <= prompt_rows_ || !idle_changed_) return;
  prompt_rows_ = rounded_rows(rows);
  idle_changed_();
}

void Context::need_page(int page) { take_back(reached_pages_, page); }

void Context::take_back(int& pages, int page) {
  // Each change costs the borrower a millisecond or two.
  constexpr int kPagesAtOnce = 4;
  if (page < pages || page >= capacity_.pages || !idle_changed_) return;
  pages = std::min(capacity_.pages, round_up(page + 1, kPagesAtOnce));
  idle_changed_();
}

void Context::begin(const ops::Step& step) {
  need_rows(step.path, step.rows());
  // A draft step may read the rows that a prompt left.
  if (step.path == ops::Path::decode && !step.draft && idle_changed_ && std::exchange(prompt_rows_, 0) > 0) {
    prompt_pages_ = 0;
    idle_changed_();
  }
  int highest = -1;
  for (const ops::Run& run : step.runs) {
    // The draft head caches one place ahead.
    const size_t reached = std::min<size_t>((run.position + run.count) / ops::kPageTokens + 1, run.pages.size());
    for (const int page : run.pages.first(reached)) highest = std::max(highest, page);
  }
  need_page(highest);
  if (step.path == ops::Path::prompt && storage_.host_bytes() > 0) take_back(prompt_pages_, highest);
  step_ = steps_->send(step, reached_pages());
}

int64_t Context::span_bytes(int width) const {
  return int64_t{most_rows(ops::Path::decode)} * ceil_div(width, kSpanValues) * int64_t{sizeof(RoundedSpan)};
}

ops::Rows Context::make_rows(int width) {
  const auto allocate = [&](int64_t fixed_bytes, int64_t row_bytes) {
    const int64_t bytes = fixed_bytes + capacity_.rows * row_bytes;
    scalable_.push_back({std::span(storage_.allocate<std::byte>(bytes), bytes),
                         [=, this] { return fixed_bytes + rows_in_use() * row_bytes; }});
    return scalable_.back().memory.data();
  };
  return {reinterpret_cast<float*>(allocate(0, int64_t{4} * width)), width,
          allocate(span_bytes(width), int64_t{2} * width)};
}

Input Context::input(const ops::Rows& rows, ops::Path path) const {
  auto* rounded = static_cast<std::byte*>(rows.rounded);
  if (path == ops::Path::decode) return {rows.values, reinterpret_cast<RoundedSpan*>(rounded), nullptr, rows.width};
  return {rows.values, nullptr, reinterpret_cast<uint16_t*>(rounded + span_bytes(rows.width)), rows.width};
}

History Context::make_history(int rows_read, int width) {
  const int length = rows_read + ops::kMaxWindow;
  return {storage_.allocate<float>(int64_t{capacity_.sequences} * length * width), length, width};
}

uint64_t* Context::note(const Stage& stage) {
  if (traced_ == nullptr || traced_->size() == ends_.size()) return nullptr;
  traced_->push_back(stage);
  return &ends_[traced_->size() - 1];
}

Intermediate::Intermediate(Context& context, int width, int per_row)
    : context_(context),
      width_(width),
      per_row_(per_row),
      spans_(context.storage().allocate<RoundedSpan>(int64_t{context.most_rows(ops::Path::decode)} * per_row *
                                                     ceil_div(width, kSpanValues))) {}

Input Intermediate::take(Workspace& workspace, ops::Path path) const {
  const int64_t rows = int64_t{context_.most_rows(path)} * per_row_;
  if (path == ops::Path::decode) return {workspace.take<float>(rows, width_), spans_, nullptr, width_};
  return {nullptr, nullptr, workspace.take<uint16_t>(rows, width_), width_};
}

Streams streams_of(const ops::Residual& residual) {
  return {residual.streams.values, residual.gains.values, residual.update.values,
          residual.streams.width / residual.update.width, residual.update.width};
}

}  // namespace terrace::gpu
