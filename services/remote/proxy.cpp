#include "services/remote/proxy.hpp"

#include <caf/default_attachable.hpp>

#include "actors/caf/actor_names.hpp"
#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

/// The `exit_msg` in `message`, if it is one and its source has terminated or was cut off.
/// Otherwise null.
const caf::exit_msg* exit_of_dead_actor(const caf::message& message) {
  if (!is_exit_or_down(message)) return nullptr;
  const auto* exit =
      message.match_elements<caf::exit_msg>() ? &message.get_as<caf::exit_msg>(0) : nullptr;
  if (exit == nullptr || !exit->source) return nullptr;
  const auto source = caf::actor_cast<caf::strong_actor_ptr>(exit->source);
  const bool cut_off =
      as_proxy(source) != nullptr && exit->reason == caf::exit_reason::remote_link_unreachable;
  return !source || has_exited(source) || cut_off ? exit : nullptr;
}

}  // namespace

std::shared_ptr<Import> Proxy::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

bool Proxy::is_current(const Import& import) const {
  const std::lock_guard lock(mutex_);
  return current_.get() == &import;
}

caf::error Proxy::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

std::uint64_t Proxy::held_cost() const {
  const std::lock_guard lock(mutex_);
  return held_.cost();
}

bool Proxy::is_in_use() {
  if (is_observed()) return true;
  const std::lock_guard lock(mutex_);
  return current_ || !held_.empty();
}

bool Proxy::try_take(const caf::mailbox_element& element) {
  if (!is_plain(element.mid)) return false;
  std::unique_lock lock(mutex_);
  if (!current_ || !current_->is_at_peer || !last_routes_.empty()) return false;
  const std::shared_ptr<Import> way = current_;
  current_was_used_ = true;
  lock.unlock();
  return way->route->outbox.try_send_short(*way, element.sender, element.mid, element.content());
}

void Proxy::on_message(caf::strong_actor_ptr sender, caf::message_id id, caf::message message) {
  const caf::exit_msg* exit = exit_of_dead_actor(message);
  if (exit == nullptr) [[likely]]
    return send(std::move(sender), id, std::move(message));
  // This is posted because actors' locks may be held here. If the source is linked to this proxy,
  // the exit is not sent: the other node has the link too, and learns of the exit through its own
  // proxy.
  auto pass_on = [self = caf::strong_actor_ptr(ctrl()), this, sender, id, message,
                  source = exit->source] {
    const caf::default_attachable::observe_token link{source, caf::default_attachable::link};
    if (detach(link) == 0) send(sender, id, message);
  };
  const auto way = current();
  way ? way->route->post(std::move(pass_on)) : owner->post(std::move(pass_on));
}

void Proxy::send(caf::strong_actor_ptr sender, caf::message_id id, caf::message message) {
  std::shared_ptr<Import> way;
  bool is_usual = false;
  {
    AfterUnlock after;
    const std::lock_guard lock(mutex_);
    way = way_for(id, sender, after);
    is_usual = way && way == current_ && way->is_at_peer;
  }
  if (is_usual) [[likely]]
    return way->route->outbox.send(*way, std::move(sender), id, std::move(message));
  if (way) return send_by(way, sender, id, std::move(message));
  if (!id.is_response()) hold(std::move(sender), id, std::move(message));
}

// The import by which the message leaves. If the sender's last message left by another route, this
// begins the handover that keeps the two in order.
std::shared_ptr<Import> Proxy::way_for(caf::message_id id, const caf::strong_actor_ptr& sender,
                                       AfterUnlock& after) {
  std::shared_ptr<Import> way = current_;
  std::shared_ptr<Import> last = last_routes_.find(sender);
  if (const auto route = id.is_response() ? answer_routes.take(id) : nullptr;
      route && !(way && way->route == route)) {
    way = last && last->route == route
              ? last
              : std::make_shared<Import>(*this, route, route->key_at_peer(node(), this->id()));
    if (way != last) way->adopted = true;
  }
  // A relayed message must not overtake those that wait for a direct route.
  if (!way || (!way->is_at_peer && !id.is_response() && !held_.empty())) return nullptr;
  if (!last && current_ && current_->is_at_peer && current_was_used_ && way != current_)
    last = current_;
  if (last && last->route != way->route) owner->handovers.begin(sender, last, way, false, after);
  if (way == current_) current_was_used_ = true;
  if (way == current_ && way->is_at_peer) last_routes_.erase(sender);
  return way;
}

