#pragma once

#include <optional>

#include "ferry/future.hpp"

namespace ferry::detail {

/// A future that is ready as soon as `source` is, and whose result is `convert(source)`. That is
/// called only when the result is taken, and on the taker's thread. So the conversion costs the
/// worker no turn, and dropping the future leaves the source's result untouched.
template <class T, class Source, class Convert>
class LazyFuture final : public Operation<T>, Waiter {
 public:
  /// Any thread. An invalid `source` counts as ready.
  static Future<T> create(Executor& executor, Future<Source>&& source, Convert convert) {
    auto* lazy = new LazyFuture(executor, std::move(source), std::move(convert));
    if (!lazy->source_.valid() || lazy->source_.ready()) {
      lazy->mark_done(true);
    } else if (executor.can_call()) {
      lazy->begin();
    } else {
      const Executor::Borrowed borrowed(executor);
      lazy->start([lazy] { lazy->begin(); });
    }
    return future_of<T, Error>(*lazy);
  }

  bool try_finish() noexcept override { return operation_of(source_).try_finish() && this->done(); }

  [[nodiscard]] std::string waits_for() const override {
    return wait_for(operation_of(source_), this->executor());
  }

 private:
  LazyFuture(Executor& executor, Future<Source>&& source, Convert&& convert) noexcept
      : Operation<T>(executor), source_(std::move(source)), convert_(std::move(convert)) {}

  void begin() noexcept { operation_of(source_).set_waiter(this); }
  void notify() noexcept override { this->mark_done(true); }

  void produce() noexcept override {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is reset only when nobody can take.
    static_cast<void>(this->store((*convert_)(source_)));
    convert_.reset();
  }

  void on_cancel() noexcept override { this->forward_cancel(operation_of(source_)); }

  void on_abandon() noexcept override {
    operation_of(source_).take_waiter();
    on_unobserved();
    this->mark_done(false);
  }

  void on_unobserved() noexcept override {
    Access::state(source_) = {};
    convert_.reset();
  }

  Future<Source> source_;
  std::optional<Convert> convert_;
};

template <class T, class Source, class Convert>
Future<T> convert_lazily(Executor& executor, Future<Source>&& source, Convert convert) {
  return LazyFuture<T, Source, Convert>::create(executor, std::move(source), std::move(convert));
}

}  // namespace ferry::detail
