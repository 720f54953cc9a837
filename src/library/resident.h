#pragma once

#include <functional>
#include <future>
#include <memory>
#include <utility>

#include "server/work_queue.h"

namespace terrace::library {

/// An object that is made, used and destroyed on a thread of its own, since a GPU's runtime ties its state to one.
template <class T>
class Resident {
 public:
  explicit Resident(const std::function<std::unique_ptr<T>()>& make) : object_(start(make).get()) {}
  ~Resident() {
    start([this] { object_.reset(); }).wait();
  }

  /// Calls `work` with the object, after all earlier work.
  template <class Work>
  auto use(Work work) {
    return start([this, work = std::move(work)] { return work(*object_); });
  }

 private:
  template <class Task>
  auto start(Task task) {
    const auto packaged = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    auto result = packaged->get_future();
    thread_.post([packaged] { (*packaged)(); });
    return result;
  }

  server::WorkQueue thread_{1};
  std::unique_ptr<T> object_;
};

}  // namespace terrace::library
