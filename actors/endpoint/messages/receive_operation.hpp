#pragma once

#include <concepts>
#include <memory>

#include "actors/endpoint/state.hpp"
#include "core/memory/buffer.hpp"
#include "ferry/probe.hpp"

namespace ferry::detail {

/// For a receive that brings `buffer`. False, with nothing copied, if it needs the general path.
[[gnu::always_inline]] inline bool copy_if_fits(Receive::Form form, Buffer& buffer,
                                                Part payload) noexcept {
  const Slice& target = Access::state(buffer);
  if (!Receive::fits(form, payload.size(), buffer.size()) || is_device_memory(target)) return false;
  copy_bytes(target.bytes.data(), payload);
  return true;
}

/// A tagged receive or probe. `T` is `Message`, `Filled`, either of them in `From`, or `Probe`.
template <class T>
class ReceiveOperation final
    : public Operation<T, std::conditional_t<std::derived_from<T, Filled>, RecvError, Error>>,
      public Receive {
  static constexpr bool fills = std::derived_from<T, Filled>;
  static constexpr bool probes = std::same_as<T, Probe>;
  static constexpr bool names_sender =
      std::same_as<T, From<Message>> || std::same_as<T, From<Filled>>;
  using Base = Operation<T, std::conditional_t<fills, RecvError, Error>>;

 public:
  /// `from` is null for any source.
  ReceiveOperation(WorkerState& worker, EndpointState* from, Form form, const TagPattern& pattern,
                   Buffer&& buffer) noexcept
      : Base(worker.loop()),
        Receive(form, pattern, std::move(buffer)),
        worker_(&worker),
        endpoint_(from) {
    envelope_.source = from != nullptr ? from->source().id() : any_source;
  }

  /// Any thread. A receive that has ended with `held`. The worker may have been destroyed if
  /// `executor` has closed.
  template <class Failure>
  ReceiveOperation(Executor& executor, Held<T, Failure>& held) noexcept
      : Base(executor),
        Receive(fills ? Form::into : Form::allocate, {}, {}),
        worker_(held.receipt().worker) {
    envelope_ = {held.receipt().source, held.tag(), held.receipt().order, held.size()};
    this->store(held.take());
    this->mark_done(true);
  }

  bool try_finish() noexcept override {
    if constexpr (probes) {
      return false;
    } else {
      if (!posted()) return false;
      EndpointState* from =
          names_sender ? worker_->find_endpoint(worker_->likely_sender) : endpoint_;
      if (from == nullptr || from->link() == nullptr) return false;
      return worker_->mailbox().retry_directly(*this, [&] { return take_next_frame(*from); });
    }
  }

 private:
  bool take_next_frame(EndpointState& from) noexcept {
    Link& link = *from.link();
    if (!link.await_frame()) return false;
    Tag tag;
    Buffer data;
    envelope_.order = from.session().try_receive(
        link, pattern_, [&](Tag its_tag, Part payload) __attribute__((always_inline)) {
          envelope_.tag = tag = its_tag;
          envelope_.size = payload.size();
          return fills ? copy_if_fits(form_, buffer_, payload) : copy_into(data, payload);
        });
    if (envelope_.order == 0) return false;
    envelope_.source = from.source().id();
    finish(tag, data);
    return true;
  }

  [[gnu::always_inline]] void finish(Tag tag, Buffer& data) noexcept override {
    if constexpr (probes) {
      this->store(Access::make<Probe>(sender(), envelope_.order, tag, envelope_.size));
    } else if constexpr (!fills) {
      store_as<Message>(tag, std::move(data));
    } else if (fits(envelope_.size)) {
      store_as<Filled>(tag, envelope_.size, std::move(buffer_));
    } else {
      refuse(std::move(data));
    }
    this->mark_done(true);
  }

  template <class Received, class... Fields>
  void store_as(Fields&&... fields) noexcept {
    if constexpr (std::same_as<T, Received>) {
      this->store(std::in_place, std::forward<Fields>(fields)...);
    } else {
      worker_->likely_sender = envelope_.source;
      this->store(std::in_place, Received(std::forward<Fields>(fields)...), sender());
    }
  }

  [[gnu::noinline]] void refuse(Buffer data) noexcept {
    const Error error = wrong_size(envelope_.size, buffer_.size()).within(subject());
    this->store(RecvError(error, std::move(buffer_), envelope_.size));
    buffer_ = std::move(data);
  }

  void fail(const Error& error) noexcept override {
    if constexpr (fills) {
      this->store(RecvError(error, std::move(buffer_)));
    } else {
      this->store(error);
    }
    this->mark_done(false);
  }

  void on_cancel() noexcept override {
    worker_->mailbox().cancel(*this, this->cancel_error(subject()));
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return bytes_arrived(); }

  void on_stalled() noexcept override {
    const Error reason = stalled_error(subject());
    if (worker_->mailbox().give_up(*this, reason)) return;
    buffer_ = released_later(this->executor(), std::move(buffer_));
    worker_->mailbox().abandon(*this, reason);
  }

  void on_abandon() noexcept override {
    static const Error unread(Errc::cancelled, "the receive was dropped");
    buffer_ = released_later(this->executor(), std::move(buffer_));
    worker_->mailbox().abandon(*this, unread);
  }

  // Nobody took the result, so the message returns to the mailbox. A `Probe` does that in its own
  // destructor.
  void on_unobserved() noexcept override {
    // After the loop has closed, `worker_` may have been destroyed.
    if (probes || this->executor().closed()) return;
    EndpointState* endpoint = worker_->find_endpoint(envelope_.source);
    if (endpoint == nullptr) return;
    Buffer data = take_payload();
    if (data.size() == envelope_.size) {
      worker_->mailbox().put_back(endpoint->source(), envelope_, std::move(data));
    } else {
      report_unobserved(this->executor(), this->outcome().error(), "a receive");
    }
  }

  Buffer take_payload() noexcept {
    auto& outcome = this->outcome();
    if constexpr (fills) {
      if (outcome) return payload_of(*outcome);
    } else if constexpr (!probes) {
      return std::move(outcome->data);
    }
    return std::move(buffer_);
  }

  // The message may stay in the mailbox for any time, so borrowed memory is left for a copy.
  Buffer payload_of(Filled& filled) noexcept {
    const Slice& memory = Access::state(filled.buffer);
    if (memory.storage && memory.storage->is_borrowed()) {
      if (auto copy = try_copy_of(memory.bytes.first(filled.size))) return std::move(*copy);
    }
    return released_later(this->executor(), shrink(std::move(filled.buffer), filled.size));
  }

  [[nodiscard]] Endpoint sender() const {
    return worker_->find_endpoint(envelope_.source)->handle();
  }

  [[nodiscard]] std::string wanted_text() const {
    const EndpointState* endpoint = worker_->find_endpoint(envelope_.source);
    return fmt::format("for {} from {}", tag_text(pattern_),
                       endpoint != nullptr ? endpoint->peer_text() : "any peer");
  }
  [[nodiscard]] std::string subject() const { return "the receive " + wanted_text(); }
  [[nodiscard]] std::string waits_for() const override {
    return (bytes_arrived() > 0 ? "the rest of a message " : "a message ") + wanted_text();
  }

  WorkerState* worker_;
  EndpointState* endpoint_ = nullptr;  ///< Valid only while the receive is posted.
};

[[gnu::noinline]] inline void post_from_elsewhere(std::shared_ptr<void> owner, WorkerState& worker,
                                                  Source* from, OperationBase& operation,
                                                  Receive& receive) {
  const Loop::Borrowed borrowed(worker.loop());
  operation.start([owner = std::move(owner), &worker, from, &receive] {
    worker.mailbox().post(receive, from);
  });
}

/// Any thread. `owner` is the handle's state, which keeps `worker` and `endpoint` alive.
template <class T, class Owner>
auto& post_receive(const std::shared_ptr<Owner>& owner, WorkerState& worker,
                   EndpointState* endpoint, Receive::Form form, const TagPattern& pattern,
                   Buffer&& buffer = {}) {
  Source* from = endpoint != nullptr ? &endpoint->source() : nullptr;
  auto* operation = new ReceiveOperation<T>(worker, endpoint, form, pattern, std::move(buffer));
  if (worker.loop().enter()) [[likely]] {
    worker.mailbox().post(*operation, from);
  } else {
    post_from_elsewhere(owner, worker, from, *operation, *operation);
  }
  return *operation;
}

}  // namespace ferry::detail
