#include "actors/active/dispatcher.hpp"

#include "actors/active/call.hpp"
#include "actors/active/receiving.hpp"
#include "actors/endpoint_state.hpp"

namespace ferry::detail {
namespace {

constexpr int messages_per_turn = 256;

/// Enough that the link does not idle while a handler runs.
constexpr std::size_t most_fetches = 2;

Error unknown_id(Tag id) {
  return make_error(Errc::not_found, "there is no handler for {}", describe_id(id));
}

}  // namespace

void Dispatcher::run() noexcept {
  // A fetch may be the endpoint's last owner.
  const auto alive = fetches_.empty() && endpoint_.open ? nullptr : endpoint_.shared_from_this();
  dispatch();
  if (!endpoint_.open && endpoint_.rider && !Job::linked() && (fetches_.empty() || at_limit()))
    endpoint_.rider->on_drained();
  const bool has_handle = spare_ && Access::state(spare_->sender).get() == &endpoint_;
  if (has_handle != has_spare_handle_) has_spare_handle_ = has_handle;
  if (has_handle && endpoint_.outlives_a_handle()) return;
  if (!spare_) return;
  has_spare_handle_ = false;
  // That may destroy this too.
  std::exchange(spare_, std::nullopt);
}

void Dispatcher::dispatch() noexcept {
  endpoint_.worker->mailbox.take_express(endpoint_.source,
                                         [this](Parcel& parcel) { return hand_express(parcel); });
  for (int count = 0; count < messages_per_turn; ++count) {
    if (!step()) return;
  }
  endpoint_.loop.schedule(*this);
}

bool Dispatcher::allocates_for(const HandlerTable::Entry& entry) const noexcept {
  return endpoint_.worker->allocators.for_host && entry.own_limit == 0;
}

bool Dispatcher::at_limit() const noexcept {
  return unfinished_ >= endpoint_.worker->context->settings.handler_concurrency;
}

[[gnu::always_inline]] inline void Dispatcher::hand_whole(Handler& handler,
                                                          Parcel& parcel) noexcept {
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
  invoke(handler, message, id, Access::state(message));
  message.data = {};
  message.header = {};
  Access::state(message).reset();
}

[[gnu::always_inline]] inline bool Dispatcher::hand_express(Parcel& parcel) noexcept {
  const HandlerTable::Entry* entry = endpoint_.worker->mailbox.handlers().find(parcel.envelope.tag);
  if (entry == nullptr || entry->sees_header_first || at_limit() || !fetches_.empty() ||
      allocates_for(*entry) || (parcel.label && parcel.label->from_gpu))
    return false;
  hand_whole(*entry->handler, parcel);
  return true;
}

// False if there is nothing to do for now.
[[gnu::always_inline]] inline bool Dispatcher::step() noexcept {
  WorkerState& worker = *endpoint_.worker;
  if (at_limit()) return false;
  if (!fetches_.empty()) [[unlikely]] {
    fetch_ahead();
    if (!fetches_.front().message.ready()) return false;
    finish_fetch();
    return true;
  }
  // A handler that another thread has set or removed counts from then on.
  static_cast<void>(endpoint_.loop.enter());
  Arrival* arrival = Mailbox::next_for_handler(endpoint_.source);
  if (arrival == nullptr) return false;
  const Tag id = Spaces::into(Space::tags, arrival->envelope.tag);
  const HandlerTable::Entry* entry = worker.mailbox.handlers().find(arrival->envelope.tag);
  if (entry == nullptr) {
    pass_on(*arrival);
  } else if (entry->sees_header_first) {
    ActiveProbe probe = probe_of(*arrival);
    invoke(*entry->handler, probe, id, Access::state(probe).call);
  } else if (!arrival->is_whole_on_host() || arrival->from_gpu() || allocates_for(*entry)) {
    start_fetch(*arrival, *entry);
  } else {
    Parcel parcel = Mailbox::take(*arrival);
    hand_whole(*entry->handler, parcel);
  }
  return true;
}

std::shared_ptr<Call> Dispatcher::call_of(std::uint64_t number) const {
  return number != 0 ? std::make_shared<Call>(endpoint_.handle(), number) : nullptr;
}

ActiveProbe Dispatcher::probe_of(Arrival& arrival) const {
  endpoint_.worker->mailbox.reserve_for_handler(arrival);
  const Envelope& envelope = arrival.envelope;
  return Access::make<ActiveProbe>(
      endpoint_.handle(), envelope.order, Spaces::into(Space::tags, envelope.tag),
      Buffer::copy_of(arrival.header()), envelope.size, call_of(arrival.call()));
}

void Dispatcher::pass_on(Arrival& arrival) noexcept {
  const auto call = call_of(arrival.call());
  if (!call) return endpoint_.worker->mailbox.leave_to_receives(arrival);
  const Tag id = arrival.envelope.tag;
  Mailbox::drop(arrival, unknown_id(id));
  conclude(unknown_id(id), id, call.get());
}

void Dispatcher::fetch_ahead() noexcept {
  Arrival* next =
      fetches_.size() < most_fetches ? Mailbox::next_for_handler(endpoint_.source) : nullptr;
  if (next == nullptr || next->stage() == Arrival::Stage::complete) return;
  const HandlerTable::Entry* entry = endpoint_.worker->mailbox.handlers().find(next->envelope.tag);
  if (entry != nullptr && !entry->sees_header_first) start_fetch(*next, *entry);
}

void Dispatcher::start_fetch(Arrival& arrival, const HandlerTable::Entry& entry) noexcept {
  if (entry.own_limit != 0 && arrival.envelope.size > entry.own_limit) {
    const Error failure = make_error(Errc::protocol_error,
                                     "{} sent {} bytes of an actor message, past max_actor_message",
                                     endpoint_.peer_address, arrival.envelope.size);
    Mailbox::drop(arrival, failure);
    return endpoint_.session.abort(failure);
  }
  Fetch& fetch = fetches_.emplace_back();
  ActiveProbe probe = probe_of(arrival);
  fetch.owner = this;
  fetch.handler = entry.handler;
  fetch.id = probe.id();
  fetch.call = Access::state(probe).call;
  fetch.message = fetch_for_handler(std::move(probe), allocates_for(entry));
  fetch.watch(operation_of(fetch.message), endpoint_.loop);
}

void Dispatcher::finish_fetch() noexcept {
  Fetch& fetch = fetches_.front();
  fetch.unwatch();
  const Tag id = fetch.id;
  const auto handler = std::move(fetch.handler);
  const auto call = std::move(fetch.call);
  auto message = take_result(fetch.message);
  fetches_.pop_front();
  if (message) return invoke(*handler, *message, id, call);
  // Its sender knows about a message that it withdrew, or lost with the connection.
  if (call || (message.error().code() != Errc::cancelled && endpoint_.open))
    conclude(message.error(), id, call.get());
}

template <class Argument>
void Dispatcher::invoke(Handler& handler, Argument& argument, Tag id,
                        std::shared_ptr<Call> call) noexcept {
  Handled handled = handler.handle(argument, endpoint_.loop);
  if (handled.index() != 0) follow_up(handled, id, std::move(call));
}

void Dispatcher::follow_up(Handled& handled, Tag id, std::shared_ptr<Call> call) noexcept {
  if (auto* verdict = std::get_if<Verdict>(&handled))
    return conclude(std::move(*verdict), id, call.get());
  on_started();
  auto then = [endpoint = endpoint_.shared_from_this(), id,
               call = std::move(call)](Verdict verdict) {
    endpoint->dispatcher.conclude(std::move(verdict), id, call.get());
    endpoint->dispatcher.on_finished();
  };
  std::get<2>(std::move(handled)).then(std::move(then)).detach();
}

void Dispatcher::conclude(Verdict verdict, Tag id, Call* call) noexcept {
  if (verdict && !*verdict) return;
  Future<void> sending;
  if (call != nullptr)
    sending = call->answer(verdict ? Result<Bytes>(verdict->value_or(Bytes())) : verdict.error());
  if (!verdict) {
    const Errc code = verdict.error().code();
    const bool only_ended =
        code == Errc::cancelled || code == Errc::closed || code == Errc::peer_closed;
    if (code == Errc::exception || (!sending.valid() && !only_ended)) {
      endpoint_.loop.log().warn("an active message from {} with {} failed: {}",
                                endpoint_.peer_address, describe_id(id), verdict.error().message());
    }
  }
  ignore(std::move(sending));
}

void Dispatcher::on_finished() noexcept {
  if (at_limit()) endpoint_.loop.schedule(*this);
  --unfinished_;
}

}  // namespace ferry::detail
