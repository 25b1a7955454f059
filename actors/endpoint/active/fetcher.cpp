#include "actors/endpoint/active/fetcher.hpp"

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/active/receiving.hpp"
#include "actors/endpoint/state.hpp"

namespace ferry::detail {

void Fetch::run() noexcept { owner->on_fetched(*lane); }

Fetcher::Fetcher(Dispatcher& owner, EndpointState& endpoint, WorkerState& worker,
                 HandlerLimits& limits, HandlerRunner& runner) noexcept
    : owner_(owner),
      endpoint_(endpoint),
      mailbox_(worker.mailbox()),
      allocators_(worker.allocators()),
      limits_(limits),
      runner_(runner) {}

bool Fetcher::is_needed(const Arrival& arrival, const HandlerTable::Entry& entry) const noexcept {
  return !entry.sees_header_first &&
         (!arrival.is_whole_on_host() || arrival.from_device() || allocates_for(entry));
}

ActiveProbe Fetcher::probe_of(Arrival& arrival) const {
  mailbox_.reserve_for_handler(arrival);
  const Envelope& envelope = arrival.envelope;
  return Access::make<ActiveProbe>(
      endpoint_.handle(), envelope.order, Spaces::into(Space::tags, envelope.tag),
      Buffer::copy_of(arrival.header()), envelope.size, runner_.call_of(arrival));
}

const HandlerTable::Entry* Fetcher::to_fetch_ahead(HandlerLane& lane) const noexcept {
  const Arrival* next =
      lane.fetches.size() < HandlerLane::most_fetches ? lane.queue.front() : nullptr;
  if (next == nullptr || next->stage() == Arrival::Stage::complete) return nullptr;
  const HandlerTable::Entry* entry = mailbox_.handlers().find(next->envelope.tag);
  return entry == nullptr || entry->sees_header_first ? nullptr : entry;
}

void Fetcher::start(HandlerLane& lane, Arrival& arrival, const HandlerTable::Entry& entry,
                    const Payload& payload) noexcept {
  if (entry.own_limit != 0 && arrival.envelope.size > entry.own_limit) {
    const Error failure = make_error(Errc::protocol_error,
                                     "{} sent {} bytes of an actor message, past max_actor_message",
                                     endpoint_.peer_address(), arrival.envelope.size);
    Mailbox::drop(arrival, failure);
    return endpoint_.session().abort(failure);
  }
  Fetch& fetch = lane.fetches.emplace_back();
  fetch.order = arrival.envelope.order;
  limits_.hold(fetch.payload = payload);
  if (lane.id.kind() == LaneId::Kind::actor && arrival.stage() == Arrival::Stage::announced)
    fetch.charge = endpoint_.session().charge(lane.id, arrival.envelope.size);
  ActiveProbe probe = probe_of(arrival);
  fetch.owner = &owner_;
  fetch.lane = &lane;
  fetch.handler = entry.handler;
  fetch.id = probe.id();
  fetch.call = Access::state(probe).call;
  fetch.message = fetch_for_handler(std::move(probe), allocates_for(entry));
  fetch.watch(operation_of(fetch.message), endpoint_.loop());
}

void Fetcher::discard(HandlerLane& lane, std::list<Fetch>::iterator fetch) noexcept {
  fetch->unwatch();
  limits_.release(fetch->payload);
  // Take the result, because a dropped future would put its message back.
  static_cast<void>(take_result(fetch->message));
  lane.fetches.erase(fetch);
}

void Fetcher::finish(HandlerLane& lane, std::list<Fetch>::iterator fetch,
                     const Error* refusal) noexcept {
  fetch->unwatch();
  const Tag id = fetch->id;
  const auto handler = std::move(fetch->handler);
  const auto call = std::move(fetch->call);
  const Payload payload = handler->starts_tasks() ? fetch->payload : Payload{lane.id};
  limits_.release(fetch->payload);
  auto message = take_result(fetch->message);
  lane.fetches.erase(fetch);
  if (refusal != nullptr) return runner_.conclude(*refusal, id, call.get());
  if (message) return runner_.run(*handler, *message, call, payload);
  // Do not report a plain message that was withdrawn or lost with the connection: its sender knows.
  if (call || (message.error().code() != Errc::cancelled && endpoint_.is_open()))
    runner_.conclude(message.error(), id, call.get());
}

}  // namespace ferry::detail
