#pragma once

#include <string_view>
#include <utility>

#include "ferry/future.hpp"

// Helpers that create operations and their futures.

namespace ferry::detail {

/// An operation that waits in a list until the list's owner finishes it. Cancelling it or dropping
/// its future takes it out. `what` names it in errors, and must be a literal.
template <class T>
class Pending : public Operation<T>, public ListNode<Pending<T>> {
 public:
  Pending(Executor& executor, std::string_view what) noexcept
      : Operation<T>(executor), what_(what) {}

  [[nodiscard]] std::string waits_for() const override { return std::string(what_); }

  void finish(Result<T> outcome) noexcept {
    this->unlink();
    this->store(std::move(outcome));
    this->mark_done(!std::is_void_v<T>);
  }

 protected:
  void on_cancel() noexcept override { finish(this->cancel_error(what_)); }
  void on_abandon() noexcept override { finish(this->cancel_error(what_)); }

 private:
  std::string_view what_;
};

template <class T>
void finish_all(List<Pending<T>>& waiting, const Result<T>& outcome) noexcept {
  while (Pending<T>* operation = waiting.pop_front()) operation->finish(outcome);
}

/// Any thread. Creates an `Op`, passes it to `begin` on the executor's thread, and returns its
/// future. The future does not exist before `begin` is queued, so no request can overtake it.
template <class Op, class Begin, class... Args>
auto launch(Executor& executor, Begin begin, Args&&... args) {
  auto* operation = new Op(executor, std::forward<Args>(args)...);
  operation->start([operation, begin = std::move(begin)]() mutable { begin(*operation); });
  return future_of(*operation);
}

/// Any thread. The future of what `function()` returns on the executor's thread.
template <class F>
auto call_on(Executor& executor, F function) {
  using Op = OperationOf<decltype(function())>;
  return launch<Op>(executor, [function = std::move(function)](Op& operation) mutable {
    operation.complete(function());
  });
}

/// Any thread. A future that has no operation. `fields` are for `Held::set`.
template <class T, class E = Error, class... Fields>
[[gnu::always_inline]] inline Future<T, E> holding(Executor& executor,
                                                   Fields&&... fields) noexcept {
  Future<T, E> future;
  Access::state(future).hold(executor, std::forward<Fields>(fields)...);
  return future;
}

/// Any thread. A future that is ready.
template <class T, class E = Error, class... Args>
[[gnu::always_inline]] inline Future<T, E> ready_future(Executor& executor, Args&&... args) {
  if constexpr (std::is_void_v<T> && sizeof...(Args) == 0) {
    return holding<T, E>(executor);
  } else {
    auto* operation = new Operation<T, E>(executor);
    operation->complete(std::forward<Args>(args)...);
    return future_of(*operation);
  }
}

/// Drops a future without logging its failure.
inline void ignore(Future<void> future) {
  if (!future.valid()) return;
  if (future.ready()) return static_cast<void>(take_result(future));
  std::move(future).then([](const Result<void>&) {}).detach();
}

}  // namespace ferry::detail
