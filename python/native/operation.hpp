#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <tuple>

#include "ferry/future.hpp"
#include "ferry/when.hpp"
#include "python/native/completions.hpp"
#include "python/native/results.hpp"

namespace ferry::python {

/// A future of any type, for `ferry.Operation`. One thread uses it at a time.
///
/// The result stays inside the future until `take`. So if a task is cancelled after its receive has
/// completed, dropping the operation makes the message receivable again.
class Operation {
 public:
  /// `convert` turns the value into a Python object, when that is taken.
  template <class T, class E, class Convert = nb::object (*)(Result<T, E>)>
  explicit Operation(
      Future<T, E> future, Convert convert =
                               [](Result<T, E> result) {
                                 if constexpr (std::is_void_v<T>) {
                                   return value_of(std::move(result)), nb::object(nb::none());
                                 } else {
                                   return to_python(value_of(std::move(result)));
                                 }
                               })
      : state_(std::make_shared<StateOf<T, E>>(std::move(future), convert)) {}

  [[nodiscard]] bool ready() const { return state().ready(); }

  /// Has `token` added to `completions` when it is ready. A second call does nothing.
  void watch(std::shared_ptr<Completions> completions, Completions::Token token);

  /// As on `Future`.
  void cancel() { state().cancel(); }
  void set_timeout(nb::handle seconds) { state().set_timeout(duration_of(seconds, "a timeout")); }

  /// Only when it is ready. Gives the value or raises the error.
  nb::object take();

  /// Gives the result up, as dropping the future does.
  void drop();

 private:
  /// While it is watched, the future is with its worker, which hands it back before `ended` is set.
  struct State : std::enable_shared_from_this<State> {
    virtual ~State() = default;
    [[nodiscard]] virtual bool ready() const = 0;
    virtual void watch() = 0;
    virtual void cancel() = 0;
    virtual void set_timeout(Duration limit) = 0;
    virtual nb::object take() = 0;
    virtual void drop() = 0;

    Future<void> watching;
    std::atomic<bool> ended = false;
    std::shared_ptr<Completions> completions;
    Completions::Token token = 0;
  };

  template <class T, class E>
  struct StateOf final : State {
    using Converter = nb::object (*)(Result<T, E>);

    StateOf(Future<T, E> started, Converter converter)
        : future(std::move(started)), convert(converter) {}

    [[nodiscard]] bool ready() const override {
      return completions ? ended.load() : future.ready();
    }

    // `then` alone would take the result out of the future.
    void watch() override {
      auto hand_back = [this, alive = shared_from_this()](Result<std::tuple<Future<T, E>>> all) {
        if (all) future = std::move(std::get<0>(*all));
        ended = true;
        completions->add(token);
      };
      watching = when_all(std::move(future)).then(std::move(hand_back));
    }

    void cancel() override { completions ? watching.cancel() : future.cancel(); }

    void set_timeout(Duration limit) override {
      if (completions) {
        watching = std::move(watching).timeout(limit);
      } else {
        future = std::move(future).timeout(limit);
      }
    }

    nb::object take() override {
      if (!future.valid()) raise({Errc::closed, "the worker has stopped"});
      return convert(future.wait());
    }

    void drop() override {
      if (ready() || !completions) future = {};
      watching = {};
    }

    Future<T, E> future;
    Converter convert;
  };

  [[nodiscard]] State& state() const;

  std::shared_ptr<State> state_;
};

}  // namespace ferry::python

/// Lets a bound function return a future.
template <class T, class E>
struct nanobind::detail::type_caster<ferry::Future<T, E>> {
  static constexpr auto Name = const_name("Operation");  // NOLINT(readability-identifier-naming)

  static handle from_cpp(ferry::Future<T, E>&& future, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return make_caster<ferry::python::Operation>::from_cpp(
        ferry::python::Operation(std::move(future)), rv_policy::move, nullptr);
  }
};
