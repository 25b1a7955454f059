#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "ferry/active_message.hpp"
#include "ferry/detail/spawn.hpp"

// Wraps the application's active-message handlers, whatever they return, in one interface.

namespace ferry::detail {

/// How a handler ended: with a reply, with none, or with a failure.
using HandlerOutcome = Result<std::optional<Bytes>>;

/// What `Handler::handle` returns: nothing if the handler returned `void` and succeeded, its
/// outcome if it has ended, or the future of its outcome if it is a task.
using Handled = std::variant<std::monostate, HandlerOutcome, Future<std::optional<Bytes>>>;

/// An application's handler of active messages. Each overrides one of the two `handle` functions.
class Handler : Immovable {
 public:
  virtual ~Handler() = default;
  virtual Handled handle(ActiveMessage& /*message*/, Executor& /*worker*/) noexcept { return {}; }
  virtual Handled handle(ActiveProbe& /*probe*/, Executor& /*worker*/) noexcept { return {}; }

  /// Whether handling a message can go on after `handle` has returned.
  [[nodiscard]] virtual bool starts_tasks() const noexcept { return false; }

  /// Whether a call that its caller has given up is skipped, or its task cancelled.
  bool cancellable = false;
};

template <class R>
struct Unwrapped {
  using Type = typename AsResult<R>::ValueType;
};
template <class R>
struct Unwrapped<Task<R>> : Unwrapped<R> {};

template <class T>
concept Reply = std::is_void_v<T> || std::same_as<T, Buffer> || std::same_as<T, Bytes>;

/// Returns nothing, a `Buffer` or `Bytes`: as it is, in a `Result`, or from a `Task` of either.
template <class F, class Argument>
concept HandlerOf = Reply<typename Unwrapped<std::invoke_result_t<F&, Argument>>::Type>;

template <class T, class E>
HandlerOutcome to_handler_outcome(Result<T, E> outcome) {
  if (!outcome) return Error(outcome.error());
  if constexpr (std::is_void_v<T>) {
    return std::nullopt;
  } else if constexpr (std::same_as<T, Buffer>) {
    return std::move(*outcome).freeze();
  } else {
    return std::move(*outcome);
  }
}

template <class Argument, class F>
class HandlerFor final : public Handler {
 public:
  explicit HandlerFor(F function) : function_(std::make_shared<F>(std::move(function))) {}

  using Handler::handle;

  [[nodiscard]] bool starts_tasks() const noexcept override {
    return is_task<std::invoke_result_t<F&, Argument>>;
  }

  Handled handle(Argument& argument, Executor& worker) noexcept override {
    using Returned = std::invoke_result_t<F&, Argument>;
    if constexpr (is_task<Returned>) {
      auto start = [function = function_](Argument&& given) {
        return (*function)(std::move(given));
      };
      auto convert = [](auto outcome) { return to_handler_outcome(std::move(outcome)); };
      return spawn_and_run(worker, std::move(start), std::move(argument)).then(convert);
    } else {
      auto outcome = guarded("the handler", [&] { return (*function_)(std::move(argument)); });
      if (std::is_void_v<typename Unwrapped<Returned>::Type> && outcome) return {};
      return to_handler_outcome(std::move(outcome));
    }
  }

 private:
  /// Shared, because the tasks that it starts may outlive this handler.
  std::shared_ptr<F> function_;
};

}  // namespace ferry::detail
