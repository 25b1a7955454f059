#pragma once

#include <cstddef>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "ferry/detail/join.hpp"
#include "ferry/detail/task_scope.hpp"
#include "ferry/future.hpp"

// Waiting for several futures or tasks. docs/tasks.md is the guide.

namespace ferry {

// Over futures, both functions hand the futures back with their results still inside, so that
// dropping the combined future loses no message. A cancel or a timeout of the combined future is
// passed on to each of them.

/// Completes when all are ready; `wait()` on each then returns at once, in a task too.
template <class T, class E>
Future<std::vector<Future<T, E>>> when_all(std::vector<Future<T, E>> futures) {
  const std::size_t count = futures.size();
  return detail::join(std::move(futures), count, [](auto all) { return all; });
}

template <class... T, class... E>
Future<std::tuple<Future<T, E>...>> when_all(Future<T, E>... futures) {
  return detail::join(std::tuple(std::move(futures)...), sizeof...(T),
                      [](auto all) { return all; });
}

/// The futures that raced. The one at `index` is ready; the others go on.
template <class Futures>
struct Raced {
  Raced(std::size_t winner, Futures all) : index(winner), futures(std::move(all)) {}
  std::size_t index;
  Futures futures;
};

namespace detail {

template <class Futures>
Result<Raced<Futures>> pick_winner(Futures futures) {
  const auto operations = operations_of(futures);
  for (std::size_t index = 0; index < operations.size(); ++index) {
    if (operations[index]->done()) return Raced<Futures>(index, std::move(futures));
  }
  return Error(Errc::invalid_argument, "when_any needs at least one future");
}

}  // namespace detail

/// Completes when one is ready. An empty list is `invalid_argument`.
template <class T, class E>
Future<Raced<std::vector<Future<T, E>>>> when_any(std::vector<Future<T, E>> futures) {
  const std::size_t needed = futures.empty() ? 0 : 1;
  return detail::join(std::move(futures), needed, &detail::pick_winner<std::vector<Future<T, E>>>);
}

template <class... T, class... E>
  requires(sizeof...(T) > 0)
Future<Raced<std::tuple<Future<T, E>...>>> when_any(Future<T, E>... futures) {
  return detail::join(std::tuple(std::move(futures)...), 1,
                      &detail::pick_winner<std::tuple<Future<T, E>...>>);
}

// Over tasks, both are tasks themselves. Their children run side by side on the worker of the task
// that awaits them, and are destroyed before it, so they may refer to its variables. Futures may be
// among the arguments, if at least one is a task.

/// The task that ended first, and what it gave.
template <class R>
struct Winner {
  Winner(std::size_t its_index, R its_result) : index(its_index), result(std::move(its_result)) {}
  std::size_t index;
  R result;
};

namespace detail {

template <class Child>
struct ChildResult {};
template <class T>
struct ChildResult<Task<T>> : Flatten<T> {};
template <class T, class E>
struct ChildResult<Future<T, E>> : Flatten<Result<T, E>> {};
template <class Child>
using ResultOfChild = typename ChildResult<Child>::Type;
template <class Child>
using FutureOfChild = decltype(std::declval<TaskScope&>().start(std::declval<Child>()));

/// The result of the future at `index`, as that alternative of a variant.
template <class Variant, std::size_t Next = 0, class Futures>
Variant take_alternative(Futures& futures, std::size_t index) {
  if constexpr (Next + 1 < std::variant_size_v<Variant>) {
    if (index != Next) return take_alternative<Variant, Next + 1>(futures, index);
  }
  return Variant(std::in_place_index<Next>, TaskScope::take(std::get<Next>(futures)));
}

}  // namespace detail

/// Gives the result of each when all have ended. One that fails does not stop the others.
template <class... Children>
  requires(detail::is_task<Children> || ...)
Task<std::tuple<detail::ResultOfChild<Children>...>> when_all(Children... children) {
  const detail::Fiber& parent = co_await detail::ThisFiber();
  detail::TaskScope scope(parent.home(), detail::TaskScope::Until::all_end);
  std::tuple<detail::FutureOfChild<Children>...> futures{scope.start(std::move(children))...};
  static_cast<void>(co_await scope.ended());
  co_return std::apply(
      [](auto&... each) {
        return std::tuple<detail::ResultOfChild<Children>...>(detail::TaskScope::take(each)...);
      },
      futures);
}

template <class T>
Task<std::vector<detail::AsResult<T>>> when_all(std::vector<Task<T>> tasks) {
  std::vector<detail::AsResult<T>> results;
  if (tasks.empty()) co_return std::move(results);
  const detail::Fiber& parent = co_await detail::ThisFiber();
  detail::TaskScope scope(parent.home(), detail::TaskScope::Until::all_end);
  auto futures = scope.start_all(std::move(tasks));
  static_cast<void>(co_await scope.ended());
  results.reserve(futures.size());
  for (auto& future : futures) results.push_back(detail::take_result(future));
  co_return std::move(results);
}

/// Gives the result of the first to end, which may be a failure, as that alternative of a variant.
/// The other tasks are destroyed before they take another step, and the other futures are dropped.
/// If one of them is or awaits blocking work, or a foreign awaitable, this waits for that to end.
template <class... Children>
  requires(detail::is_task<Children> || ...)
Task<Winner<std::variant<detail::ResultOfChild<Children>...>>> when_any(Children... children) {
  using Variant = std::variant<detail::ResultOfChild<Children>...>;
  const detail::Fiber& parent = co_await detail::ThisFiber();
  detail::TaskScope scope(parent.home(), detail::TaskScope::Until::one_ends);
  std::tuple<detail::FutureOfChild<Children>...> futures{scope.start(std::move(children))...};
  static_cast<void>(co_await scope.ended());
  co_return Winner<Variant>(scope.first(),
                            detail::take_alternative<Variant>(futures, scope.first()));
}

/// For an empty list, the result is `invalid_argument`.
template <class T>
Task<Winner<detail::AsResult<T>>> when_any(std::vector<Task<T>> tasks) {
  using Outcome = detail::AsResult<T>;
  if (tasks.empty()) {
    const Error none(Errc::invalid_argument, "when_any needs at least one task");
    co_return Winner<Outcome>(0, typename Outcome::ErrorType(none));
  }
  const detail::Fiber& parent = co_await detail::ThisFiber();
  detail::TaskScope scope(parent.home(), detail::TaskScope::Until::one_ends);
  auto futures = scope.start_all(std::move(tasks));
  static_cast<void>(co_await scope.ended());
  co_return Winner<Outcome>(scope.first(), detail::take_result(futures[scope.first()]));
}

}  // namespace ferry
