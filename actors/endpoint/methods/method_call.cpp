// The caller's side of a method. A request starts with the signature's hash, the microseconds until
// the deadline (0 for none) and the caller's header.

#include "actors/endpoint/methods/method_call.hpp"

#include "actors/endpoint/active/call_operation.hpp"
#include "actors/endpoint/active/header.hpp"

namespace ferry::detail {

void MethodCall::open_streams(std::uint64_t number, Function<void(const Error&)> fail_call) const {
  if (streams->sender) streams->sender->open(stream_of_requests(number), std::move(fail_call));
  if (streams->receiver) streams->receiver->open(stream_of_replies(number));
}

void MethodCall::close_streams(Tag id, const Result<typed::EncodedReply>& outcome) noexcept {
  const auto ends = std::move(streams);
  if (ends->sender) {
    ends->sender->close(
        outcome ? make_error(Errc::cancelled, "the handler of {} has ended", describe_id(id))
                : outcome.error());
  }
  if (!ends->receiver) return;
  if (!outcome) return ends->receiver->on_call_ended(outcome.error());
  struct {
    std::uint64_t hash;
    std::uint64_t messages;
  } reply{};
  const bool valid = read_body(outcome->payload.bytes(), reply) && reply.hash == signature->hash;
  ends->receiver->on_call_ended(valid ? Result<std::uint64_t>(reply.messages)
                                      : typed::not_a_reply(id));
}

Error MethodCall::explain(const Error& failure) const {
  if (failure.code() != Errc::wrong_type || !failure.message().starts_with(declared_there))
    return failure;
  return make_error(Errc::wrong_type, "{}, and here as {}", failure.message(), signature->text);
}

namespace typed {

using MethodOperation = CallOperation<EncodedReply>;

void Invocation::encode_prefix() {
  const EndpointState& endpoint = live(Access::state(peer_), "Endpoint");
  const Part header = options_.header.get();
  if (header.size() > max_header_size) return encoder_.fail(header_too_long(header));
  if (!endpoint.session().has_lanes()) [[unlikely]] {
    return encoder_.fail(make_error(Errc::unsupported,
                                    "{} speaks wire version 1, which has no methods",
                                    endpoint.peer_address()));
  }
  if (current_origin.deadline != TimePoint::max())
    inherited_ = std::max(current_origin.deadline - Clock::now(), Nanoseconds(0));
  std::uint64_t microseconds = 0;
  if (inherited_ || options_.timeout) {
    const Nanoseconds left =
        std::min(inherited_.value_or(Nanoseconds::max()),
                 options_.timeout ? options_.timeout->get() : Nanoseconds::max());
    microseconds = static_cast<std::uint64_t>(left / std::chrono::microseconds(1)) + 1;
  }
  encoder_.put(&signature_.hash, sizeof signature_.hash);
  encoder_.put_number(microseconds);
  encoder_.put_sized(header);
}

// At an inherited deadline the handler that has made the call is cancelled, which drops it. Its own
// limit comes later, or that handler could fail first and its caller see `refused`.
Nanoseconds Invocation::limit(bool has_streams) const noexcept {
  constexpr std::chrono::milliseconds margin{100};
  const Settings& settings = Access::state(peer_)->worker().context().settings();
  const Nanoseconds own = options_.timeout ? options_.timeout->get()
                          : has_streams    ? MethodOperation::no_limit
                                           : settings.call_timeout;
  return inherited_ ? std::min<Nanoseconds>(own, *inherited_ + margin) : own;
}

Error Invocation::failure() const {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the callers have checked.
  return encoder_.failure()->within("cannot call " + describe_id(id_));
}

Future<EncodedReply> Invocation::start() {
  EndpointState& endpoint = live(Access::state(peer_), "Endpoint");
  if (encoder_.failure()) [[unlikely]] {
    return ready_future<EncodedReply>(endpoint.loop(), failure());
  }
  Bytes payload = encoder_.payload();
  auto* call = new MethodOperation(endpoint, id_, limit(false), {&signature_, nullptr});
  return call->launch(payload, encoder_.header(), options_.delivery);
}

Invocation::Streams Invocation::start_streams(bool of_requests, bool of_replies) {
  EndpointState& endpoint = live(Access::state(peer_), "Endpoint");
  Streams made;
  CallStreams ends;
  if (of_requests)
    made.requests = ends.sender = std::make_shared<ItemSender>(endpoint, CallSide::caller);
  if (of_replies)
    ends.receiver = ItemReceiver::create(endpoint, id_, CallSide::caller, made.replies);
  MethodCall method{&signature_, std::make_unique<CallStreams>(ends)};
  if (encoder_.failure()) {
    made.reply = ready_future<EncodedReply>(endpoint.loop(), failure());
    endpoint.loop().submit([method = std::move(method), id = id_, error = failure()]() mutable {
      method.close_streams(id, error);
    });
  } else {
    Bytes payload = encoder_.payload();
    auto* call = new MethodOperation(endpoint, id_, limit(true), std::move(method));
    made.reply = call->launch(payload, encoder_.header(), options_.delivery);
  }
  if (of_replies) ends.receiver->own(std::move(made.reply));
  return made;
}

Error not_a_reply(Tag id) {
  return make_error(Errc::wrong_type,
                    "the reply to {} is not that of the method: its handler is not from serve()",
                    describe_id(id));
}

Error in_reply_to(Tag id, const Error& error) {
  return error.within(fmt::format("the call of {} failed", describe_id(id)));
}

}  // namespace typed
}  // namespace ferry::detail
