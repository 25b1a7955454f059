#pragma once

#include <list>
#include <map>

#include "ferry/detail/handler.hpp"
#include "protocol/flow/handler_limits.hpp"
#include "tests/protocol/session_pair.hpp"

namespace ferry::testing {

/// Traffic that one consumer takes, in order.
enum class Flow : std::uint8_t {
  channel_0,
  channel_1,
  barrier,
  stream,
  active,
  high_priority,
  actor_1,
  actor_2
};
inline constexpr std::size_t flow_count = 8;

/// What runs on a station: senders, receives, handlers that call back, and actors with mailboxes.
/// A message's number on its side is its tag or its header, and also the seed of its bytes.
class SimulatedApplication {
 public:
  static constexpr std::size_t largest = 40 * kib;
  static constexpr std::uint64_t concurrency = 3;

  struct Sent {
    Flow flow;
    std::size_t size;
    std::uint32_t depth;
    std::uint32_t calls_back;  ///< How many calls its handler nests.
    FakeSend* send;
    FakeReceive* reply;  ///< For a call.
  };

  SimulatedApplication(Station& its_station, const SimulatedApplication& peer)
      : station(its_station),
        limits(station.budgets, concurrency, true, station.host()),
        peer_(peer) {
    const auto handler = std::make_shared<detail::Handler>();
    for (const Channel channel : {Channel(), detail::actor_channel})
      station.mailbox.set_handler(detail::Spaces::into(detail::Space::active, Tag(0).in(channel)),
                                  {handler});
  }

  static bool has_handler(Flow flow) { return flow >= Flow::active; }
  static bool is_actor(Flow flow) { return flow >= Flow::actor_1; }

  /// Does nothing once the connection is closing.
  FakeReceive* send(Flow flow, std::size_t size, Station::Kind kind = Station::Kind::message,
                    bool is_call = false, std::uint32_t calls_back = 0, std::uint32_t depth = 0) {
    if (station.session.refusal()) return nullptr;
    const std::uint64_t number = sent.size();
    const bool lanes = station.session.has_lanes();
    FakeSend::Label label{
        has_handler(flow) ? std::optional(number) : std::nullopt,
        is_call ? number + 1 : 0,
        {flow == Flow::high_priority && lanes ? Delivery::high_priority : Delivery::ordered,
         depth}};
    FakeReceive* reply = is_call ? &station.expect_reply(reply_tag(number)) : nullptr;
    FakeSend& send =
        station.sends.emplace_back(kind, tag_of(flow, number), pattern(size, number), label);
    sent.push_back({flow, size, depth, calls_back, &send, reply});
    submit(send, kind, label);
    return reply;
  }

  /// Takes one step, and returns whether there was any to take.
  bool consume(Flow flow, bool into = false) {
    if (is_actor(flow)) return deliver_to_actor(flow) || empty_mailbox(flow);
    return has_handler(flow) ? start_handler(flow) || end_handler(flow) : post_receive(flow, into);
  }

  /// The same for a consumer that is stuck: handlers start and actors get messages, and no more.
  bool consume_nothing(Flow flow) {
    return is_actor(flow) ? deliver_to_actor(flow) : has_handler(flow) && start_handler(flow);
  }

  /// The numbers of the messages that the consumer of `flow` has got, in its order.
  [[nodiscard]] std::vector<std::uint64_t> received(Flow flow) const {
    std::vector<std::uint64_t> numbers = handled_.at(index_of(flow));
    for (const FakeReceive* receive : receives.at(index_of(flow))) {
      if (receive->received)
        check_bytes(*receive, numbers.emplace_back(receive->envelope().tag.value()));
    }
    return numbers;
  }

  static std::size_t index_of(Flow flow) { return static_cast<std::size_t>(flow); }

  Station& station;
  detail::HandlerLimits limits;
  std::deque<Sent> sent;
  std::array<std::vector<FakeReceive*>, flow_count> receives;

 private:
  using LaneId = detail::LaneId;
  using Payload = detail::HandlerLimits::Payload;

  /// A message from when it leaves its queue until its handler or its actor is done with it.
  struct Work {
    std::uint64_t number;
    FakeReceive* fetch;
    Payload payload;
    detail::Charge charge;
    bool started = false;
    FakeReceive* nested_reply = nullptr;
  };

  /// Every other small call takes the path that has no record of the send.
  void submit(FakeSend& send, Station::Kind kind, const FakeSend::Label& label) {
    const std::uint64_t number = sent.size() - 1;
    const Buffer payload = pattern(label.call % 2 == 1 ? sent.back().size : 0, number);
    send.sent =
        label.call % 2 == 1 && kind == Station::Kind::message &&
        station.session.try_send_call(tag_of(sent.back().flow, number), label.routing, label.call,
                                      detail::bytes_of(number), payload.bytes());
    if (!send.sent) station.session.submit(send);
  }

  static Tag tag_of(Flow flow, std::uint64_t number) {
    using detail::Space;
    using detail::Spaces;
    switch (flow) {
      case Flow::channel_0: return number;
      case Flow::channel_1: return Tag(number).in(Channel(1));
      case Flow::barrier: return Tag(number).in(detail::barrier_channel);
      case Flow::stream: return Spaces::into(Space::stream, Tag(number));
      case Flow::active:
      case Flow::high_priority: return Spaces::into(Space::active, Tag(0));
      default:
        return Spaces::into(Space::active, Tag(2 * actor_key(flow)).in(detail::actor_channel));
    }
  }
  static std::uint64_t actor_key(Flow flow) { return flow == Flow::actor_1 ? 1 : 2; }
  static Tag reply_tag(std::uint64_t number) {
    return detail::Spaces::into(detail::Space::reply, Tag(number + 1));
  }

