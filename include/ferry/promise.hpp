#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include "ferry/detail/shared_wait.hpp"

// `Promise`, by which any thread completes a future. docs/tasks.md is the guide.

namespace ferry {
namespace detail {

template <class T>
class PromiseState final : public Synchronizer {
 public:
  using Synchronizer::Synchronizer;

  Future<T> make_future() { return (new ResultWait<T>(*this, "a promise"))->wait_in(waiting_); }

  bool set(Result<T>&& result) noexcept {
    bool taken = false;
    update([&] {
      auto* wait = waiting_.front<ResultWait<T>>();
      if (wait == nullptr) return;
      wait->give(std::move(result));
      settle(*wait);
      taken = was_set_ = true;
    });
    return taken;
  }

  bool is_abandoned() noexcept {
    bool abandoned = true;
    update([&] { abandoned = waiting_.length == 0 && !was_set_; });
    return abandoned;
  }

  void break_promise() noexcept {
    update([&] {
      if (waiting_.length > 0)
        fail_all(waiting_, Error(Errc::closed, "the promise was dropped without being set"));
    });
  }

 private:
  WaitList waiting_;
  bool was_set_ = false;
};

}  // namespace detail

/// The sending end of one result. Its calls work from any thread. Dropping it before `set` fails
/// its future with `closed`.
template <class T>
class Promise {
 public:
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise&&) noexcept = default;

  /// Completes the future with a value or an error. It drops `result` and returns false if the
  /// promise is abandoned, or has been set before.
  bool set(Result<T> result) const noexcept { return state().set(std::move(result)); }
  bool set() const noexcept
    requires std::is_void_v<T>
  {
    return set({});
  }

  /// Whether nobody waits any more: before `set`, the future was dropped, was cancelled or timed
  /// out, or its worker stopped.
  [[nodiscard]] bool is_abandoned() const noexcept { return state().is_abandoned(); }

 private:
  friend detail::Access;
  explicit Promise(std::shared_ptr<detail::PromiseState<T>> state) noexcept
      : state_(std::move(state)) {}

  [[nodiscard]] detail::PromiseState<T>& state() const noexcept {
    return detail::live(state_, "Promise");
  }

  std::shared_ptr<detail::PromiseState<T>> state_;
};

/// A promise and its future, which belongs to `worker` and fails with `closed` if that stops.
template <class T = void>
[[nodiscard]] std::pair<Promise<T>, Future<T>> make_promise(const Worker& worker) {
  auto state = detail::counted_handle(std::make_shared<detail::PromiseState<T>>(worker),
                                      [](auto& dropped) { dropped.break_promise(); });
  Future<T> future = state->make_future();
  return {detail::Access::make<Promise<T>>(std::move(state)), std::move(future)};
}

}  // namespace ferry
