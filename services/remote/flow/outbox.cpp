#include "services/remote/flow/outbox.hpp"

#include "actors/caf/actor_names.hpp"
#include "core/memory/fields.hpp"
#include "services/remote/quiet_sender.hpp"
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

void Outbox::send(Import& to, caf::strong_actor_ptr sender, caf::message_id id,
                  caf::message message) {
  auto outgoing = OutgoingMessage::describing(std::move(sender), id, message);
  Packet packet{PacketKind::message, to.key, route_.key_of(outgoing.sender),
                id.integer_value(),  {},     std::move(message)};
  const auto written = write(to, packet, outgoing);
  if (written) return;

  // The names of actors stay in this process.
  const bool stays_here =
      !id.is_response() && (!outgoing.sender || route_.is_local(outgoing.sender));
  const std::string receiver =
      stays_here ? actor_text(*to.proxy.ctrl()) : fmt::format("actor {}", to.key.id);
  const Error failure =
      written.error().within(fmt::format("cannot send to {} at {}", receiver, route_.peer_name));
  if (id.is_response() && !packet.message.match_elements<caf::error>()) {
    send(to, nullptr, id, caf::make_message(to_caf_error(failure)));
  } else if (!bounce(outgoing.sender, id, to_caf_error(failure))) {
    route_.loop->warn(failure.message());
  }
}

// Whether neither actor is on a third node.
bool Outbox::is_direct(const Import& to, const caf::strong_actor_ptr& sender) const {
  return to.is_at_peer && (!sender || route_.is_local(sender));
}

bool Outbox::try_send_short(Import& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                            const Content& content) {
  if (to.backlog >= route_.most_backlog || !is_direct(to, sender)) return false;
  ShortPacket packet(to.key.id, sender ? sender->id() : 0, id);
  return packet.append(content) && packet.bytes().size() <= route_.peer_limit() &&
         try_send_plain(to, sender, id, packet.bytes());
}

// For a direct, plain message that has no attachments and is not urgent. It makes no
// `OutgoingMessage`, and returns false if one is needed.
bool Outbox::try_send_plain(Import& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                            std::span<const std::byte> packet) {
  return route_.can_call() ? try_transmit(to, sender, packet) : try_follow(to, sender, id, packet);
}

