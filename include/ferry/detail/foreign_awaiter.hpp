#pragma once

#include <coroutine>
#include <exception>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "ferry/detail/external_work.hpp"
#include "ferry/detail/fiber.hpp"

// Lets a task await the awaitables of other libraries. Those resume a coroutine on a thread of
// their own choice, so they are given a relay coroutine, which only wakes the task on its worker.

namespace ferry::detail {

template <class A>
concept HasMemberAwait =
    requires(A&& awaitable) { std::forward<A>(awaitable).operator co_await(); };
template <class A>
concept HasFreeAwait = requires(A&& awaitable) { operator co_await(std::forward<A>(awaitable)); };

template <class A>
concept ForeignAwaitable =
    HasMemberAwait<A> || HasFreeAwait<A> || requires(A& awaiter) { awaiter.await_ready(); };

template <class A>
decltype(auto) awaiter_of(A&& awaitable) {
  if constexpr (HasMemberAwait<A>) {
    return std::forward<A>(awaitable).operator co_await();
  } else if constexpr (HasFreeAwait<A>) {
    return operator co_await(std::forward<A>(awaitable));
  } else {
    return static_cast<A&>(awaitable);
  }
}

class ForeignWait final : public ExternalWork<void> {
 public:
  using ExternalWork::ExternalWork;
  [[nodiscard]] std::string waits_for() const override { return "another library's awaitable"; }
};

/// A coroutine that starts at once, and that nobody awaits.
struct Relay {
  // NOLINTNEXTLINE(readability-identifier-naming): the language fixes this name.
  struct promise_type {
    Relay get_return_object() noexcept { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() noexcept {}
    void unhandled_exception() noexcept { std::terminate(); }
  };
};

/// It lives in the task's frame, which is kept until the relay has ended.
template <class A>
class ForeignAwaiter : Immovable {
 public:
  ForeignAwaiter(A&& awaitable, Fiber& fiber)
      : awaiter_(awaiter_of(std::forward<A>(awaitable))), fiber_(fiber) {}

  // What a cancelled task has been given, such as a lock, is taken so that it is released.
  ~ForeignAwaiter() {
    if (!resumed_) return;
    static_cast<void>(guarded({}, [this] { static_cast<void>(awaiter_.await_resume()); }));
  }

  bool await_ready() { return awaiter_.await_ready(); }

  void await_suspend(std::coroutine_handle<> frame, SourceLine line = SourceLine::here()) {
    auto* wait = new ForeignWait(fiber_.home());
    // nvcc takes an assignment to the future itself for a result that is ignored.
    Access::state(wait_) = FutureState<void, Error>(wait);
    relay(this, Ref<ForeignWait>(*wait));
    fiber_.await(*wait, frame, line);
  }

  decltype(auto) await_resume() {
    resumed_ = false;
    if (failure_) std::rethrow_exception(failure_);
    return awaiter_.await_resume();
  }

 private:
  struct Suspension {
    bool await_ready() noexcept { return false; }
    auto await_suspend(std::coroutine_handle<Relay::promise_type> relay) {
      return self->awaiter_.await_suspend(relay);
    }
    void await_resume() noexcept { self->resumed_ = true; }

    ForeignAwaiter* self;
  };

  /// Wakes the task when the relay ends, also if the other library destroys it instead.
  struct Waker : Immovable {
    Waker(ForeignAwaiter& awaiter, ForeignWait& its_wait) noexcept
        : self(awaiter), wait(its_wait) {}
    ~Waker() {
      if (!self.resumed_ && !self.failure_) {
        self.failure_ = std::make_exception_ptr(
            std::runtime_error("an awaitable destroyed its coroutine instead of resuming it"));
      }
      wait.finish({});
    }

    ForeignAwaiter& self;
    ForeignWait& wait;
  };

  static Relay relay(ForeignAwaiter* self, Ref<ForeignWait> wait) {
    const Waker waker(*self, *wait);
    try {
      co_await Suspension{self};
    } catch (...) {
      self->failure_ = std::current_exception();
    }
  }

  decltype(awaiter_of(std::declval<A>())) awaiter_;
  Fiber& fiber_;
  Future<void> wait_;
  std::exception_ptr failure_;
  bool resumed_ = false;
};

}  // namespace ferry::detail
