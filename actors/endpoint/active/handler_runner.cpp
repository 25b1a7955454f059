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

}  // namespace

// A payload of cost 0 marks a handler that returns without starting a task. Such a handler cannot
// block other messages, so what it sends does not count as nested.
template <class Argument>
[[gnu::always_inline]] inline void HandlerRunner::invoke(Handler& handler, Argument& argument,
                                                         Tag id, std::shared_ptr<Call> call,
                                                         const Payload& payload) noexcept {
  Handled handled = payload.cost == 0 ? handler.handle(argument, endpoint_.loop())
                                      : start_task(handler, argument, endpoint_, payload.lane);
  if (handled.index() != 0) follow_up(handled, id, std::move(call), payload);
}

void HandlerRunner::run(Handler& handler, Parcel& parcel, const Payload& payload) noexcept {
  const Tag id = Spaces::into(Space::tags, parcel.envelope.tag);
  if (!spare_ || Access::state(spare_->sender).get() != &endpoint_) {
    spare_ = Access::make<ActiveMessage>(id, Buffer(), Buffer(), endpoint_.handle(), nullptr);
  }
  ActiveMessage& message = *spare_;
  message.id = id;
  message.data = std::move(parcel.data);
  if (parcel.label) {
    message.header = std::move(parcel.label->header);
    Access::state(message) = call_of(parcel.label->call);
  }
  invoke(handler, message, id, Access::state(message), payload);
  message.data = {};
  message.header = {};
  Access::state(message).reset();
}

void HandlerRunner::run(Handler& handler, ActiveMessage& message, std::shared_ptr<Call> call,
                        const Payload& payload) noexcept {
  invoke(handler, message, message.id, std::move(call), payload);
}

void HandlerRunner::run(Handler& handler, ActiveProbe& probe, const Payload& payload) noexcept {
  invoke(handler, probe, probe.id(), Access::state(probe).call, payload);
}

std::shared_ptr<Call> HandlerRunner::call_of(std::uint64_t number) const {
  return number != 0 ? std::make_shared<Call>(endpoint_.handle(), number) : nullptr;
}

void HandlerRunner::follow_up(Handled& handled, Tag id, std::shared_ptr<Call> call,
                              const Payload& payload) noexcept {
  if (auto* outcome = std::get_if<HandlerOutcome>(&handled))
    return conclude(std::move(*outcome), id, call.get());
  endpoint_.dispatcher().on_task_started(payload);
  auto then = [this, endpoint = endpoint_.shared_from_this(), id, call = std::move(call),
               payload](HandlerOutcome outcome) {
    conclude(std::move(outcome), id, call.get());
    endpoint->dispatcher().on_task_ended(payload);
  };
  std::get<2>(std::move(handled)).then(std::move(then)).detach();
}

void HandlerRunner::conclude(HandlerOutcome outcome, Tag id, Call* call) noexcept {
  if (outcome && !*outcome) return;
  Future<void> sending;
  if (call != nullptr)
    sending = call->answer(outcome ? Result<Bytes>(outcome->value_or(Bytes())) : outcome.error());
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
  const bool has_handle = spare_ && Access::state(spare_->sender).get() == &endpoint_;
  if (has_handle != has_spare_handle_) has_spare_handle_ = has_handle;
  if (has_handle && endpoint_.outlives_a_handle()) return;
  if (!spare_) return;
  has_spare_handle_ = false;
  std::exchange(spare_, std::nullopt);
}

}  // namespace ferry::detail