// The route is noted after the message has been sent, because the proxy may leave it meanwhile.
void Proxy::send_by(const std::shared_ptr<Import>& way, const caf::strong_actor_ptr& sender,
                    caf::message_id id, caf::message message) {
  way->route->outbox.send(*way, sender, id, std::move(message));
  AfterUnlock after;
  const std::lock_guard lock(mutex_);
  if (!id.is_response() && current_ && current_->is_at_peer) {
    owner->handovers.begin(sender, way, current_, true, after);
  } else if (!exited_) {
    last_routes_.set(sender, way);
  }
}

void Proxy::hold(caf::strong_actor_ptr sender, caf::message_id id, caf::message message) {
  std::unique_lock lock(mutex_);
  const RoutingTable::Way way = exited_ ? RoutingTable::Way() : owner->routes.find(node());
  const bool is_direct = current_ ? current_->is_at_peer : way.is_direct;
  if ((current_ || way.route) && (is_direct || held_.empty())) {
    {
      AfterUnlock after;
      if (!current_) take_route(way.route, after);
      lock.unlock();
    }
    return send(std::move(sender), id, std::move(message));
  }
  const caf::error failure = failure_;
  const bool is_full = held_.cost() >= owner->most_backlog();
  lock.unlock();
  if (!way.can_dial) return id.is_request() ? void(detail::bounce(sender, id, failure)) : void();

  auto outgoing = OutgoingMessage::describing(sender, id, message);
  const Packet packet{PacketKind::message, {this->id()}, owner->key_of(sender),
                      id.integer_value(),  {},           std::move(message)};
  const Result<void> written = is_full && !outgoing.urgent
                                   ? Result<void>(backlog_is_full(owner->most_backlog()))
                                   : outgoing.write(owner->system, packet);
  if (!written) {
    const Error error = written.error().within("cannot send to " + actor_text(*ctrl()));
    if (!detail::bounce(sender, id, to_caf_error(error))) owner->warn(error.message());
    return;
  }
  lock.lock();
  held_.add(std::move(outgoing));
  lock.unlock();
  review();
}

void Proxy::take_route(const std::shared_ptr<Route>& route, AfterUnlock& after) {
  current_ = std::make_shared<Import>(*this, route, route->key_at_peer(node(), id()));
  current_was_used_ = !held_.empty();
  reachable_ = true;
  after.add([this, self = caf::strong_actor_ptr(ctrl()), import = current_] {
    update_state();
    import->route->in_order([self, import] { import->route->imports.adopt(*import); });
  });
  if (current_->is_at_peer) held_.send_by(current_, after);
}

// A peer of wire version 1 knows no markers, so the proxy moves to it only if it has sent nothing.
void Proxy::move_to(const std::shared_ptr<Route>& direct, AfterUnlock& after) {
  if (current_was_used_ && !direct->has_lanes()) return;
  const std::shared_ptr<Import> relayed = current_;
  take_route(direct, after);
  for (const caf::strong_actor_ptr& sender : last_routes_.take_senders_by(*relayed->route)) {
    owner->handovers.begin(sender, relayed, current_, true, after);
    current_was_used_ = true;
    after.add([sender] {});
  }
}

void Proxy::offer(Route& route) {
  AfterUnlock after;
  const std::lock_guard lock(mutex_);
  if (current_ || exited_) return;
  if (route.peer_node == node()) return take_route(route.shared_from_this(), after);
  owner->routes.note_relay(node(), route);
  const auto direct = owner->routes.find_direct(node());
  // Held messages were written for a direct route, and later ones must not overtake them.
  if (direct || held_.empty()) take_route(direct ? direct : route.shared_from_this(), after);
}

