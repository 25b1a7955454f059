#include "services/remote/flow/outbox.hpp"

#include "core/config/units.hpp"
#include "core/memory/fields.hpp"
#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

using FollowerSize = std::uint16_t;
constexpr std::size_t most_follower_bytes = std::size_t{8} << 10;

/// During a burst from another thread, the route takes the messages at most this often. Taking each
/// as it comes would cost both threads more in cache misses than the messages themselves.
constexpr std::chrono::microseconds burst_interval{10};

/// A sender and the route's thread both take the lock very often, and only for a moment. So trying
/// again is much cheaper than sleeping, which is what `lock` does at once.
std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex) {
  constexpr int tries = 100;
  for (int count = 0; count < tries; ++count) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
  }
  return std::unique_lock(mutex);
}

}  // namespace

ActorKey Outbox::key_for(const Proxy& to) const {
  return to.route.get() == &route_ ? to.key : route_.key_at_peer(to.node(), to.id());
}

void Outbox::send(Proxy& to, caf::strong_actor_ptr sender, caf::message_id id,
                  caf::message message) {
  OutgoingMessage outgoing;
  outgoing.urgent = needs_no_room(id, message);
  outgoing.waits_for_all = outgoing.urgent && !sender && message.match_elements<caf::exit_msg>() &&
                           message.get_as<caf::exit_msg>(0).reason != caf::exit_reason::kill;
  outgoing.id = id;
  Packet packet{PacketKind::message, key_for(to), route_.key_of(sender),
                id.integer_value(),  {},          std::move(message)};
  outgoing.sender = std::move(sender);
  const auto written = write(to, packet, outgoing);
  if (written) return;

  const Error failure = written.error().within(
      fmt::format("cannot send to actor {} at {}", to.id(), route_.peer_name));
  if (id.is_response() && !packet.message.match_elements<caf::error>()) {
    send(to, nullptr, id, caf::make_message(to_caf_error(failure)));
  } else if (!bounce(outgoing.sender, id, to_caf_error(failure))) {
    route_.loop->warn(failure.message());
  }
}

// Whether neither actor is on a third node, and the proxy goes by this route.
bool Outbox::is_direct(const Proxy& to, const caf::strong_actor_ptr& sender) const {
  return to.route.get() == &route_ && to.is_at_peer && (!sender || route_.is_local(sender));
}

bool Outbox::try_send_short(Proxy& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                            const Content& content) {
  if (to.backlog >= route_.most_backlog || !is_direct(to, sender)) return false;
  ShortPacket packet(to.key.id, sender ? sender->id() : 0, id);
  return packet.append(content) && packet.bytes().size() <= route_.peer_limit() &&
         try_send_plain(to, sender, id, packet.bytes());
}

// For a direct, plain message that has no attachments and is not urgent. It makes no
// `OutgoingMessage`, and returns false if one is needed.
bool Outbox::try_send_plain(Proxy& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                            std::span<const std::byte> packet) {
  return route_.can_call() ? try_transmit(to, sender, packet) : try_follow(to, sender, id, packet);
}

bool Outbox::try_transmit(Proxy& to, const caf::strong_actor_ptr& sender,
                          std::span<const std::byte> packet) {
  if (!route_.is_open() || !to.waiting.empty() || to.unconsumed >= actor_window) return false;
  route_.imports.adopt(to);
  if (sender) route_.exports.introduce(sender);
  const LaneKey lane =
      route_.outgoing_lanes.for_direct_message(to.key.id, sender ? sender->id() : 0);
  to.unconsumed += packet.size() + actor_message_overhead;
  if (route_.try_send(lane, packet)) [[likely]]
    return true;
  std::vector<Attachment> none;
  route_.send(lane, none, Bytes::copy_of(packet));
  return true;
}

