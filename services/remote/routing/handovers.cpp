#include "services/remote/routing/handovers.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

/// A sender that has sent nothing before, so that its marker waits behind no other message.
class MarkerSender final : public InlineActor {
 public:
  using InlineActor::InlineActor;

 private:
  void on_message(caf::strong_actor_ptr /*sender*/, caf::message_id /*id*/,
                  caf::message /*message*/) override {}
};

}  // namespace

void Handovers::add(std::uint64_t token, Entry entry) {
  const std::lock_guard lock(mutex_);
  entries_.emplace(token, std::move(entry));
}

void Handovers::append_marker(Import& way, const caf::strong_actor_ptr& sender, bool is_end,
                              std::uint64_t token, AfterUnlock& after) {
  const caf::message_id id = caf::make_message_id();
  const Packet packet{PacketKind::message, way.key, node_.key_of(sender),
                      id.integer_value(),  {},      Marker{is_end, token, node_.id}.to_message()};
  auto outgoing = OutgoingMessage::describing(sender, id, packet.message);
  if (const auto written = outgoing.write(node_.system, packet); !written)
    return after.add([route = way.route, error = written.error()] { route->abort(error); });
  way.route->outbox.append(way, std::move(outgoing), after);
}

void Handovers::begin(const caf::strong_actor_ptr& sender, const std::shared_ptr<Import>& from,
                      const std::shared_ptr<Import>& to, bool report_loss, AfterUnlock& after) {
  // The receiving node must know markers, and confirms them by a direct route.
  const auto confirms = [](const Import& way) { return way.is_at_peer && way.route->has_lanes(); };
  if (!(confirms(*from) || confirms(*to)) || (!report_loss && from->route->is_lost())) return;
  const std::uint64_t token = node_.unique_number();
  auto on_end = [this, to, report_loss, token,
                 proxy = caf::strong_actor_ptr(to->proxy.ctrl())](Outcome outcome) {
    if (outcome == Outcome::drained || outcome == Outcome::new_route_ended) return;
    if (report_loss && outcome == Outcome::lost) to->proxy.report_loss();
    replace_end_marker(*to, token);
  };
  add(token, {from->route, from->key, to->route, std::move(on_end)});
  append_marker(*from, sender, true, token, after);
  append_marker(*to, sender, false, token, after);
  after.add([this, routes = std::array{from->route, to->route}] {
    for (const auto& route : routes) {
      if (route->is_lost()) on_route_ended(*route);
    }
  });
}

// The end marker may be lost with the old route, and the receiver would then wait for ever.
void Handovers::replace_end_marker(Import& way, std::uint64_t token) {
  if (way.route->is_lost()) return;
  caf::actor_config config;
  const auto sender = caf::make_actor<MarkerSender, caf::strong_actor_ptr>(
      node_.system.next_actor_id(), node_.id, &node_.system, config);
  {
    AfterUnlock after;
    append_marker(way, sender, true, token, after);
  }
  static_cast<InlineActor&>(*sender->get()).terminate({});
}

std::uint64_t Handovers::expect_drained(const std::shared_ptr<Route>& route,
                                        Function<void()> on_end) {
  const std::uint64_t token = node_.unique_number();
  add(token, {route, {}, nullptr, [on_end = std::move(on_end)](Outcome) { on_end(); }});
  if (route->is_lost()) on_route_ended(*route);
  return token;
}

template <class Predicate>
void Handovers::end_each(Outcome outcome, Predicate predicate) {
  std::vector<Entry> ended;
  std::unique_lock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (const auto each = next++; predicate(each->second))
      ended.push_back(std::move(entries_.extract(each).mapped()));
  }
  lock.unlock();
  for (const Entry& entry : ended) entry.on_end(outcome);
}

void Handovers::on_drained(std::uint64_t token) {
  std::unique_lock lock(mutex_);
  const auto entry = entries_.extract(token);
  lock.unlock();
  if (entry) entry.mapped().on_end(Outcome::drained);
}

void Handovers::on_route_ended(const Route& route) {
  end_each(Outcome::lost, [&route](const Entry& entry) { return entry.from.get() == &route; });
  end_each(Outcome::new_route_ended,
           [&route](const Entry& entry) { return entry.to.get() == &route; });
}

void Handovers::on_relay_ended(const Route& route, const ActorKey& key, bool lost) {
  end_each(lost ? Outcome::lost : Outcome::actor_exited,
           [&](const Entry& entry) { return entry.from.get() == &route && entry.key == key; });
}

bool Handovers::uses(const Route& route, const ActorKey& key) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(entries_, [&](const auto& each) {
    return each.second.from.get() == &route && each.second.key == key;
  });
}

}  // namespace ferry::detail
