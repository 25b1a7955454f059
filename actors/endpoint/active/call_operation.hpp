#pragma once

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/active/routing.hpp"
#include "actors/endpoint/messages/send_operation.hpp"
#include "actors/endpoint/methods/method_call.hpp"
#include "core/config/units.hpp"
#include "protocol/failure.hpp"

namespace ferry::detail {

/// The caller's side of a call. `Reply` is `Buffer`, or `typed::EncodedReply` for a method. Until
/// it has its result, it is one of its endpoint's `PendingCalls`, which keeps `endpoint_` alive.
template <class Reply>
class CallOperation final : public Operation<Reply>, Receive, Watch, PendingCalls::Entry {
  static constexpr bool is_typed = !std::is_same_v<Reply, Buffer>;
  using MethodPart = std::conditional_t<is_typed, MethodCall, std::monostate>;

 public:
  static constexpr Nanoseconds no_limit = Nanoseconds::max();

  CallOperation(EndpointState& endpoint, Tag id, Nanoseconds limit, MethodPart method = {}) noexcept
      : Operation<Reply>(endpoint.loop()),
        Receive(Form::parcel, {}, {}),
        PendingCalls::Entry(limit),
        endpoint_(endpoint),
        id_(id),
        method_(std::move(method)) {}

  /// Any thread, once. It may take `payload`, and copies one that has no storage if need be.
  [[gnu::always_inline]] Future<Reply> launch(Bytes& payload, Part header, Delivery delivery) {
    const Request request{payload, header, routing_to(endpoint_, delivery, true), current_origin};
    endpoint_.loop().can_call() ? begin(request) : begin_from_elsewhere(request);
    return future_of<Reply, Error>(*this);
  }

  bool try_finish() noexcept override {
    if (settled_ || endpoint_.link() == nullptr || !endpoint_.link()->await_frame()) return false;
    endpoint_.session().try_receive_reply(*endpoint_.link());
    return this->done();
  }

  [[nodiscard]] std::string waits_for() const override {
    if (settled_) return "its turn to run";
    return fmt::format("the reply to {}{}", subject(),
                       is_unsent() ? endpoint_.note_on_budget() : "");
  }

 private:
  /// What a call takes from the thread that makes it.
  struct Request {
    Bytes& payload;
    Part header;
    Routing routing;
    const Origin& origin;
  };

  /// `started` is empty for a call that is made now.
  [[gnu::always_inline]] void begin(const Request& request, std::optional<TimePoint> started = {}) {
    const std::uint64_t number = endpoint_.calls().next_number();
    const Slice& memory = Access::state(request.payload);
    if (request.origin.depth != 0) note_nested(request.origin);
    if (memory.via_gpu() || !endpoint_.session().try_send_call(tag(), request.routing, number,
                                                               request.header, memory.bytes))
      send_or_queue(request, number);
    if (is_typed && limit() == no_limit) {
      endpoint_.calls().add_without_limit();
    } else {
      started ? endpoint_.calls().add(*this, *started) : endpoint_.calls().add(*this);
    }
    pattern_ = reply_tag(number);
    if constexpr (is_typed) {
      if (method_.streams)
        method_.open_streams(number, [this](const Error& reason) { cancel_call(reason); });
    }
    endpoint_.worker().mailbox().expect_reply(*this, endpoint_.source());
  }

  [[gnu::noinline]] void begin_from_elsewhere(const Request& request) {
    if (const Loop::Borrowed borrowed(endpoint_.loop()); borrowed) return begin(request);
    this->start(
        [this, handle = endpoint_.handle(), payload = typed::owned(std::move(request.payload)),
         header = Buffer::copy_of(request.header), routing = request.routing,
         origin = request.origin,
         now = Clock::now()]() mutable { begin({payload, header.bytes(), routing, origin}, now); });
  }

  [[nodiscard]] Tag tag() const noexcept { return Spaces::into(Space::active, id_); }
  [[nodiscard]] std::optional<Tag> called() const noexcept override { return tag(); }
  [[nodiscard]] bool is_unsent() const noexcept { return sending_.valid() && !sending_.ready(); }

