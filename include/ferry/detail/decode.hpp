#pragma once

#include "ferry/future.hpp"
#include "ferry/message.hpp"

namespace ferry::detail {

/// A receive that decodes its message into a value, as for `recv_value`. It keeps the message until
/// the result is taken, so that the message becomes receivable again if the future is dropped or
/// decoding fails.
template <class F, class R = std::invoke_result_t<F&, const Buffer&>>
class Decoding final : public OperationOf<R>, public Watch {
 public:
  /// Decodes on the worker. If `decode` runs no user code and the message is here, `at_once` lets
  /// it run on the calling thread.
  static FutureOf<R> create(Future<Message> message, F decode, bool at_once) {
    auto* decoding = new Decoding(std::move(message), std::move(decode));
    if (at_once && decoding->message_.ready()) {
      decoding->run();
    } else {
      decoding->start(
          [decoding] { decoding->watch(operation_of(decoding->message_), decoding->executor()); });
    }
    return future_of(*decoding);
  }

 private:
  Decoding(Future<Message> message, F decode)
      : OperationOf<R>(operation_of(message).executor()),
        message_(std::move(message)),
        decode_(std::move(decode)) {}

  ~Decoding() override {
    if (message_.valid()) static_cast<void>(take_result(message_));
  }

  void run() noexcept override {
    const Result<Message>& message = operation_of(message_).outcome();
    if (!message) return this->complete(message.error());
    if (!this->store(guarded("decoding a message", [&] { return decode_(message->data); })))
      std::move(message_).detach();
    this->mark_done(true);
  }

  void on_cancel() noexcept override { this->forward_cancel(operation_of(message_)); }

  void on_abandon() noexcept override {
    unwatch();
    std::move(message_).detach();
    this->complete(this->cancel_error("the receive"));
  }

  void on_unobserved() noexcept override { std::move(message_).detach(); }

  Future<Message> message_;
  F decode_;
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
