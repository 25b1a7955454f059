#pragma once

#include <memory>
#include <optional>
#include <type_traits>

#include "actors/endpoint_state.hpp"

namespace ferry::detail {

/// A send that could not finish at once, or a flush. It owns the payload, a `Buffer` or `Bytes`,
/// and a failure of type `SendError` gives that back.
template <class Payload, class E>
class SendOperation final : public Operation<void, E>, Outgoing, Job {
 public:
  /// Any thread. `copied` is how much of the payload Ferry allocated.
  static Future<void, E> create(std::shared_ptr<EndpointState> endpoint, Kind kind, Tag tag,
                                Payload payload, std::uint64_t copied = 0) {
    auto admitted = kind == Kind::flush ? Result<void>() : endpoint->quota.take(copied);
    auto* operation = new SendOperation(std::move(endpoint), kind, tag, std::move(payload));
    if (!admitted) {
      operation->end(
          admitted.error().within("cannot send to " + operation->endpoint_->peer_address));
    } else {
      if (kind != Kind::flush) operation->quota_taken_ = copied;
      operation->start([operation] { operation->begin(); });
    }
    return future_of(*operation);
  }

 private:
  SendOperation(std::shared_ptr<EndpointState> endpoint, Kind kind, Tag tag,
                Payload payload) noexcept
      : Operation<void, E>(endpoint->loop),
        Outgoing(kind, tag, payload.bytes()),
        endpoint_(std::move(endpoint)),
        payload_(std::move(payload)),
        is_flush_(kind == Kind::flush) {}

  void begin() noexcept {
    if (const auto& refusal = endpoint_->session.refusal()) return finish(*refusal);
    counted_ = true;
    endpoint_->session.submit(*this);
  }

  // Dropping the payload can run the application's code, which has to wait for the ready queue.
  void finish(const Result<void>& outcome) noexcept override {
    verdict_ = outcome;
    this->executor().schedule(*this);
  }

  void run() noexcept override {
    if (quota_taken_) {
      endpoint_->quota.give_back(*quota_taken_);
      endpoint_->on_room();
    }
    end(verdict_.value_or(Result<void>()));
  }

  void end(const Result<void>& outcome) noexcept {
    if constexpr (!std::is_same_v<E, Error>) {
      if (!outcome) return this->complete(E(outcome.error(), std::move(payload_)));
    }
    payload_ = {};
    outcome ? this->complete() : this->complete(E(outcome.error()));
  }

  void on_cancel() noexcept override {
    if (verdict_) return;
    const auto what =
        fmt::format("the {} to {}", is_flush_ ? "flush" : "send", endpoint_->peer_address);
    endpoint_->session.cancel(*this, this->cancel_error(what));
    if (verdict_) counted_ = false;
  }

  void on_unobserved() noexcept override {
    const Error& error = this->outcome().error();
    // A send that its owner cancelled is no loss.
    if (is_flush_ || error.code() == Errc::cancelled) return;
    endpoint_->on_dropped_send_failed(error, counted_);
  }

  std::shared_ptr<EndpointState> endpoint_;
  Payload payload_;
  std::optional<Result<void>> verdict_;
  std::optional<std::uint64_t> quota_taken_;
  bool is_flush_;
  bool counted_ = false;  ///< The session has it among its unconfirmed messages.
};

}  // namespace ferry::detail