  [[gnu::noinline]] void send_or_queue(const Request& request, std::uint64_t number) {
    Bytes& payload = request.payload = typed::owned(std::move(request.payload));
    Contents contents(tag(), Access::state(payload), request.header);
    contents.call = number;
    contents.routing = request.routing;
    if (endpoint_.session().try_send(contents)) return;
    const std::uint64_t copied = is_typed && request.header.empty() ? payload.size() : 0;
    sending_ = SendOperation<Bytes, Error>::create(endpoint_, Outgoing::Kind::message, contents,
                                                   std::move(payload), copied);
    watch(operation_of(sending_), this->executor());
  }

  [[nodiscard]] std::string subject() const {
    return fmt::format("the call of {} at {}", describe_id(id_), endpoint_.peer_text());
  }

  // Tells the dispatcher whose handler made this call. If that dispatcher is at a limit, the
  // handler now waits for a peer, and deeper messages may have to pass to avoid a deadlock.
  void note_nested(const Origin& origin) {
    const WorkerState& worker = endpoint_.worker();
    EndpointState* served = worker.find_endpoint(origin.endpoint - worker.id());
    if (served == nullptr) return;
    nested_in_ = served->shared_from_this();
    served->dispatcher().on_nested_call_started();
  }

  void give_up(const Error& reason) noexcept {
    endpoint_.worker().mailbox().abandon(*this, reason);
  }

  // The notice must follow the request, so it waits for a send that could not be withdrawn.
  void cancel_call(const Error& reason) noexcept {
    if (settled_) return;
    auto tell = [endpoint = endpoint_.shared_from_this(), number = pattern_.tag().value(),
                 code = reason.code()](const Result<void>& sent) {
      if (sent) endpoint->session().send_call_frame(FrameKind::cancel_call, number, bytes_of(code));
    };
    give_up(reason);
    if (!sending_.valid()) return tell({});
    sending_.cancel();
    std::move(sending_).then(std::move(tell)).detach();
  }

  void expire() noexcept override {
    cancel_call(make_error(Errc::timed_out, "{} {} within {}{}", subject(),
                           has_streams() ? "did not end" : "had no reply", format_duration(limit()),
                           is_unsent() ? endpoint_.note_on_budget() : ""));
  }
  void on_cancel() noexcept override {
    if (!settled_) cancel_call(this->cancel_error(subject()));
  }
  void on_abandon() noexcept override { on_cancel(); }

  [[nodiscard]] bool has_streams() const noexcept {
    if constexpr (is_typed) return method_.streams != nullptr;
    return false;
  }

  void finish(Tag /*tag*/, Buffer& data) noexcept override {
    if (label_ && label_->layout == Layout::failure) [[unlikely]] {
      Error failure = decode_failure(label_->header.bytes());
      if constexpr (is_typed) failure = method_.explain(failure);
      return fail(failure.within(subject() + " failed"));
    }
    if constexpr (is_typed) {
      this->store(Reply{label_ ? std::move(label_->header) : Buffer(), std::move(data)});
    } else {
      this->store(std::in_place, std::move(data));
    }
    // The handlers of messages that came before the reply get their turn first.
    if (sending_.valid() || nested_in_ || has_streams() || endpoint_.source().has_messages() ||
        endpoint_.calls().any_ends_later())
      return end_later();
    endpoint_.on_call_ended(*this);
    this->mark_done(false);
  }

  void fail(const Error& error) noexcept override {
    this->store(error);
    end_later();
  }

  // Leaves the rest to `run`, because that calls the session, which must not happen from inside a
  // mailbox callback.
  void end_later() noexcept {
    settled_ = true;
    unwatch();
    this->executor().schedule(*this);
    endpoint_.on_call_ended(*this);
    endpoint_.calls().add_ending(*this);
  }

  void run() noexcept override {
    if (!settled_) {
      if (const auto sent = take_result(sending_); !sent) give_up(sent.error());
      return;
    }
    List<PendingCalls::Entry>::remove(*this);
    if (nested_in_) std::exchange(nested_in_, nullptr)->dispatcher().on_nested_call_ended();
    if (sending_.valid()) sending_.cancel();
    ignore(std::move(sending_));
    if constexpr (is_typed) {
      if (method_.streams) method_.close_streams(id_, this->outcome());
    }
    this->mark_done(!this->outcome().ok());
  }

  void on_unobserved() noexcept override {
    report_unobserved(this->executor(), this->outcome().error(), "a call");
  }

  EndpointState& endpoint_;
  std::shared_ptr<EndpointState> nested_in_;
  Tag id_;
  Future<void> sending_;
  bool settled_ = false;
  [[no_unique_address]] MethodPart method_;
};

}  // namespace ferry::detail
