#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "ferry/detail/spawn.hpp"

// The machinery behind `when_all` and `when_any` over tasks.

namespace ferry::detail {

/// A future keeps its result until the parent takes it, so that a parent that is destroyed before
/// that loses no message and no item.
template <class T, class E>
struct ReadyFuture {
  explicit ReadyFuture(Future<T, E> ready) noexcept : future(std::move(ready)) {}
  Future<T, E> future;
};

/// Runs tasks side by side, as children of the task in whose frame it lives. The children's frames
/// go before that task's, so they may refer to its variables.
class TaskScope : Immovable {
 public:
  enum class Until : std::uint8_t { all_end, one_ends };

  TaskScope(Executor& home, Until until);
  ~TaskScope();

  /// The child keeps the caller's `Origin`, with its deadline.
  template <class T>
  FutureOf<T> start(Task<T> task) {
    auto& child = add(std::move(task));
    child.enqueue();
    return future_of(child);
  }

  /// A future takes part through a task that waits for it. That waits from the start, so that the
  /// scope knows of work on another thread before any child can end.
  template <class T, class E>
  Future<ReadyFuture<T, E>> start(Future<T, E> future) {
    auto& child = add(until_ready(std::move(future)));
    home_.closed() ? child.enqueue() : child.run_now();
    return future_of(child);
  }

  /// These give the result of a child that has ended.
  template <class T, class E>
  static Result<T, E> take(Future<T, E>& child) noexcept {
    return take_result(child);
  }
  template <class T, class E>
  static Result<T, E> take(Future<ReadyFuture<T, E>>& child) noexcept {
    auto ready = take_result(child);
    if (!ready) return E(ready.error());
    return take_result(ready->future);
  }

  template <class T>
  std::vector<FutureOf<T>> start_all(std::vector<Task<T>> tasks) {
    std::vector<FutureOf<T>> futures;
    futures.reserve(tasks.size());
    for (Task<T>& task : tasks) futures.push_back(start(std::move(task)));
    return futures;
  }

  /// Await it after the last `start`. It is done when the frames of every child have gone, and
  /// their futures are ready by the time that the parent resumes.
  Future<void>& ended() noexcept { return ended_; }

  /// The index of the child that ended first.
  [[nodiscard]] std::size_t first() const noexcept;

 private:
  template <class T, class E>
  static Task<ReadyFuture<T, E>> until_ready(Future<T, E> future) {
    const UntilReady<T, E> ready{{&future, nullptr}};
    co_await ready;
    co_return ReadyFuture<T, E>(std::move(future));
  }

  template <class T>
  auto& add(Task<T> task) {
    auto make = [presence = next_presence()](Task<T> made) { return made; };
    auto* child = new Spawned<decltype(make), Task<T>>(home_, std::move(make), std::move(task));
    adopt(*child);
    return *child;
  }

  /// For the next child to keep with its frames. Releasing it tells the scope that they have gone.
  std::shared_ptr<void> next_presence();
  void adopt(SpawnedTask& child);

  Executor& home_;
  Ref<OperationBase> wait_;
  Future<void> ended_;
};

}  // namespace ferry::detail