// Adds the packet to the last written message, so that one posted call takes both. That overtakes
// nothing if the route has had nothing else posted since.
bool Outbox::try_follow(Proxy& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                        std::span<const std::byte> packet) {
  const auto lock = lock_briefly(written_mutex_);
  if (written_.empty()) return false;
  Written& last = written_.back();
  const std::size_t used = last.followers.size();
  if (last.posted != route_.posted() || last.to.get() != to.ctrl() ||
      last.outgoing.sender != sender || last.outgoing.id != id ||
      used + packet.size() > most_follower_bytes)
    return false;
  const auto size = static_cast<FollowerSize>(packet.size());
  if (used == 0) last.followers.reserve(most_follower_bytes / 8);
  last.followers.resize(used + sizeof size + size);
  std::memcpy(&last.followers[used], &size, sizeof size);
  std::memcpy(&last.followers[used + sizeof size], packet.data(), size);
  to.backlog += size + actor_message_overhead;
  ++unsent_;
  return true;
}

// Serializes the packet, and sends or queues it. On success, `outgoing` may have been moved from.
Result<void> Outbox::write(Proxy& to, const Packet& packet, OutgoingMessage& outgoing) {
  if (!outgoing.urgent && to.backlog >= route_.most_backlog) {
    return make_error(Errc::queue_full,
                      "the send_queue_bytes of {} wait for it; await ferry::writable",
                      format_size(route_.most_backlog));
  }
  PacketWriter writer;
  FERRY_TRY(writer.write(route_.node->system, packet));
  FERRY_TRY(outgoing.attachments, route_.take_within_limit(writer));
  outgoing.cost = writer.bytes().size() + actor_message_overhead;
  for (const Attachment& attachment : outgoing.attachments)
    outgoing.cost += attachment.data.size() + actor_message_overhead;
  if (outgoing.id.is_response()) route_.answers.on_answer(outgoing.cost);

  const bool may_follow = is_plain(outgoing.id) && !outgoing.urgent &&
                          outgoing.attachments.empty() && is_direct(to, outgoing.sender);
  if (may_follow && try_send_plain(to, outgoing.sender, outgoing.id, writer.bytes())) return {};
  if (route_.can_call() && outgoing.attachments.empty() && route_.is_open() &&
      !must_wait(to, outgoing)) [[likely]] {
    prepare(to, outgoing);
    const LaneKey lane = lane_for(to, outgoing);
    if (!outgoing.id.is_response()) to.unconsumed += outgoing.cost;
    if (route_.try_send(lane, writer.bytes())) return {};
    route_.send(lane, outgoing.attachments, Bytes::copy_of(writer.bytes()), track(to, outgoing));
    return {};
  }
  FERRY_TRY(Buffer copy, try_copy_of(writer.bytes()));
  outgoing.packet = std::move(copy).freeze();
  outgoing.transmission = track(to, outgoing);
  to.backlog += outgoing.cost;
  ++unsent_;
  auto lock = lock_briefly(written_mutex_);
  written_.push_back(
      {++last_written_, to.ctrl(), std::move(outgoing), may_follow ? route_.posted() + 1 : 0});
  const std::uint64_t serial = last_written_;
  lock.unlock();
  route_.can_call() ? accept_written(serial) : route_.post([this, serial, may_follow] {
    may_follow ? accept_when_due(serial) : accept_written(serial);
  });
  return {};
}

std::shared_ptr<Transmission> Outbox::track(Proxy& to, const OutgoingMessage& outgoing) {
  if (!outgoing.id.is_response() && !(outgoing.id.is_request() && outgoing.sender)) return nullptr;
  return std::make_shared<Transmission>(route_, to.ctrl(), outgoing.sender, outgoing.id,
                                        outgoing.cost);
}

LaneKey Outbox::lane_for(const Proxy& to, const OutgoingMessage& outgoing) {
  return route_.outgoing_lanes.for_message(key_for(to), route_.key_of(outgoing.sender),
                                           outgoing.urgent && !outgoing.waits_for_all);
}

void Outbox::accept_when_due(std::uint64_t last) {
  const auto due = std::exchange(in_burst_until_, std::nullopt);
  due ? route_.continue_at(*due, [this, last] { accept_written(last); }) : accept_written(last);
}

