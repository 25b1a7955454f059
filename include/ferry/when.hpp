#pragma once

#include <cstddef>
#include <tuple>
#include <utility>
#include <vector>

#include "ferry/detail/join.hpp"
#include "ferry/future.hpp"

// Waiting for several futures. Both functions hand the futures back with their results still
// inside, so that dropping the combined future loses no message. A cancel or a timeout of the
// combined future is passed on to each of them.

namespace ferry {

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

}  // namespace ferry
