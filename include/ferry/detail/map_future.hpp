#pragma once

#include "ferry/future.hpp"

namespace ferry::detail {

/// A future of `function(value)` if `source` succeeds, and otherwise of its error. Unlike with
/// `then`, dropping this future drops `source` too.
template <class T, class F, class R = std::invoke_result_t<F&, T&>>
class MappedFuture final : public OperationOf<R>, public Watch {
 public:
  MappedFuture(Future<T> source, F function)
      : OperationOf<R>(operation_of(source).executor()),
        source_(std::move(source)),
        function_(std::move(function)) {}

  void begin() { watch(operation_of(source_), this->executor()); }

  [[nodiscard]] std::string waits_for() const override {
    return wait_for(operation_of(source_), this->executor());
  }

 private:
  void run() noexcept override {
    Result<T> outcome = take_result(source_);
    outcome ? this->complete(function_(*outcome)) : this->complete(outcome.error());
  }

  void on_cancel() noexcept override { this->forward_cancel(operation_of(source_)); }

  void on_abandon() noexcept override {
    unwatch();
    source_ = {};
    this->complete(this->cancel_error("the wait"));
  }

  Future<T> source_;
  F function_;
};

template <class T, class F>
auto map_future(Future<T> source, F function) {
  auto* mapping = new MappedFuture<T, F>(std::move(source), std::move(function));
  mapping->start([mapping] { mapping->begin(); });
  return future_of(*mapping);
}

}  // namespace ferry::detail