void Outbox::accept_written(std::uint64_t last) {
  while (true) {
    auto lock = lock_briefly(written_mutex_);
    if (written_.empty() || written_.front().serial > last) return;
    Written next = std::move(written_.front());
    written_.pop_front();
    lock.unlock();
    auto& to = static_cast<Proxy&>(*next.to->get());
    const caf::strong_actor_ptr sender = next.followers.empty() ? nullptr : next.outgoing.sender;
    const caf::message_id id = next.outgoing.id;
    accept(to, std::move(next.outgoing));
    if (!next.followers.empty()) accept_followers(to, sender, id, next.followers);
  }
}

void Outbox::accept_followers(Proxy& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                              std::span<const std::byte> followers) {
  std::uint64_t sent = 0;
  std::uint64_t cost_sent = 0;
  for (FollowerSize size = 0; take_fields(followers, size); followers = followers.subspan(size)) {
    const auto packet = followers.first(size);
    const std::uint64_t cost = size + actor_message_overhead;
    if (!to.has_terminated() && try_transmit(to, sender, packet)) {
      ++sent;
      cost_sent += cost;
    } else {
      accept(to, {Bytes::copy_of(packet), {}, sender, id, cost, nullptr});
    }
  }
  unsent_ -= sent;
  in_burst_until_ = Clock::now() + burst_interval;
  reduce_backlog(to, cost_sent);
}

bool Outbox::must_wait(const Proxy& to, const OutgoingMessage& outgoing) const {
  if (to.route.get() != &route_) return false;
  if (to.waiting.empty()) return !outgoing.urgent && to.unconsumed >= actor_window;
  return !outgoing.urgent || outgoing.waits_for_all ||
         (outgoing.sender && backlogs_.contains(outgoing.sender.get()));
}

void Outbox::prepare(Proxy& to, const OutgoingMessage& outgoing) {
  if (to.route.get() == &route_) route_.imports.adopt(to);
  if (!outgoing.sender) return;
  route_.exports.introduce(outgoing.sender);
  // A request that is delegated back to its sender's node is answered there, so it is not tracked.
  if (outgoing.id.is_request() && outgoing.sender->node() != route_.peer_node)
    route_.requests.add(outgoing.sender, outgoing.id);
}

void Outbox::accept(Proxy& to, OutgoingMessage outgoing) {
  const bool gone = to.route.get() == &route_ && to.has_terminated();
  if (gone || !route_.is_open()) {
    to.backlog -= outgoing.cost;
    // The message does not count as lost if its receiver has exited, or if it was sent after this
    // side began to close.
    if (route_.is_open() || closed_) --unsent_;
    if (outgoing.id.is_request())
      bounce(outgoing.sender, outgoing.id, route_.ending_for_requests());
    return;
  }
  prepare(to, outgoing);
  if (!must_wait(to, outgoing)) return transmit(to, outgoing);
  // Give the actor a whole sweep interval to make room, before `sweep` treats it as stalled.
  if (to.waiting.empty()) to.consumed_since_sweep = true;
  if (outgoing.sender) ++backlogs_[outgoing.sender.get()].messages;
  to.waiting.push_back(std::move(outgoing));
}

void Outbox::transmit(Proxy& to, OutgoingMessage& outgoing) {
  if (route_.is_open()) {
    route_.send(lane_for(to, outgoing), outgoing.attachments, std::move(outgoing.packet),
                outgoing.transmission);
    --unsent_;
  }
  const bool has_room = outgoing.urgent || to.unconsumed < actor_window;
  if (!outgoing.id.is_response()) to.unconsumed += outgoing.cost;
  // A message that is sent past the window stays in the backlog. Otherwise each flush would let the
  // sender queue `send_queue_bytes` more.
  has_room ? reduce_backlog(to, outgoing.cost) : void(to.beyond_window += outgoing.cost);
}

void Outbox::reduce_backlog(Proxy& proxy, std::uint64_t cost) {
  const std::uint64_t left = proxy.backlog -= cost;
  if (proxy.route.get() == &route_ && left <= route_.most_backlog / 2)
    finish_all<void>(proxy.room_waiters, {});
}

