// Both ends of a call. The request is an active message that names a tag for its reply.

#include "actors/endpoint/active/call.hpp"

#include "actors/endpoint/active/header.hpp"
#include "actors/endpoint/active/routing.hpp"
#include "actors/endpoint/messages/send_operation.hpp"
#include "core/config/units.hpp"
#include "ferry/detail/join.hpp"
#include "protocol/failure.hpp"

namespace ferry {
namespace detail {
namespace {

Tag reply_tag(std::uint64_t call) noexcept { return Spaces::into(Space::reply, Tag(call)); }

class CallOperation final : public Operation<Buffer>, Receive, Watch, Timer {
 public:
  CallOperation(Executor& executor, EndpointState& endpoint, Tag id, Nanoseconds limit) noexcept
      : Operation(executor),
        Receive(Form::parcel, {}, {}),
        endpoint_(endpoint.shared_from_this()),
        id_(id),
        limit_(limit) {}

  void begin(Bytes request, Part header, TimePoint started, Routing routing, Origin origin) {
    Contents contents(Spaces::into(Space::active, id_), Access::state(request), header);
    contents.call = endpoint_->next_call_number();
    contents.routing = routing;
    if (origin.depth != 0) note_nested(origin);
    if (!endpoint_->session().try_send(contents)) {
      sending_ = SendOperation<Bytes, Error>::create(*endpoint_, Outgoing::Kind::message, contents,
                                                     std::move(request));
      watch(operation_of(sending_), executor());
    }
    executor().start(*this, started + limit_);
    pattern_ = reply_tag(contents.call);
    endpoint_->worker().mailbox().post(*this, &endpoint_->source());
  }

  /// A handle that keeps the connection open until the reply arrives.
  std::optional<Endpoint> handle;

 private:
  [[nodiscard]] std::string subject() const {
    return fmt::format("the call of {} at {}", describe_id(id_), endpoint_->peer_address());
  }

  // Tells the dispatcher whose handler made this call. If that dispatcher is at a limit, the
  // handler now waits for a peer, and deeper messages may have to pass to avoid a deadlock.
  void note_nested(Origin origin) {
    const WorkerState& worker = endpoint_->worker();
    EndpointState* served = worker.find_endpoint(origin.endpoint - worker.id());
    if (served == nullptr) return;
    nested_in_ = served->shared_from_this();
    served->dispatcher().on_nested_call_started();
  }

  void give_up(const Error& reason) noexcept {
    if (!result_) endpoint_->worker().mailbox().abandon(*this, reason);
  }

  void expire() noexcept override {
    const bool unsent = sending_.valid() && !sending_.ready();
    give_up(make_error(Errc::timed_out, "{} had no reply within {}{}", subject(),
                       format_duration(limit_), unsent ? endpoint_->note_on_budget() : ""));
  }
  void on_cancel() noexcept override { give_up(cancel_error(subject())); }
  void on_abandon() noexcept override { on_cancel(); }

  void finish(Tag /*tag*/, Buffer& data) noexcept override {
    if (label_ && label_->layout == Layout::failure)
      return fail(decode_failure(label_->header.bytes()).within(subject() + " failed"));
    settle(std::move(data));
  }
  void fail(const Error& error) noexcept override { settle(error); }

  // Records the result and leaves the rest to `run`, because that calls the session, which must not
  // happen from inside a mailbox callback.
  void settle(Result<Buffer> outcome) noexcept {
    result_ = std::move(outcome);
    stop();
    unwatch();
    executor().schedule(*this);
  }

  void run() noexcept override {
    if (!result_) {
      if (const auto sent = take_result(sending_); !sent) give_up(sent.error());
      return;
    }
    if (nested_in_) std::exchange(nested_in_, nullptr)->dispatcher().on_nested_call_ended();
    if (sending_.valid()) sending_.cancel();
    ignore(std::move(sending_));
    handle.reset();
    complete(std::move(*result_));
  }

  void on_unobserved() noexcept override {
    report_unobserved(executor(), outcome().error(), "a call");
  }

  std::shared_ptr<EndpointState> endpoint_;
  std::shared_ptr<EndpointState> nested_in_;
  Tag id_;
  Nanoseconds limit_;
  Future<void> sending_;
  std::optional<Result<Buffer>> result_;
};

Future<void> answer(Call* call, Result<Bytes> outcome) {
  auto sending = call != nullptr ? call->answer(std::move(outcome)) : Future<void>();
  if (sending.valid()) return sending;
  const Error error(Errc::invalid_argument,
                    call != nullptr ? "the call has been answered already"
                                    : "the message is no call; answer it with sender.am_send");
  return ready_future<void>(ownerless_executor(), error);
}

}  // namespace

std::string describe_id(Tag id) {
  return id.named() ? fmt::format("the id whose name hashes to {:#x}", id.value())
                    : fmt::format("id {}", id.value());
}

Error no_handler_for(Tag id) {
  return make_error(Errc::not_found, "there is no handler for {}", describe_id(id));
}

Call::~Call() {
  if (!answered_) ignore(answer(Error(Errc::refused, "the handler did not reply")));
}

Future<void> Call::answer(Result<Bytes> outcome) {
  if (answered_.exchange(true)) return {};
  EndpointState& endpoint = *Access::state(caller_);
  const std::string failure = outcome ? "" : encode_failure(outcome.error());
  Bytes reply = outcome ? std::move(*outcome) : Bytes();
  Contents contents(reply_tag(number_), Access::state(reply), ByteSpan(failure).get());
  if (!outcome) contents.layout = Layout::failure;
  if (endpoint.loop().can_call() && endpoint.session().try_send(contents))
    return ready_future<void>(endpoint.loop());
  return SendOperation<Bytes, Error>::create(endpoint, Outgoing::Kind::message, contents,
                                             std::move(reply));
}

}  // namespace detail

using namespace detail;

Future<void> ActiveMessage::reply(Bytes answer) const {
  return detail::answer(state_.get(), std::move(answer));
}

Future<void> ActiveMessage::fail(const Error& reason) const {
  return detail::answer(state_.get(), reason);
}

Future<Buffer> Endpoint::call(Tag id, Bytes request, const CallOptions& options) const {
  EndpointState& endpoint = live(state_, "Endpoint");
  const Part header = options.header.get();
  if (header.size() > max_header_size)
    return ready_future<Buffer>(endpoint.loop(), header_too_long(header));
  auto begin = [handle = clone(), request = std::move(request), header = Buffer::copy_of(header),
                now = Clock::now(), routing = routing_to(endpoint, options.delivery, true),
                origin = current_origin](CallOperation& operation) mutable {
    operation.handle = std::move(handle);
    operation.begin(std::move(request), header.bytes(), now, routing, origin);
  };
  const Nanoseconds limit = options.timeout ? options.timeout->get()
                                            : endpoint.worker().context().settings().call_timeout;
  return launch<CallOperation>(endpoint.loop(), std::move(begin), endpoint, id, limit);
}

}  // namespace ferry
