#include "services/remote/routing/last_routes.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {

void LastRoutes::set(const caf::strong_actor_ptr& sender, const std::shared_ptr<Import>& import) {
  if (entries_.size() >= purge_at_) purge();
  Entry& entry = entries_[sender.get()];
  if (entry.import != import) entry = {sender.get(), import};
}

void LastRoutes::purge() {
  std::shared_ptr<Import> relayed;
  std::erase_if(entries_, [&relayed](const auto& each) {
    const auto& [sender, entry] = each;
    if (entry.import->route->is_lost()) return true;
    if (sender == nullptr || sender->strong_refs > 0) return false;
    if (!entry.import->is_at_peer) relayed = entry.import;
    return true;
  });
  if (relayed) entries_.try_emplace(nullptr, Entry{{}, relayed});
  purge_at_ = 2 * entries_.size() + 16;
}

void LastRoutes::erase_by(const Route& route) {
  std::erase_if(entries_,
                [&route](const auto& each) { return each.second.import->route.get() == &route; });
}

std::vector<caf::strong_actor_ptr> LastRoutes::take_senders_by(const Route& route) {
  std::vector<caf::strong_actor_ptr> senders;
  bool anonymous = false;
  for (const auto& [key, entry] : entries_) {
    if (entry.import->route.get() != &route) continue;
    auto sender = entry.sender.lock();
    anonymous = anonymous || !sender;
    if (sender) senders.push_back(std::move(sender));
  }
  if (anonymous) senders.emplace_back();
  erase_by(route);
  return senders;
}

}  // namespace ferry::detail
