#include "actors/remote/outbox.hpp"

#include "actors/remote/route.hpp"
#include "core/units.hpp"

namespace ferry::detail {

void Outbox::send(Proxy& to, caf::strong_actor_ptr sender, caf::message_id id,
                  caf::message message) {
  Letter letter;
  letter.urgent = id.is_response() || message.match_elements<caf::exit_msg>() ||
                  message.match_elements<caf::down_msg>();
  letter.waits_for_all = !sender && message.match_elements<caf::exit_msg>() &&
                         message.get_as<caf::exit_msg>(0).reason != caf::exit_reason::kill;
  letter.id = id;
  const ActorKey target =
      to.route.get() == &route_ ? to.key : route_.key_at_peer(to.node(), to.id());
  Packet packet{PacketKind::message, target, route_.key_of(sender),
                id.integer_value(),  {},     std::move(message)};
  letter.sender = std::move(sender);
  const auto written = write(to, packet, letter);
  if (written) return;

  const Error failure = written.error().within(
      fmt::format("cannot send to actor {} at {}", to.id(), route_.peer_name));
  if (id.is_response() && !packet.message.match_elements<caf::error>()) {
    send(to, nullptr, id, caf::make_message(to_caf_error(failure)));
  } else if (!bounce(letter.sender, id, to_caf_error(failure))) {
    route_.loop->warn(failure.message());
  }
}

// If that succeeds, the letter has been passed on.
Result<void> Outbox::write(Proxy& to, const Packet& packet, Letter& letter) {
  if (!letter.urgent && to.backlog >= route_.most_backlog) {
    return make_error(Errc::queue_full,
                      "the send_queue_bytes of {} wait for it; await ferry::writable",
                      format_size(route_.most_backlog));
  }
  PacketWriter writer;
  FERRY_TRY(writer.write(route_.node->system, packet));
  FERRY_TRY(letter.attachments, route_.take_within_limit(writer));
  letter.cost = writer.bytes().size() + actor_message_overhead;
  for (const Attachment& attachment : letter.attachments)
    letter.cost += attachment.data.size() + actor_message_overhead;

  if (route_.can_call() && letter.attachments.empty() && route_.is_open() && !must_wait(to, letter))
      [[likely]] {
    prepare(to, letter);
    route_.send_copy(writer.bytes());
    if (!letter.id.is_response()) to.unconsumed += letter.cost;
    return {};
  }
  FERRY_TRY(Buffer copy, try_copy_of(writer.bytes()));
  letter.packet = std::move(copy).freeze();
  to.backlog += letter.cost;
  std::unique_lock lock(written_mutex_);
  written_.push_back({++last_written_, to.ctrl(), std::move(letter)});
  const std::uint64_t serial = last_written_;
  lock.unlock();
  route_.in_order([this, serial] { accept_written(serial); });
  return {};
}

void Outbox::accept_written(std::uint64_t last) {
  while (true) {
    std::unique_lock lock(written_mutex_);
    if (written_.empty() || written_.front().serial > last) return;
    Written next = std::move(written_.front());
    written_.pop_front();
    lock.unlock();
    accept(static_cast<Proxy&>(*next.to->get()), std::move(next.letter));
  }
}

bool Outbox::must_wait(const Proxy& to, const Letter& letter) const {
  if (to.route.get() != &route_) return false;
  if (to.waiting.empty()) return !letter.urgent && to.unconsumed >= actor_window;
  return !letter.urgent || letter.waits_for_all ||
         (letter.sender && backlogs_.contains(letter.sender.get()));
}

void Outbox::prepare(Proxy& to, const Letter& letter) {
  if (to.route.get() == &route_) route_.imports.adopt(to);
  if (!letter.sender) return;
  route_.exports.introduce(letter.sender);
  // The answer to one that is delegated back to its own node does not come this way.
  if (letter.id.is_request() && letter.sender->node() != route_.peer_node)
    requests_.try_emplace({route_.key_of(letter.sender), letter.id.request_id().integer_value()},
                          Request{letter.sender, letter.id});
}

void Outbox::accept(Proxy& to, Letter letter) {
  const bool gone = to.route.get() == &route_ && to.has_terminated();
  if (gone || !route_.is_open()) {
    to.backlog -= letter.cost;
    if (letter.id.is_request()) bounce(letter.sender, letter.id, route_.ending_for_requests());
    return;
  }
  prepare(to, letter);
  if (!must_wait(to, letter)) return transmit(to, letter);
  if (letter.sender) ++backlogs_[letter.sender.get()].letters;
  to.waiting.push_back(std::move(letter));
}

void Outbox::transmit(Proxy& to, Letter& letter) {
  route_.send(letter.attachments, std::move(letter.packet));
  if (!letter.id.is_response()) to.unconsumed += letter.cost;
  on_left(to, letter);
}

void Outbox::on_left(Proxy& proxy, const Letter& letter) {
  const std::uint64_t left = proxy.backlog -= letter.cost;
  if (proxy.route.get() == &route_ && left <= route_.most_backlog / 2)
    finish_all<void>(proxy.room_waiters, {});
}

void Outbox::leave_queue(const Letter& letter) {
  const auto found = backlogs_.find(letter.sender.get());
  if (found == backlogs_.end() || --found->second.letters > 0) return;
  if (const auto exit = backlogs_.extract(found).mapped().exit) send_down(letter.sender, *exit);
}

void Outbox::send_waiting(Proxy& proxy, bool regardless) {
  while (!proxy.waiting.empty() &&
         (regardless || proxy.unconsumed < actor_window || proxy.waiting.front().urgent)) {
    Letter letter = std::move(proxy.waiting.front());
    proxy.waiting.pop_front();
    transmit(proxy, letter);
    leave_queue(letter);
  }
}

void Outbox::on_consumed(Proxy& proxy, std::uint64_t cost) {
  proxy.unconsumed -= std::min(cost, proxy.unconsumed);
  send_waiting(proxy, false);
}

void Outbox::flush(Proxy& proxy) { send_waiting(proxy, true); }

void Outbox::wait_for_room(Proxy& proxy, Pending<void>& done) {
  if (proxy.has_terminated()) return done.finish(from_caf_error(route_.ending_for_requests()));
  proxy.backlog <= route_.most_backlog / 2 ? done.finish({}) : proxy.room_waiters.push_back(done);
}

void Outbox::discard(Proxy& proxy, const caf::error& reason) {
  finish_all<void>(proxy.room_waiters, from_caf_error(reason));
  for (const Letter& letter : std::exchange(proxy.waiting, {})) {
    proxy.backlog -= letter.cost;
    if (letter.id.is_request() && take_requester(route_.key_of(letter.sender), letter.id))
      bounce(letter.sender, letter.id, reason);
    leave_queue(letter);
  }
}

void Outbox::send_down(const caf::strong_actor_ptr& actor, const caf::error& reason) {
  if (const auto found = backlogs_.find(actor.get()); found != backlogs_.end()) {
    found->second.exit = reason;
    return;
  }
  const auto tell = [&](const caf::error& told) {
    return route_.tell(
        {PacketKind::down, {}, route_.key_of(actor), 0, {}, caf::make_message(told)});
  };
  // A reason may hold what cannot leave this process.
  if (!tell(reason)) tell(to_caf_error(from_caf_error(reason)));
  route_.exports.forget(route_.key_of(actor));
}

caf::strong_actor_ptr Outbox::take_requester(const ActorKey& requester, caf::message_id response) {
  auto entry = requests_.extract({requester, response.request_id().integer_value()});
  return entry ? std::move(entry.mapped().requester) : nullptr;
}

void Outbox::forget_exited_requesters() {
  std::erase_if(requests_, [](const auto& entry) { return has_exited(entry.second.requester); });
}

void Outbox::fail_requests(const caf::error& reason) {
  for (const auto& [key, request] : std::exchange(requests_, {}))
    bounce(request.requester, request.id, reason);
}

}  // namespace ferry::detail
