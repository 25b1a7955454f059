#pragma once

#include "ferry/future.hpp"
#include "ferry/message.hpp"

namespace ferry::detail {

/// A receive that decodes its message into a value, as for `recv_value`. It keeps the message until
/// the result is taken, so that the message becomes receivable again if the future is dropped or
/// decoding fails.
template <class F, class R = std::invoke_result_t<F&, const Buffer&>>
class Decoding final : public OperationOf<R>, Job, Waiter {
 public:
  /// Decodes from the worker's ready queue. If `decode` runs no user code, `at_once` lets it run
  /// wherever the message is found to have come.
  static FutureOf<R> create(Future<Message> message, F decode, bool at_once) {
    auto* decoding = new Decoding(std::move(message), std::move(decode), at_once);
    if (at_once && decoding->message_.ready()) {
      decoding->run();
    } else {
      const Executor::Borrowed borrowed(decoding->executor());
      decoding->start([decoding] { operation_of(decoding->message_).set_waiter(decoding); });
    }
    return future_of(*decoding);
  }

  [[nodiscard]] std::string waits_for() const override {
    return wait_for(operation_of(message_), this->executor());
  }

 private:
  Decoding(Future<Message> message, F decode, bool at_once)
      : OperationOf<R>(operation_of(message).executor()),
        message_(std::move(message)),
        decode_(std::move(decode)),
        at_once_(at_once) {}

  ~Decoding() override {
    if (message_.valid()) static_cast<void>(take_result(message_));
  }

  // After a failure the message goes back to the mailbox, which cannot be done from here.
  void notify() noexcept override {
    const Result<Message>& message = operation_of(message_).outcome();
    if (at_once_ && message && this->store(decoded(*message))) return this->mark_done(true);
    this->executor().schedule(*this);
  }

  AsResult<R> decoded(const Message& message) noexcept {
    return guarded("decoding a message", [&] { return decode_(message.data); });
  }

  void run() noexcept override {
    const Result<Message>& message = operation_of(message_).outcome();
    if (!message) return this->complete(message.error());
    if (!this->store(decoded(*message))) std::move(message_).detach();
    this->mark_done(true);
  }

  void on_cancel() noexcept override { this->forward_cancel(operation_of(message_)); }

  void on_abandon() noexcept override {
    Job::unlink();
    operation_of(message_).set_waiter(nullptr);
    std::move(message_).detach();
    this->complete(this->cancel_error("the receive"));
  }

  void on_unobserved() noexcept override { std::move(message_).detach(); }

  Future<Message> message_;
  F decode_;
  bool at_once_;
};

template <class F>
auto decode(Future<Message> message, F function, bool at_once = false) {
  return Decoding<F>::create(std::move(message), std::move(function), at_once);
}

template <WireSafe T>
Future<T> decode_as(Future<Message> message) {
  return decode(std::move(message), [](const Buffer& data) { return data.as<T>(); }, true);
}

}  // namespace ferry::detail