void Proxy::review(bool eagerly) {
  const bool observed = is_observed();
  AfterUnlock after;
  const std::lock_guard lock(mutex_);
  if (exited_) return;
  if (current_ && current_->is_at_peer) return held_.send_by(current_, after);
  const RoutingTable::Way way = owner->routes.find(node());
  if (current_ && way.is_direct) move_to(way.route, after);
  if (current_ && held_.empty()) return;
  const bool in_use = observed || !held_.empty();
  if (!current_ && way.route && (way.is_direct ? in_use || eagerly : observed && held_.empty()))
    return take_route(way.route, after);
  // A second report of the same loss could come late, and fire the monitors of a new connection.
  if (!way.can_dial && !way.route && !reachable_ && held_.empty()) return;
  if (!way.can_dial && (!way.route || !held_.empty())) return give_up(after);
  reachable_ = true;
  after.add([this, self = caf::strong_actor_ptr(ctrl()), in_use] {
    update_state();
    if (in_use) owner->dial(node());
    owner->look_after(*this);
  });
}

// For a proxy that has no route, and cannot get one now.
void Proxy::give_up(AfterUnlock& after) {
  const RoutingTable::Way way = owner->routes.find(node());
  reachable_ = current_ || way.route || way.can_dial;
  if (const std::size_t lost = held_.fail(failure_, after); lost > 0) {
    after.add([owner = owner, lost, actor = actor_text(*ctrl()), failure = failure_] {
      owner->warn(fmt::format("{} messages to {} were not sent: {}", lost, actor,
                              from_caf_error(failure).message()));
    });
  }
  after.add([this, self = caf::strong_actor_ptr(ctrl())] {
    report_loss();
    if (reachable_) owner->look_after(*this);
  });
}

void Proxy::drop_route(AfterUnlock& after) {
  if (current_) last_routes_.erase_by(*current_->route);
  after.add([dropped = std::exchange(current_, nullptr)] {});
}

void Proxy::on_route_lost(const Import& import, const caf::error& for_requests) {
  AfterUnlock after;
  const std::lock_guard lock(mutex_);
  if (current_.get() != &import) return;
  drop_route(after);
  failure_ = for_requests;
  // The proxy of a whole node has no messages to lose.
  const auto other = id() == node_actor_id ? owner->routes.find_direct(node()) : nullptr;
  other ? take_route(other, after) : give_up(after);
}

void Proxy::on_node_unreachable(const caf::error& reason) {
  AfterUnlock after;
  const std::lock_guard lock(mutex_);
  if (exited_ || (current_ && held_.empty())) return;
  failure_ = reason;
  give_up(after);
}

void Proxy::on_shutdown() {
  AfterUnlock after;
  const std::lock_guard lock(mutex_);
  exited_ = true;
  drop_route(after);
  last_routes_.clear();
  give_up(after);
}

void Proxy::on_exit_reported(const Import& import, const caf::error& reason) {
  caf::error told = reason;
  {
    AfterUnlock after;
    const std::lock_guard lock(mutex_);
    if (current_.get() != &import) {
      relayed_exit_ = reason;
      return;
    }
    if (reason == caf::exit_reason::unknown && relayed_exit_) told = *relayed_exit_;
    exited_ = true;
    reachable_ = false;
    failure_ = caf::sec::request_receiver_down;
    drop_route(after);
    last_routes_.clear();
    held_.fail(failure_, after);
  }
  owner->forget(*this);
  interrupt(told);
}

void Proxy::on_released(const Import& import) {
  if (is_current(import)) on_exit_reported(import, caf::exit_reason::unreachable);
}

// These two run under both actors' locks, so they only post.
bool Proxy::add_backlink(caf::abstract_actor* other) {
  if (!InlineActor::add_backlink(other)) return false;
  tell_link(PacketKind::link, other);
  return true;
}

bool Proxy::remove_backlink(caf::abstract_actor* other) {
  if (!InlineActor::remove_backlink(other)) return false;
  if (!other->getf(is_terminated_flag)) tell_link(PacketKind::unlink, other);
  return true;
}

void Proxy::tell_link(PacketKind kind, caf::abstract_actor* other) {
  std::unique_lock lock(mutex_);
  if (exited_) return;
  const std::shared_ptr<Import> way = current_;
  if (!way) held_.add_link(kind, other->ctrl());
  lock.unlock();
  if (way) return post_link(way, kind, other->ctrl());
  owner->post([this, self = caf::strong_actor_ptr(ctrl())] { review(); });
}

}  // namespace ferry::detail
