#include "services/remote/proxy.hpp"

#include <caf/default_attachable.hpp>

#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

/// The `exit_msg` in `message`, if it is one and its source has terminated. Otherwise null.
const caf::exit_msg* exit_of_dead_actor(const caf::message& message) {
  if (!is_exit_or_down(message)) return nullptr;
  const auto* exit =
      message.match_elements<caf::exit_msg>() ? &message.get_as<caf::exit_msg>(0) : nullptr;
  if (exit == nullptr || !exit->source) return nullptr;
  const auto source = caf::actor_cast<caf::strong_actor_ptr>(exit->source);
  return !source || has_exited(source) ? exit : nullptr;
}

}  // namespace

bool bounce(const caf::strong_actor_ptr& sender, caf::message_id id, const caf::error& reason) {
  if (!sender || id.is_response()) return false;
  deliver(sender, nullptr, id.is_request() ? id.response_id() : caf::make_message_id(),
          caf::make_message(reason));
  return true;
}

bool Proxy::try_take(const caf::mailbox_element& element) {
  return is_plain(element.mid) && !has_terminated() &&
         route->outbox.try_send_short(*this, element.sender, element.mid, element.content());
}

void Proxy::on_message(caf::strong_actor_ptr sender, caf::message_id id, caf::message message) {
  if (const auto answer_route =
          id.is_response() && has_answer_routes_ ? take_answer_route(id) : nullptr) {
    return answer_route->outbox.send(*this, std::move(sender), id, std::move(message));
  }
  if (has_terminated()) {
    if (id.is_request()) detail::bounce(sender, id, route->ending_for_requests());
    return;
  }
  // This is posted because actors' locks may be held here. If the source is linked to this proxy,
  // the exit is not sent: the other node has the link too, and learns of the exit through its own
  // proxy.
  if (const caf::exit_msg* exit = exit_of_dead_actor(message)) {
    return route->post(
        [self = caf::strong_actor_ptr(ctrl()), this, sender, id, message, source = exit->source] {
          const caf::default_attachable::observe_token link{source, caf::default_attachable::link};
          if (detach(link) == 0) route->outbox.send(*this, sender, id, message);
        });
  }
  route->outbox.send(*this, std::move(sender), id, std::move(message));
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
  route->post([this, kind, self = caf::strong_actor_ptr(ctrl()),
               linked = caf::strong_actor_ptr(other->ctrl())] {
    route->imports.adopt(*this);
    route->exports.introduce(linked);
    route->tell({kind, key, route->key_of(linked)});
  });
}

void Proxy::answer_by(caf::message_id response, const std::shared_ptr<Route>& other) {
  const std::lock_guard lock(routes_mutex_);
  if (!answer_routes_.contains(other))
    std::erase_if(answer_routes_, [](const auto& each) { return each.first.expired(); });
  answer_routes_[other].insert(request_number(response));
  has_answer_routes_ = true;
}

std::shared_ptr<Route> Proxy::take_answer_route(caf::message_id response) {
  const std::lock_guard lock(routes_mutex_);
  for (auto& [other, numbers] : answer_routes_) {
    if (numbers.erase(request_number(response))) return other.lock();
  }
  return nullptr;
}

void Proxy::note_relayed_by(const std::shared_ptr<Route>& onward) {
  const std::lock_guard lock(routes_mutex_);
  std::erase_if(relayed_by_, [](const auto& each) { return each.expired(); });
  relayed_by_.insert(onward);
}

void Proxy::abandon(RequestSet::Block numbers) {
  std::unique_lock lock(routes_mutex_);
  for (auto& [other, requests] : answer_routes_) requests.erase(numbers);
  const auto relayed_by = relayed_by_;
  lock.unlock();
  for (const auto& each : relayed_by) {
    const auto onward = each.lock();
    if (!onward) continue;
    onward->post([&requests = onward->requests, requester = ActorKey{id(), node()}, numbers] {
      requests.abandon(requester, numbers);
    });
  }
}

}  // namespace ferry::detail