bool Outbox::try_transmit(Import& to, const caf::strong_actor_ptr& sender,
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
bool Outbox::try_follow(Import& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                        std::span<const std::byte> packet) {
  const auto lock = lock_briefly(written_mutex_);
  if (written_.empty()) return false;
  Written& last = written_.back();
  const std::size_t used = last.followers.size();
  if (last.posted != route_.posted() || last.to.get() != &to || last.outgoing.sender != sender ||
      last.outgoing.id.integer_value() != id.integer_value() ||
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
Result<void> Outbox::write(Import& to, const Packet& packet, OutgoingMessage& outgoing) {
  if (!outgoing.urgent && to.backlog >= route_.most_backlog)
    return backlog_is_full(route_.most_backlog);
  PacketWriter writer;
  FERRY_TRY(writer.write(route_.node->system, packet));
  FERRY_TRY(outgoing.attachments, route_.take_within_limit(writer));
  outgoing.set_cost(writer.bytes().size());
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
  const std::uint64_t serial = add_written(to, std::move(outgoing), may_follow);
  route_.can_call() ? accept_written(serial) : route_.post([this, serial, may_follow] {
    may_follow ? accept_when_due(serial) : accept_written(serial);
  });
  return {};
}

std::uint64_t Outbox::add_written(Import& to, OutgoingMessage outgoing, bool may_follow) {
  outgoing.transmission = track(to, outgoing);
  to.backlog += outgoing.cost;
  ++unsent_;
  const auto lock = lock_briefly(written_mutex_);
  written_.push_back({++last_written_, to.proxy.ctrl(), to.shared_from_this(), std::move(outgoing),
                      may_follow ? route_.posted() + 1 : 0});
  return last_written_;
}

void Outbox::append(Import& to, OutgoingMessage outgoing, AfterUnlock& after) {
  if (outgoing.size() > route_.peer_limit()) {
    return after.add([route = to.route, outgoing = std::move(outgoing)] {
      const Error failure =
          route->past_limit(make_error(Errc::truncated, "it has {} bytes", outgoing.size()));
      if (!bounce(outgoing.sender, outgoing.id, to_caf_error(failure)))
        route->loop->warn(failure.message());
    });
  }
  const std::uint64_t serial = add_written(to, std::move(outgoing), false);
  route_.post([this, serial] { accept_written(serial); }, after);
}

std::shared_ptr<Transmission> Outbox::track(Import& to, const OutgoingMessage& outgoing) {
  if (!outgoing.id.is_response() && !(outgoing.id.is_request() && outgoing.sender)) return nullptr;
  return std::make_shared<Transmission>(to, outgoing.sender, outgoing.id, outgoing.cost);
}

LaneKey Outbox::lane_for(const Import& to, const OutgoingMessage& outgoing) {
  return route_.outgoing_lanes.for_message(to.key, route_.key_of(outgoing.sender),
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
    Import& to = *next.to;
    const caf::strong_actor_ptr sender = next.followers.empty() ? nullptr : next.outgoing.sender;
    const caf::message_id id = next.outgoing.id;
    accept(to, std::move(next.outgoing));
    if (!next.followers.empty()) accept_followers(to, sender, id, next.followers);
  }
}

void Outbox::accept_followers(Import& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                              std::span<const std::byte> followers) {
  std::uint64_t sent = 0;
  std::uint64_t cost_sent = 0;
  for (FollowerSize size = 0; take_fields(followers, size); followers = followers.subspan(size)) {
    const auto packet = followers.first(size);
    const std::uint64_t cost = size + actor_message_overhead;
    if (!to.ended && try_transmit(to, sender, packet)) {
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

bool Outbox::must_wait(const Import& to, const OutgoingMessage& outgoing) const {
  if (to.waiting.empty()) return !outgoing.urgent && to.unconsumed >= actor_window;
  return !outgoing.urgent || outgoing.waits_for_all ||
         (outgoing.sender && backlogs_.contains(outgoing.sender.get()));
}

void Outbox::prepare(Import& to, const OutgoingMessage& outgoing) {
  route_.imports.adopt(to);
  if (outgoing.is_marker && !to.is_at_peer) route_.imports.watch_for_marker(to.proxy);
  if (!outgoing.sender) return;
  route_.exports.introduce(outgoing.sender);
  // A request that is delegated back to its sender's node is answered there, so it is not tracked.
  if (outgoing.id.is_request() && outgoing.sender->node() != route_.peer_node)
    route_.requests.add(outgoing.sender, outgoing.id, to.key);
}

void Outbox::accept(Import& to, OutgoingMessage outgoing) {
  const bool gone = to.ended && !outgoing.id.is_response() && !outgoing.is_marker;
  if (gone || !route_.is_open()) {
    to.backlog -= outgoing.cost;
    // The message does not count as lost if its receiver has exited, or if it was sent after this
    // side began to close.
    if (route_.is_open() || closed_ || is_quiet(outgoing.sender)) --unsent_;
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

void Outbox::transmit(Import& to, OutgoingMessage& outgoing) {
  if (route_.is_open()) {
    route_.send(lane_for(to, outgoing), outgoing.attachments, std::move(outgoing.packet),
                outgoing.transmission);
    --unsent_;
  } else if (is_quiet(outgoing.sender)) {
    --unsent_;
  }
  const bool has_room = outgoing.urgent || to.unconsumed < actor_window;
  if (!outgoing.id.is_response()) to.unconsumed += outgoing.cost;
  // A message that is sent past the window stays in the backlog. Otherwise each flush would let the
  // sender queue `send_queue_bytes` more.
  has_room ? reduce_backlog(to, outgoing.cost) : void(to.beyond_window += outgoing.cost);
}

void Outbox::reduce_backlog(Import& to, std::uint64_t cost) {
  const std::uint64_t left = to.backlog -= cost;
  if (left <= route_.most_backlog / 2) finish_all<void>(to.room_waiters, {});
}

void Outbox::leave_queue(const OutgoingMessage& outgoing) {
  const auto found = backlogs_.find(outgoing.sender.get());
  if (found == backlogs_.end() || --found->second.messages > 0) return;
  const auto finished = backlogs_.extract(found);
  for (const auto& follower : finished.mapped().followers) follower();
}

void Outbox::send_first_waiting(Import& to) {
  OutgoingMessage outgoing = std::move(to.waiting.front());
  to.waiting.pop_front();
  transmit(to, outgoing);
  leave_queue(outgoing);
}

void Outbox::send_waiting(Import& to) {
  while (!to.waiting.empty() && (to.unconsumed < actor_window || to.waiting.front().urgent))
    send_first_waiting(to);
}

void Outbox::on_consumed(Import& to, std::uint64_t cost) {
  to.consumed_since_sweep = true;
  to.unconsumed -= std::min(cost, to.unconsumed);
  const std::uint64_t excess = to.unconsumed - std::min(to.unconsumed, actor_window);
  if (to.beyond_window > excess)
    reduce_backlog(to, std::exchange(to.beyond_window, excess) - excess);
  send_waiting(to);
}

// Returns a copy, because dropping a message can run the application's code, which may add to the
// imports while the caller iterates.
std::vector<Outbox::Receiver> Outbox::with_waiting_messages() const {
  std::vector<Receiver> actors;
  route_.imports.for_each([&actors](Import& to) {
    if (!to.waiting.empty()) actors.push_back({to.proxy.ctrl(), to.shared_from_this()});
  });
  return actors;
}

void Outbox::flush() {
  accept_written();
  for (const Receiver& each : with_waiting_messages()) send_all_waiting(*each.import);
}

void Outbox::send_all_waiting(Import& to) {
  while (!to.waiting.empty()) send_first_waiting(to);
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
    return outgoing.urgent || (backlog != backlogs_.end() && !backlog->second.followers.empty());
  };
  for (const Receiver& each : with_waiting_messages()) {
    Import& to = *each.import;
    if (std::exchange(to.consumed_since_sweep, false)) continue;
    const auto last = std::find_if(to.waiting.rbegin(), to.waiting.rend(), may_be_awaited);
    for (auto count = std::distance(last, to.waiting.rend()); count > 0 && !to.waiting.empty();
         --count)
      send_first_waiting(to);
  }
}

void Outbox::wait_for_room(Import& to, Pending<void>& done) {
  if (to.ended) return done.finish(from_caf_error(route_.ending_for_requests()));
  to.backlog <= route_.most_backlog / 2 ? done.finish({}) : to.room_waiters.push_back(done);
}

void Outbox::discard(Import& to, const caf::error& reason) {
  finish_all<void>(to.room_waiters, from_caf_error(reason));
  for (const OutgoingMessage& outgoing : std::exchange(to.waiting, {})) {
    to.backlog -= outgoing.cost;
    if (!route_.has_ended() || is_quiet(outgoing.sender)) --unsent_;
    if (outgoing.id.is_request() &&
        route_.requests.take(route_.key_of(outgoing.sender), outgoing.id))
      bounce(outgoing.sender, outgoing.id, reason);
    leave_queue(outgoing);
  }
}

void Outbox::after_backlog_of(const caf::strong_actor_ptr& sender, Function<void()> send) {
  const auto found = backlogs_.find(sender.get());
  found != backlogs_.end() ? found->second.followers.push_back(std::move(send)) : send();
}

}  // namespace ferry::detail
