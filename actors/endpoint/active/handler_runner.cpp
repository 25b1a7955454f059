#include "actors/endpoint/active/handler_runner.hpp"

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/state.hpp"

namespace ferry::detail {

namespace {

template <class Argument>
[[gnu::noinline]] Handled start_task(Handler& handler, Argument& argument, EndpointState& endpoint,
                                     LaneId lane) noexcept {
  const auto depth = static_cast<std::uint32_t>(lane.key());
  const OriginScope scope({endpoint.id(), std::min(depth + 1, Routing::deepest)});
  return handler.handle(argument, endpoint.loop());
}

/// Whether the handler has returned a reply, and that has been sent.
bool try_answer(Call& call, const Handled& handled) noexcept {
  const auto* outcome = std::get_if<HandlerOutcome>(&handled);
  if (outcome == nullptr || !*outcome) return false;
  const std::optional<Bytes>& reply = **outcome;
  return reply && call.try_answer(*reply);
}

}  // namespace

// A payload of cost 0 marks a handler that returns without starting a task. Such a handler cannot
// block other messages, so what it sends does not count as nested.
template <class Argument>
[[gnu::always_inline]] inline Handled HandlerRunner::invoke(Handler& handler, Argument& argument,
                                                            const Payload& payload) noexcept {
  return payload.cost == 0 ? handler.handle(argument, endpoint_.loop())
                           : start_task(handler, argument, endpoint_, payload.lane);
}

void HandlerRunner::run(Handler& handler, Parcel& parcel, const Payload& payload) noexcept {
  const Tag id = Spaces::into(Space::tags, parcel.envelope.tag);
  const std::uint64_t number = parcel.label ? parcel.label->call : 0;
  const bool cancellable = handler.cancellable && number != 0;
  if (cancellable && cancellable_.was_given_up(number)) return;
  if (number != 0 && !handle_for_calls_) handle_for_calls_ = endpoint_.handle();
  if (!spare_)
    spare_ = Access::make<ActiveMessage>(id, Buffer(), Buffer(), endpoint_.handle(), nullptr);
  ActiveMessage& message = *spare_;
  if (Access::state(message.sender).get() != &endpoint_) message.sender = endpoint_.handle();
  message.id = id;
  message.data = std::move(parcel.data);
  if (parcel.label) message.header = std::move(parcel.label->header);
  const auto call =
      number != 0 ? std::allocate_shared<Call>(PoolAllocator<Call>(), endpoint_, number) : nullptr;
  if (cancellable && parcel.label->queued_at != TimePoint())
    call->queued_at = parcel.label->queued_at;
  Access::state(message) = call;
  Handled handled = invoke(handler, message, payload);
  Access::state(message).reset();
  const bool answered = call.use_count() == 1 && try_answer(*call, handled);
  if (!answered && handled.index() != 0) follow_up(handled, cancellable, id, call, payload);
  message.data = {};
  message.header = {};
  if (call.use_count() > 1) call->keep_connection();
}

void HandlerRunner::run(Handler& handler, ActiveMessage& message, const std::shared_ptr<Call>& call,
                        const Payload& payload) noexcept {
  const Tag id = message.id;
  const bool cancellable = handler.cancellable && call;
  if (cancellable && cancellable_.was_given_up(call->number()))
    return call->give_up(Errc::cancelled);
  Handled handled = invoke(handler, message, payload);
  if (handled.index() != 0) follow_up(handled, cancellable, id, call, payload);
}

void HandlerRunner::run(Handler& handler, ActiveProbe& probe, const Payload& payload) noexcept {
  const std::shared_ptr<Call> call = Access::state(probe).call;
  const Tag id = probe.id();
  Handled handled = invoke(handler, probe, payload);
  if (handled.index() != 0) follow_up(handled, false, id, call, payload);
}

std::shared_ptr<Call> HandlerRunner::call_of(const Arrival& arrival) const {
  if (arrival.call() == 0) return nullptr;
  auto call = std::make_shared<Call>(endpoint_, arrival.call());
  call->queued_at = arrival.queued_at();
  call->keep_connection();
  return call;
}

void HandlerRunner::follow_up(Handled& handled, bool cancellable, Tag id,
                              const std::shared_ptr<Call>& call, const Payload& payload) noexcept {
  if (auto* outcome = std::get_if<HandlerOutcome>(&handled))
    return conclude(std::move(*outcome), id, call.get());
  endpoint_.dispatcher().on_task_started(payload);
  auto then = [this, endpoint = endpoint_.shared_from_this(), id, call, cancellable,
               payload](HandlerOutcome outcome) {
    conclude(std::move(outcome), id, call.get());
    if (cancellable) cancellable_.remove(*call);
    endpoint->dispatcher().on_task_ended(payload);
  };
  Future<void> task = std::get<2>(std::move(handled)).then(std::move(then));
  if (cancellable) cancellable_.add(*call, std::move(task));
}

void HandlerRunner::conclude(HandlerOutcome outcome, Tag id, Call* call) noexcept {
  if (outcome && !*outcome) return;
  Future<void> sending;
  if (call != nullptr)
    sending = call->answer(outcome ? Result<Bytes>(std::move(*outcome).value_or(Bytes()))
                                   : outcome.error());
  if (!outcome) {
    const Errc code = outcome.error().code();
    const bool only_ended =
        code == Errc::cancelled || code == Errc::closed || code == Errc::peer_closed;
    if (code == Errc::exception || (!sending.valid() && !only_ended)) {
      endpoint_.loop().log().warn("an active message from {} with {} failed: {}",
                                  endpoint_.peer_address(), describe_id(id),
                                  outcome.error().message());
    }
  }
  ignore(std::move(sending));
}

void HandlerRunner::review_spare_handle() noexcept {
  // It is dropped last, because that too may destroy the endpoint.
  const std::optional<Endpoint> for_calls = std::exchange(handle_for_calls_, std::nullopt);
  const bool has_handle = spare_ && Access::state(spare_->sender).get() == &endpoint_;
  if (has_handle != has_spare_handle_) has_spare_handle_ = has_handle;
  if (has_handle && endpoint_.outlives_a_handle()) return;
  if (!spare_ || !Access::state(spare_->sender)) return;
  has_spare_handle_ = false;
  std::exchange(spare_, std::nullopt);
}

}  // namespace ferry::detail