  void check_bytes(const FakeReceive& receive, std::uint64_t number) const {
    REQUIRE(has_pattern(receive.data.bytes(), peer_.sent.at(number).size, number));
  }

  bool post_receive(Flow flow, bool into) {
    auto& posted = receives.at(index_of(flow));
    const auto recent = std::span(posted).last(std::min<std::size_t>(posted.size(), 3));
    bool& has_ended = has_ended_.at(index_of(flow));
    if (has_ended || (recent.size() == 3 && !recent.front()->done())) return false;
    const Tag tag = tag_of(flow, 0);
    const TagPattern pattern =
        detail::Spaces::into(detail::Spaces::of(tag), any_tag.in(tag.channel()));
    posted.push_back(into ? &station.receive(pattern, Station::Form::into, largest)
                          : &station.receive_from(peer_.station, pattern));
    has_ended = posted.back()->error.has_value();
    return true;
  }

  Work& fetch(Flow flow, detail::Arrival& arrival) {
    std::uint64_t number = 0;
    REQUIRE(detail::read_body(arrival.header(), number));
    const std::uint64_t ticket = arrival.envelope.order;
    station.mailbox.reserve_for_handler(arrival);
    FakeReceive& receive = station.receives.emplace_back(any_tag, Station::Form::parcel);
    station.mailbox.post_reserved(receive, station.source, ticket);
    return work_.at(index_of(flow)).emplace_back(Work{number, &receive, {}, {}});
  }

  // Hands on what has been fetched, and drops what was withdrawn.
  bool finish_fetch(Flow flow, LaneId lane) {
    auto& all = work_.at(index_of(flow));
    const auto work = std::ranges::find_if(
        all, [lane](const Work& each) { return !each.started && each.payload.lane == lane; });
    if (work == all.end() || !work->fetch->done()) return false;
    if (!work->fetch->received) {
      limits.release(work->payload);
      all.erase(work);
      return true;
    }
    check_bytes(*work->fetch, work->number);
    const Sent& message = peer_.sent.at(work->number);
    handled_.at(index_of(message.flow)).push_back(work->number);
    work->started = true;
    if (is_actor(flow)) return true;
    limits.on_task_started(lane);
    if (message.calls_back > 0) {
      work->nested_reply = send(flow, message.size, Station::Kind::message, true,
                                message.calls_back - 1, message.depth + 1);
    }
    return true;
  }

  [[nodiscard]] bool is_fetching(Flow flow, LaneId lane) const {
    return std::ranges::any_of(work_.at(index_of(flow)), [lane](const Work& each) {
      return !each.started && each.payload.lane == lane;
    });
  }

  // A deeper message always passes here, as it does while handlers are making calls.
  bool start_handler(Flow flow) {
    const auto kind = flow == Flow::active ? LaneId::Kind::ordered : LaneId::Kind::high_priority;
    bool& at_limit = at_limit_.at(flow == Flow::active ? 0 : 1);
    at_limit = false;
    bool stepped = false;
    for (auto& [lane, queue] : station.handler_queues) {
      if (lane.kind() != kind || stepped) continue;
      if (is_fetching(flow, lane)) {
        stepped = finish_fetch(flow, lane);
      } else if (detail::Arrival* arrival = queue.front()) {
        const auto payload = limits.is_below_concurrency(lane) || limits.is_deep_enough(lane)
                                 ? limits.find_room(lane, arrival->envelope.size)
                                 : std::nullopt;
        if (payload) limits.hold(fetch(flow, *arrival).payload = *payload);
        (payload ? stepped : at_limit) = true;
      }
    }
    station.session.report_handlers(at_limit_[0] || at_limit_[1] ? detail::Credit::calls_may_pass
                                                                 : 0);
    return stepped;
  }

  bool end_handler(Flow flow) {
    auto& all = work_.at(index_of(flow));
    const auto work = std::ranges::find_if(all, [](const Work& each) {
      return each.started && (each.nested_reply == nullptr || each.nested_reply->done());
    });
    if (work == all.end()) return false;
    const Sent& message = peer_.sent.at(work->number);
    if (message.reply != nullptr && !station.session.refusal())
      station.send(reply_tag(work->number), message.size, work->number);
    limits.release(work->payload);
    limits.on_task_ended(work->payload.lane);
    all.erase(work);
    return true;
  }

  bool deliver_to_actor(Flow flow) {
    const LaneId lane = LaneId::of_actor(actor_key(flow));
    if (is_fetching(flow, lane)) return finish_fetch(flow, lane);
    detail::Arrival* arrival = station.handler_queues[lane].front();
    if (arrival == nullptr) return false;
    const std::uint64_t cost = detail::cost_of(arrival->envelope.size);
    if (arrival->stage() == detail::Arrival::Stage::announced &&
        !station.session.credit().may_fetch_for_charge(lane, cost))
      return false;
    Work& work = fetch(flow, *arrival);
    work.payload.lane = lane;
    work.charge = station.session.charge(lane, cost);
    return true;
  }

  bool empty_mailbox(Flow flow) {
    return work_.at(index_of(flow)).remove_if([](const Work& each) { return each.started; }) > 0;
  }

  const SimulatedApplication& peer_;
  std::array<std::list<Work>, flow_count> work_;
  std::array<std::vector<std::uint64_t>, flow_count> handled_;
  std::array<bool, flow_count> has_ended_{};
  std::array<bool, 2> at_limit_{};
};

}  // namespace ferry::testing
