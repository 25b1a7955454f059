#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "core/runtime/loop.hpp"
#include "core/runtime/pending.hpp"
#include "ferry/task.hpp"

namespace ferry::detail {

/// Tasks of one loop that run side by side, and give their outcomes in the order in which they end.
/// Destroying the set cancels those that still run, which dropping their futures would not.
template <class T>
class TaskSet : Immovable {
 public:
  struct Ended {
    std::size_t index;  ///< Tasks are numbered from 0, as they are added.
    Result<T> outcome;
  };

  explicit TaskSet(Loop& loop) : loop_(loop) {}
  ~TaskSet() {
    for (Future<void>& task : tasks_) task.cancel();
  }

  void add(Future<T> task) {
    auto record = [shared = shared_, index = tasks_.size()](Result<T> outcome) {
      shared->ended.push_back({index, std::move(outcome)});
      finish_all<void>(shared->waiting, {});
    };
    tasks_.push_back(std::move(task).then(std::move(record)));
  }

  [[nodiscard]] std::size_t size() const noexcept { return tasks_.size(); }

  /// The next task to end, or nothing if none does within `limit`.
  Task<std::optional<Ended>> next(Nanoseconds limit) {
    if (shared_->ended.empty()) {
      auto* entry = new Pending<void>(loop_, "the wait for a task");
      shared_->waiting.push_back(*entry);
      static_cast<void>(co_await future_of(*entry).timeout(limit));
    }
    std::optional<Ended> ended;
    if (!shared_->ended.empty()) {
      ended.emplace(std::move(shared_->ended.front()));
      shared_->ended.pop_front();
    }
    co_return std::move(ended);
  }

 private:
  struct Shared {
    std::deque<Ended> ended;
    List<Pending<void>> waiting;
  };

  Loop& loop_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::vector<Future<void>> tasks_;
};

}  // namespace ferry::detail
