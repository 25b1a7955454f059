#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "ferry/detail/queue_state.hpp"

// `Queue`, which passes items between tasks and threads. docs/tasks.md is the guide.

namespace ferry {

/// A failed push, with the item that it was given.
template <class T>
struct PushError : Error {
  explicit PushError(const Error& error) noexcept : Error(error) {}
  PushError(const Error& error, T unqueued) noexcept : Error(error), item(std::move(unqueued)) {}

  /// Empty only if the push itself has not failed, as when `wait` gives `would_deadlock`.
  std::optional<T> item;
};

/// A bounded queue for any number of producers and consumers, on any threads. Items leave in the
/// order in which they came, and waiting calls are served in theirs. Its futures belong to
/// `worker`, and those that must wait fail with `closed` once that has stopped.
///
/// Dropping the last `Queue` handle closes it and destroys its items.
template <class T>
class Queue {
  using State = detail::QueueState<T>;

 public:
  /// A handle that can only push. When the last one is dropped the queue closes, so its consumers
  /// learn that the producers have gone, however those ended.
  class Sender {
   public:
    Sender(Sender&&) noexcept = default;
    Sender& operator=(Sender&&) noexcept = default;

    [[nodiscard]] Sender clone() const {
      static_cast<void>(state());
      return Sender(state_);
    }
    Future<void, PushError<T>> push(T item) const { return state().push(std::move(item)); }
    Result<void, PushError<T>> try_push(T item) const { return state().try_push(std::move(item)); }

   private:
    friend Queue;
    explicit Sender(std::shared_ptr<State> state) noexcept : state_(std::move(state)) {}
    [[nodiscard]] State& state() const noexcept { return detail::live(state_, "Queue::Sender"); }

    std::shared_ptr<State> state_;
  };

  /// With a `capacity` of 0, every push and pop is `invalid_argument`.
  Queue(const Worker& worker, std::size_t capacity)
      : state_(detail::counted_handle(std::make_shared<State>(worker, capacity),
                                      [](State& queue) { queue.drop_queue(); })) {}
  Queue(Queue&&) noexcept = default;
  Queue& operator=(Queue&&) noexcept = default;

  [[nodiscard]] Queue clone() const {
    static_cast<void>(state());
    return Queue(state_);
  }

  [[nodiscard]] Sender sender() const {
    state().add_sender();
    return Sender(
        detail::counted_handle(std::static_pointer_cast<State>(state_->shared_from_this()),
                               [](State& queue) { queue.drop_sender(); }));
  }

  /// Done when the item is in the queue. Dropping the future of a push that still waits for room
  /// withdraws the push, and destroys the item.
  Future<void, PushError<T>> push(T item) const { return state().push(std::move(item)); }

  /// The oldest item. A pop that is cancelled or times out has taken none, and one whose future is
  /// dropped puts its item back.
  Future<T> pop() const { return state().pop(); }

  /// These never wait. A full queue is `queue_full`, and an empty one `not_found`.
  Result<void, PushError<T>> try_push(T item) const { return state().try_push(std::move(item)); }
  Result<T> try_pop() const { return state().try_pop(); }

  [[nodiscard]] std::size_t size() const noexcept { return state().size(); }

  /// Pushes fail with `closed`, also those that wait. Pops get the remaining items, and then fail.
  void close() const noexcept { state().close(); }

 private:
  explicit Queue(std::shared_ptr<State> state) noexcept : state_(std::move(state)) {}
  [[nodiscard]] State& state() const noexcept { return detail::live(state_, "Queue"); }

  std::shared_ptr<State> state_;
};

}  // namespace ferry
