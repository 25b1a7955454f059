// The handler's side of a method.

#include "ferry/detail/serving.hpp"

#include "actors/endpoint/methods/method_call.hpp"

namespace ferry {
namespace detail::typed {
namespace {

CallStreams& streams_of(Call& call) {
  if (!call.streams) call.streams = std::make_unique<CallStreams>();
  return *call.streams;
}

}  // namespace

Result<void> Incoming::open(const Signature& signature) noexcept {
  if (!message_.is_call()) [[unlikely]] {
    return Error(Errc::wrong_type, "that id is a method, which takes only calls");
  }
  std::uint64_t hash = 0;
  if (!in.take(&hash, sizeof hash) || hash != signature.hash) [[unlikely]] {
    return make_error(Errc::wrong_type, "{}{}", declared_there, signature.text);
  }
  std::uint64_t microseconds = 0;
  if (!in.take_number(microseconds) || !in.take_sized(header_)) [[unlikely]] {
    return malformed(in, "request");
  }
  if (microseconds != 0) {
    const Duration left = std::chrono::duration<double, std::micro>(microseconds);
    const TimePoint now = Clock::now();
    call().deadline = deadline_ = call().queued_at.value_or(now) + left.get();
    if (deadline_ < now) {
      call().give_up(Errc::timed_out);
      return Error(Errc::cancelled, "the call's deadline passed before its handler could start");
    }
  }
  return {};
}

CallContext Incoming::context() const {
  return Access::make<CallContext>(
      message_.sender.clone(), Bytes::copy_of(header_),
      deadline_ != TimePoint::max() ? std::optional(deadline_) : std::nullopt,
      Access::state(message_));
}

ReaderState Incoming::open_requests() const {
  ReaderState reader;
  const auto& receiver = streams_of(call()).receiver =
      ItemReceiver::create(call().endpoint(), message_.id, CallSide::handler, reader);
  receiver->open(stream_of_requests(call().number()));
  return reader;
}

std::shared_ptr<ItemSink> Incoming::open_replies() const {
  Call& served = call();
  const auto& sender = streams_of(served).sender =
      std::make_shared<ItemSender>(served.endpoint(), CallSide::handler);
  sender->open(stream_of_replies(served.number()), [&served](const Error& reason) {
    ignore(served.answer(reason));
    // The handler may not have reached its first wait, and so may not be listed yet.
    served.endpoint().loop().defer(
        [endpoint = served.endpoint().shared_from_this(), number = served.number()] {
          endpoint->dispatcher().cancellable_calls().on_given_up(number, Errc::cancelled);
        });
  });
  return sender;
}

HandlerOutcome send_reply(Call& call, const Encoder& reply) noexcept {
  if (const auto& failure = reply.failure()) [[unlikely]] {
    return failure->within("cannot send the reply");
  }
  Bytes payload = reply.payload();
  if (reply.has_attachment() || !call.try_answer(payload))
    ignore(call.answer(owned(std::move(payload)), reply.header()));
  return std::nullopt;
}

Future<std::uint64_t> drain_replies(Call& call) {
  if (call.streams) return call.streams->sender->drain();
  return ready_future<std::uint64_t>(call.endpoint().loop(),
                                     Error(Errc::cancelled, "the call was cancelled"));
}

}  // namespace detail::typed

std::optional<Errc> CallContext::cancelled() const noexcept {
  const detail::Call& call = detail::live(state_, "CallContext");
  if (const auto reason = call.given_up()) return reason;
  // A handler that computes keeps the worker from its timers.
  const bool is_late = call.deadline != detail::TimePoint::max() && !call.is_answered() &&
                       detail::Clock::now() >= call.deadline;
  return is_late ? std::optional(Errc::timed_out) : std::nullopt;
}

}  // namespace ferry
