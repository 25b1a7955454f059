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

/// What a call takes from the thread that makes it.
struct Request {
  Bytes& payload;
  Part header;
  Routing routing;
  Origin origin;
};

/// Until it has its result, it is one of its endpoint's `PendingCalls`, which keeps `endpoint_`
/// alive.
class CallOperation final : public Operation<Buffer>, Receive, Watch, PendingCalls::Entry {
 public:
  CallOperation(EndpointState& endpoint, Tag id, Nanoseconds limit) noexcept
      : Operation(endpoint.loop()),
        Receive(Form::parcel, {}, {}),
        PendingCalls::Entry(limit),
        endpoint_(endpoint),
        id_(id) {}

  /// `started` is empty for a call that is made now. It may take the payload.
  [[gnu::always_inline]] void begin(const Request& request, std::optional<TimePoint> started = {}) {
    const std::uint64_t number = endpoint_.calls().next_number();
    const Slice& memory = Access::state(request.payload);
    if (request.origin.depth != 0) note_nested(request.origin);
    if (memory.via_gpu() || !endpoint_.session().try_send_call(tag(), request.routing, number,
                                                               request.header, memory.bytes))
      send_or_queue(request, number);
    started ? endpoint_.calls().add(*this, *started) : endpoint_.calls().add(*this);
    pattern_ = reply_tag(number);
    endpoint_.worker().mailbox().expect_reply(*this, endpoint_.source());
  }

  bool try_finish() noexcept override {
    if (settled_ || endpoint_.link() == nullptr || !endpoint_.link()->await_frame()) return false;
    endpoint_.session().try_receive_reply(*endpoint_.link());
    return done();
  }

 private:
  [[nodiscard]] Tag tag() const noexcept { return Spaces::into(Space::active, id_); }

  [[gnu::noinline]] void send_or_queue(const Request& request, std::uint64_t number) {
    Contents contents(tag(), Access::state(request.payload), request.header);
    contents.call = number;
    contents.routing = request.routing;
    if (endpoint_.session().try_send(contents)) return;
    sending_ = SendOperation<Bytes, Error>::create(endpoint_, Outgoing::Kind::message, contents,
                                                   std::move(request.payload));
    watch(operation_of(sending_), executor());
  }

  [[nodiscard]] std::string subject() const {
    return fmt::format("the call of {} at {}", describe_id(id_), endpoint_.peer_address());
  }

  // Tells the dispatcher whose handler made this call. If that dispatcher is at a limit, the
  // handler now waits for a peer, and deeper messages may have to pass to avoid a deadlock.
  void note_nested(Origin origin) {
    const WorkerState& worker = endpoint_.worker();
    EndpointState* served = worker.find_endpoint(origin.endpoint - worker.id());
    if (served == nullptr) return;
    nested_in_ = served->shared_from_this();
    served->dispatcher().on_nested_call_started();
  }

  void give_up(const Error& reason) noexcept {
    endpoint_.worker().mailbox().abandon(*this, reason);
  }

  void expire() noexcept override {
    const bool unsent = sending_.valid() && !sending_.ready();
    give_up(make_error(Errc::timed_out, "{} had no reply within {}{}", subject(),
                       format_duration(limit()), unsent ? endpoint_.note_on_budget() : ""));
  }
  void on_cancel() noexcept override {
    if (!settled_) give_up(cancel_error(subject()));
  }
  void on_abandon() noexcept override { on_cancel(); }

  void finish(Tag /*tag*/, Buffer& data) noexcept override {
    if (label_ && label_->layout == Layout::failure) [[unlikely]] {
      return fail(decode_failure(label_->header.bytes()).within(subject() + " failed"));
    }
    store(std::in_place, std::move(data));
    // The handlers of messages that came before the reply get their turn first.
    if (sending_.valid() || nested_in_ || endpoint_.source().has_messages() ||
        endpoint_.calls().any_ends_later())
      return end_later();
    endpoint_.on_call_ended(*this);
    mark_done(false);
  }

  void fail(const Error& error) noexcept override {
    store(error);
    end_later();
  }

  // Leaves the rest to `run`, because that calls the session, which must not happen from inside a
  // mailbox callback.
  void end_later() noexcept {
    settled_ = true;
    unwatch();
    executor().schedule(*this);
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
    mark_done(!outcome().ok());
  }

  void on_unobserved() noexcept override {
    report_unobserved(executor(), outcome().error(), "a call");
  }

  EndpointState& endpoint_;
  std::shared_ptr<EndpointState> nested_in_;
  Tag id_;
  Future<void> sending_;
  bool settled_ = false;
};

[[gnu::noinline]] void begin_from_elsewhere(CallOperation& call, EndpointState& endpoint,
                                            const Request& request) {
  if (const Loop::Borrowed borrowed(endpoint.loop()); borrowed) return call.begin(request);
  call.start([&call, handle = endpoint.handle(), payload = std::move(request.payload),
              header = Buffer::copy_of(request.header), routing = request.routing,
              origin = request.origin, now = Clock::now()]() mutable {
    call.begin({payload, header.bytes(), routing, origin}, now);
  });
}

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

void Call::keep_connection() { handle_ = endpoint_.handle(); }

bool Call::try_answer(const Bytes& reply) noexcept {
  // Another thread may have answered before it dropped its share.
  std::atomic_thread_fence(std::memory_order_acquire);
  const Slice& memory = Access::state(reply);
  if (memory.via_gpu() || !endpoint_.loop().can_call() ||
      answered_.load(std::memory_order_relaxed) ||
      !endpoint_.session().try_send(reply_tag(number_), memory.bytes))
    return false;
  answered_.store(true, std::memory_order_relaxed);
  return true;
}

Future<void> Call::answer(Result<Bytes> outcome) {
  if (answered_.exchange(true)) return {};
  const std::string failure = outcome ? "" : encode_failure(outcome.error());
  Bytes reply = outcome ? std::move(*outcome) : Bytes();
  Contents contents(reply_tag(number_), Access::state(reply), ByteSpan(failure).get());
  if (!outcome) contents.layout = Layout::failure;
  if (endpoint_.loop().can_call() && endpoint_.session().try_send(contents))
    return ready_future<void>(endpoint_.loop());
  return SendOperation<Bytes, Error>::create(endpoint_, Outgoing::Kind::message, contents,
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
  const Nanoseconds limit = options.timeout ? options.timeout->get()
                                            : endpoint.worker().context().settings().call_timeout;
  auto* operation = new CallOperation(endpoint, id, limit);
  const Request made{request, header, routing_to(endpoint, options.delivery, true), current_origin};
  endpoint.loop().can_call() ? operation->begin(made)
                             : begin_from_elsewhere(*operation, endpoint, made);
  return future_of(*operation);
}

}  // namespace ferry
