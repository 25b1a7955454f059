#include "services/remote/routing/held_messages.hpp"

#include "services/remote/quiet_sender.hpp"
#include "services/remote/route/route.hpp"

namespace ferry::detail {

void post_link(const std::shared_ptr<Import>& to, PacketKind kind, caf::strong_actor_ptr other) {
  to->route->post(
      [to, proxy = caf::strong_actor_ptr(to->proxy.ctrl()), kind, other = std::move(other)] {
        Route& route = *to->route;
        route.imports.adopt(*to);
        route.exports.introduce(other);
        route.tell({kind, to->key, route.key_of(other)});
      });
}

void HeldMessages::add(OutgoingMessage outgoing) {
  cost_ += outgoing.cost;
  messages_.push_back(std::move(outgoing));
}

void HeldMessages::add_link(PacketKind kind, caf::strong_actor_ptr other) {
  const auto found = std::ranges::find(links_, other, [](const auto& link) { return link.second; });
  found != links_.end() ? void(found->first = kind)
                        : void(links_.emplace_back(kind, std::move(other)));
}

void HeldMessages::send_by(const std::shared_ptr<Import>& direct, AfterUnlock& after) {
  if (empty()) return;
  after.add([direct, links = std::exchange(links_, {})] {
    for (const auto& [kind, other] : links) post_link(direct, kind, other);
  });
  for (OutgoingMessage& outgoing : std::exchange(messages_, {}))
    direct->route->outbox.append(*direct, std::move(outgoing), after);
  cost_ = 0;
}

std::size_t HeldMessages::fail(const caf::error& reason, AfterUnlock& after) {
  if (empty()) return 0;
  const auto dropped = std::ranges::count_if(messages_, [](const OutgoingMessage& outgoing) {
    return !outgoing.id.is_request() && !is_quiet(outgoing.sender);
  });
  after.add([reason, messages = std::exchange(messages_, {}), links = std::exchange(links_, {})] {
    for (const OutgoingMessage& outgoing : messages) {
      if (outgoing.id.is_request()) bounce(outgoing.sender, outgoing.id, reason);
    }
  });
  cost_ = 0;
  return static_cast<std::size_t>(dropped);
}

}  // namespace ferry::detail
