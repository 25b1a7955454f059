#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "ferry/future.hpp"

// Waits for state that threads share under a mutex: a promise, a queue, a semaphore or a client.
// Any thread decides how a wait ends, and its worker then completes it. A wait that can end at once
// never goes to the worker.

namespace ferry {
class Worker;
}

namespace ferry::detail {

class SharedWait;

Executor& executor_of(const Worker& worker) noexcept;

/// Waits in the order in which they began. Its state's mutex guards it.
struct WaitList {
  static constexpr std::size_t longest = 65'536;

  template <class Wait>
  [[nodiscard]] Wait* front() const noexcept {
    return static_cast<Wait*>(waits.front());
  }

  List<SharedWait> waits;
  std::size_t length = 0;
};

class Synchronizer : public std::enable_shared_from_this<Synchronizer>, public Immovable {
 public:
  explicit Synchronizer(const Worker& worker) noexcept : executor_(executor_of(worker)) {}
  virtual ~Synchronizer() = default;

  [[nodiscard]] Executor& executor() const noexcept { return *executor_; }

  /// Runs `change` and `serve` under the mutex, and then completes the waits that they settled. In
  /// a child made by `fork`, where the mutex may be locked for ever, it only returns false.
  template <class F>
  bool update(F change) noexcept {
    if (executor_->inherited()) return false;
    List<SharedWait> settled;
    {
      const std::lock_guard lock(mutex_);
      change();
      serve();
      settled.append(settled_);
    }
    complete_all(settled);
    return true;
  }

 protected:
  /// Under the mutex. These end waits, which succeed unless there is a `failure`.
  void settle(SharedWait& wait, const std::optional<Error>& failure = {}) noexcept;
  void fail_all(WaitList& list, const Error& failure) noexcept;

 private:
  friend SharedWait;

  /// Under the mutex. Settles the waits that need not wait any longer.
  virtual void serve() noexcept {}
  static void complete_all(List<SharedWait>& settled) noexcept;

  Ref<Executor> executor_;
  std::mutex mutex_;
  List<SharedWait> settled_;
};

/// A pointer for handles, which calls `on_last(*state)` when its last copy has gone. Waits keep the
/// state alive without counting as handles.
template <class State, class F>
std::shared_ptr<State> counted_handle(std::shared_ptr<State> state, const F& on_last) {
  State* const raw = state.get();
  return {raw, [state = std::move(state), on_last](State* /*same*/) { on_last(*state); }};
}

/// The part of a `SharedOperation` that does not depend on its type.
class SharedWait : public ListNode<SharedWait>, public Stoppable {
 protected:
  /// `what` is what it waits for, and must be a literal.
  SharedWait(Synchronizer& state, std::string_view what)
      : state_(state.shared_from_this()), what_(what) {}

  /// Any thread, before the future of `self` is handed out.
  void join(WaitList& list, OperationBase& self) noexcept;

  /// Any thread. Fails the wait, unless it has been settled.
  void withdraw(const Error& reason) noexcept;

  /// Withdraws the wait, or else has it `give_back`. Doing that on the thread that drops the future
  /// keeps that thread's next call from overtaking it.
  void on_future_dropped() noexcept;

  [[nodiscard]] Synchronizer& state() const noexcept { return *state_; }
  [[nodiscard]] std::string_view what() const noexcept { return what_; }
  /// Valid once the operation is done.
  [[nodiscard]] const std::optional<Error>& failure() const noexcept { return failure_; }

 private:
  friend Synchronizer;

  /// Marks the operation done: on its executor's thread, or before it has a future.
  virtual void publish() noexcept = 0;
  /// Under the mutex, for a wait that succeeded and whose result nobody will take.
  virtual void give_back() noexcept {}
  void on_executor_close() noexcept final { withdraw(worker_stopped_error()); }

  std::shared_ptr<Synchronizer> state_;
  std::string_view what_;
  WaitList* list_ = nullptr;  ///< Null once it is settled.
  std::optional<Error> failure_;
};

/// What it is given stays outside its result until `produce`, so that it can be given back.
template <class T, class E = Error>
class SharedOperation : public Operation<T, E>, public SharedWait {
 public:
  SharedOperation(Synchronizer& state, std::string_view what)
      : Operation<T, E>(state.executor()), SharedWait(state, what) {}

  Future<T, E> wait_in(WaitList& list) noexcept {
    join(list, *this);
    return future_of(*this);
  }

  [[nodiscard]] std::string waits_for() const override { return std::string(what()); }

 protected:
  [[nodiscard]] Error cancelled() const {
    return this->cancel_error("the wait for " + std::string(what()));
  }

  void on_cancel() noexcept override { withdraw(cancelled()); }
  void on_drop() noexcept override { on_future_dropped(); }

 private:
  void publish() noexcept final {
    List<Stoppable>::remove(*this);
    this->mark_done(!std::is_void_v<T> || failure().has_value());
  }
};

/// A wait for a result that need not be given back.
template <class T>
class ResultWait : public SharedOperation<T> {
 public:
  using SharedOperation<T>::SharedOperation;

  /// Under the mutex, before it is settled.
  void give(Result<T>&& result) noexcept { static_cast<void>(given_.emplace(std::move(result))); }

 private:
  void produce() noexcept final {
    if (const auto& error = this->failure()) static_cast<void>(this->store(*error));
    if (given_) static_cast<void>(this->store(std::move(*given_)));
  }

  void on_drop() noexcept final {
    this->on_future_dropped();
    given_.reset();
  }

  std::optional<Result<T>> given_;
};

}  // namespace ferry::detail
