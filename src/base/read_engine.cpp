#include "base/read_engine.h"

#include <liburing.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/error.h"

namespace terrace {
namespace {

class RingEngine final : public ReadEngine {
 public:
  RingEngine() {
    io_uring_params parameters{};
    parameters.flags = IORING_SETUP_CQSIZE;
    parameters.cq_entries = kMostResults;
    has_ring_ = io_uring_queue_init_params(kCallsAtOnce, &ring_, &parameters) == 0;
    // The plain read that is used here came with this feature, in Linux 5.6.
    usable_ = has_ring_ && (parameters.features & IORING_FEAT_RW_CUR_POS) != 0;
  }

  ~RingEngine() override {
    if (has_ring_) io_uring_queue_exit(&ring_);
  }

  bool usable() const { return usable_; }
  std::string_view name() const override { return "io_uring"; }
  void add(const Call& call) override { backlog_.push_back(call); }

  /// What the system has no room for now goes with a later call.
  void submit() override {
    do {
      for (; !backlog_.empty() && io_uring_sq_space_left(&ring_) > 0; backlog_.pop_front()) {
        const Call& call = backlog_.front();
        io_uring_sqe* entry = io_uring_get_sqe(&ring_);
        io_uring_prep_read(entry, call.descriptor, call.to, static_cast<unsigned>(call.bytes), call.offset);
        entry->user_data = call.number;
      }
    } while (io_uring_sq_ready(&ring_) > 0 && io_uring_submit(&ring_) > 0);
  }

  void reap(std::vector<Result>& results) override {
    for (io_uring_cqe* entry = nullptr; io_uring_peek_cqe(&ring_, &entry) == 0; io_uring_cqe_seen(&ring_, entry)) {
      results.push_back({static_cast<int>(entry->user_data), entry->res});
    }
  }

  bool wait(std::chrono::milliseconds time) override {
    pollfd watched{ring_.ring_fd, POLLIN, 0};
    return poll(&watched, 1, static_cast<int>(time.count())) > 0;
  }

 private:
  static constexpr unsigned kCallsAtOnce = 128, kMostResults = 4096;

  io_uring ring_{};
  bool has_ring_, usable_;
  std::deque<Call> backlog_;
};

class ThreadEngine final : public ReadEngine {
 public:
  ThreadEngine() try {
    for (int i = 0; i < kThreads; ++i) threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  } catch (const std::system_error& error) {
    fail("cannot start threads to read from the disk: {}", error.what());
  }

  std::string_view name() const override { return "threads"; }

  void add(const Call& call) override {
    const std::lock_guard lock(mutex_);
    calls_.push_back(call);
    called_.notify_one();
  }

  void submit() override {}

  void reap(std::vector<Result>& results) override {
    const std::lock_guard lock(mutex_);
    results.insert(results.end(), results_.begin(), results_.end());
    results_.clear();
  }

  bool wait(std::chrono::milliseconds time) override {
    std::unique_lock lock(mutex_);
    const auto any = [&] { return !results_.empty(); };
    // Even a wait of no time would sleep for the timer's slack.
    return time.count() == 0 ? any() : ended_.wait_for(lock, time, any);
  }

 private:
  /// They mostly wait for the disk, so their number is a queue depth and not a count of cores.
  static constexpr int kThreads = 32;

  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (called_.wait(lock, stop, [&] { return !calls_.empty(); })) {
      const Call call = calls_.front();
      calls_.pop_front();
      lock.unlock();
      const ssize_t bytes = pread(call.descriptor, call.to, call.bytes, call.offset);
      const Result result{call.number, bytes < 0 ? -errno : bytes};
      lock.lock();
      results_.push_back(result);
      ended_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any called_;
  std::condition_variable ended_;
  std::deque<Call> calls_;
  std::vector<Result> results_;
  std::vector<std::jthread> threads_;
};

}  // namespace

std::unique_ptr<ReadEngine> open_ring_engine() {
  auto engine = std::make_unique<RingEngine>();
  if (!engine->usable()) return nullptr;
  return engine;
}

std::unique_ptr<ReadEngine> open_thread_engine() { return std::make_unique<ThreadEngine>(); }

}  // namespace terrace