void Outbox::leave_queue(const OutgoingMessage& outgoing) {
  const auto found = backlogs_.find(outgoing.sender.get());
  if (found == backlogs_.end() || --found->second.messages > 0) return;
  if (const auto exit = backlogs_.extract(found).mapped().exit) send_down(outgoing.sender, *exit);
}

void Outbox::send_first_waiting(Proxy& proxy) {
  OutgoingMessage outgoing = std::move(proxy.waiting.front());
  proxy.waiting.pop_front();
  transmit(proxy, outgoing);
  leave_queue(outgoing);
}

void Outbox::send_waiting(Proxy& proxy) {
  while (!proxy.waiting.empty() &&
         (proxy.unconsumed < actor_window || proxy.waiting.front().urgent))
    send_first_waiting(proxy);
}

void Outbox::on_consumed(Proxy& proxy, std::uint64_t cost) {
  proxy.consumed_since_sweep = true;
  proxy.unconsumed -= std::min(cost, proxy.unconsumed);
  const std::uint64_t excess = proxy.unconsumed - std::min(proxy.unconsumed, actor_window);
  if (proxy.beyond_window > excess)
    reduce_backlog(proxy, std::exchange(proxy.beyond_window, excess) - excess);
  send_waiting(proxy);
}

// Returns a copy, because dropping a message can run the application's code, which may add to the
// imports while the caller iterates.
std::vector<caf::strong_actor_ptr> Outbox::with_waiting_messages() const {
  std::vector<caf::strong_actor_ptr> actors;
  route_.imports.for_each([&actors](Proxy& proxy) {
    if (!proxy.waiting.empty()) actors.emplace_back(proxy.ctrl());
  });
  return actors;
}

void Outbox::flush() {
  accept_written();
  for (const caf::strong_actor_ptr& actor : with_waiting_messages()) {
    Proxy& proxy = *as_proxy(actor);
    while (!proxy.waiting.empty()) send_first_waiting(proxy);
  }
}

void Outbox::close() {
  flush();
  closed_ = true;
}

// An actor may handle nothing until it gets a certain answer or down message. It then never makes
// room for the messages ahead of that one, so those are sent past the window.
void Outbox::sweep() {
  const auto may_be_awaited = [this](const OutgoingMessage& outgoing) {
    const auto backlog = backlogs_.find(outgoing.sender.get());
    return outgoing.urgent || (backlog != backlogs_.end() && backlog->second.exit);
  };
  for (const caf::strong_actor_ptr& actor : with_waiting_messages()) {
    Proxy& proxy = *as_proxy(actor);
    if (std::exchange(proxy.consumed_since_sweep, false)) continue;
    const auto last = std::find_if(proxy.waiting.rbegin(), proxy.waiting.rend(), may_be_awaited);
    for (auto count = std::distance(last, proxy.waiting.rend());
         count > 0 && !proxy.waiting.empty(); --count)
      send_first_waiting(proxy);
  }
}

void Outbox::wait_for_room(Proxy& proxy, Pending<void>& done) {
  if (proxy.has_terminated()) return done.finish(from_caf_error(route_.ending_for_requests()));
  proxy.backlog <= route_.most_backlog / 2 ? done.finish({}) : proxy.room_waiters.push_back(done);
}

void Outbox::discard(Proxy& proxy, const caf::error& reason) {
  finish_all<void>(proxy.room_waiters, from_caf_error(reason));
  for (const OutgoingMessage& outgoing : std::exchange(proxy.waiting, {})) {
    proxy.backlog -= outgoing.cost;
    if (!route_.has_ended()) --unsent_;
    if (outgoing.id.is_request() &&
        route_.requests.take(route_.key_of(outgoing.sender), outgoing.id))
      bounce(outgoing.sender, outgoing.id, reason);
    leave_queue(outgoing);
  }
}

void Outbox::send_down(const caf::strong_actor_ptr& actor, const caf::error& reason) {
  if (const auto found = backlogs_.find(actor.get()); found != backlogs_.end()) {
    found->second.exit = reason;
    return;
  }
  route_.tell_down(route_.key_of(actor), reason);
  route_.exports.forget(route_.key_of(actor));
}

}  // namespace ferry::detail
