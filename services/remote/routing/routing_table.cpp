#include "services/remote/routing/routing_table.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

constexpr std::size_t most_ended_routes = 4096;
constexpr std::size_t most_ended_routes_told = 64;
constexpr std::chrono::seconds first_seek_pause{1};
constexpr std::chrono::seconds longest_seek_pause{60};

}  // namespace

const RoutingTable::Entry* RoutingTable::entry_of(const caf::node_id& node) const {
  const auto found = entries_.find(node);
  return found != entries_.end() ? &found->second : nullptr;
}

// The newest, because an older one may be dead without anyone knowing yet. A local worker runs only
// while its thread drives it, so its routes come last.
std::shared_ptr<Route> RoutingTable::best_of(const Entry& entry) {
  std::shared_ptr<Route> best;
  for (const auto& route : entry.direct) {
    if (route->is_usable() && (!best || route->has_own_thread || !best->has_own_thread))
      best = route;
  }
  return best;
}

RoutingTable::Way RoutingTable::find(const caf::node_id& node) const {
  const std::lock_guard lock(mutex_);
  const Entry* entry = entry_of(node);
  if (entry == nullptr) return {};
  const auto dialler = entry->address ? entry->address->dialler.lock() : nullptr;
  const bool can_dial = entry->dial || (dialler && !dialler->has_finished());
  if (auto direct = best_of(*entry)) return {std::move(direct), true, can_dial};
  const auto relay = entry->relay.lock();
  return {relay && relay->is_usable() ? relay : nullptr, false, can_dial};
}

std::shared_ptr<Route> RoutingTable::find_direct(const caf::node_id& node) const {
  const std::lock_guard lock(mutex_);
  const Entry* entry = entry_of(node);
  return entry != nullptr ? best_of(*entry) : nullptr;
}

std::vector<std::shared_ptr<Route>> RoutingTable::all_direct(const caf::node_id& node) const {
  const std::lock_guard lock(mutex_);
  const Entry* entry = entry_of(node);
  return entry != nullptr ? entry->direct : std::vector<std::shared_ptr<Route>>();
}

std::vector<std::uint64_t> RoutingTable::add(const std::shared_ptr<Route>& route) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[route->peer_node];
  entry.direct.push_back(route);
  entry.context = route->peer_context;
  entry.next_seek = {};
  entry.seek_pause = {};
  std::vector<std::uint64_t> serials;
  for (auto each = ended_.rbegin();
       each != ended_.rend() && serials.size() < most_ended_routes_told; ++each) {
    if (each->node == route->peer_node) serials.push_back(each->serial);
  }
  return serials;
}

void RoutingTable::remove(const Route& route, bool remember) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(route.peer_node); found != entries_.end())
    std::erase_if(found->second.direct,
                  [&route](const auto& each) { return each.get() == &route; });
  if (remember) ended_.push_back({route.peer_node, route.serial});
  if (ended_.size() > most_ended_routes) ended_.pop_front();
}

void RoutingTable::note_relay(const caf::node_id& node, Route& route) {
  const std::lock_guard lock(mutex_);
  entries_[node].relay = route.weak_from_this();
}

void RoutingTable::forget_relay(const caf::node_id& node, const Route& route) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(node);
  if (found != entries_.end() && found->second.relay.lock().get() == &route)
    found->second.relay.reset();
}

void RoutingTable::set_address(const caf::node_id& node, Address address) {
  const std::lock_guard lock(mutex_);
  if (!address.is_kept && !entries_.contains(node)) return;
  Entry& entry = entries_[node];
  entry.has_had_address = true;
  std::optional<Address>& known = entry.address;
  if (address.is_kept || !known || !known->is_kept) known = std::move(address);
}

std::optional<RoutingTable::Dial> RoutingTable::forget_address(const caf::node_id& node,
                                                               bool and_relay) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(node);
  if (found == entries_.end()) return std::nullopt;
  found->second.address.reset();
  if (!and_relay) return std::nullopt;
  found->second.relay.reset();
  return std::exchange(found->second.dial, std::nullopt);
}

std::optional<RoutingTable::Address> RoutingTable::address_of(const caf::node_id& node) const {
  const std::lock_guard lock(mutex_);
  const Entry* entry = entry_of(node);
  return entry != nullptr ? entry->address : std::nullopt;
}

std::optional<caf::node_id> RoutingTable::cut_off_node_in(const ContextId& context) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [node, entry] : entries_) {
    if (entry.context == context && !entry.has_had_address && !best_of(entry)) return node;
  }
  return std::nullopt;
}

bool RoutingTable::is_time_to_seek(const caf::node_id& node, TimePoint now) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[node];
  if (now < entry.next_seek || entry.dial || best_of(entry)) return false;
  entry.seek_pause =
      std::clamp<Nanoseconds>(2 * entry.seek_pause, first_seek_pause, longest_seek_pause);
  entry.next_seek = now + entry.seek_pause;
  return true;
}

bool RoutingTable::begin_dial(const caf::node_id& node, Dial dial) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[node];
  if (entry.dial || best_of(entry)) return false;
  entry.dial = std::move(dial);
  return true;
}

bool RoutingTable::await_dial(const caf::node_id& node,
                              Function<void(const Result<void>&)>& on_end) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(node);
  if (found == entries_.end()) return false;
  std::optional<Dial>& dial = found->second.dial;
  if (dial) dial->waiters.push_back(std::move(on_end));
  return dial.has_value();
}

std::optional<RoutingTable::Dial> RoutingTable::end_dial(const caf::node_id& node,
                                                         std::uint64_t number, bool refused) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(node);
  if (found == entries_.end()) return std::nullopt;
  Entry& entry = found->second;
  if (!entry.dial || entry.dial->number != number) return std::nullopt;
  if (refused && entry.address && !entry.address->is_kept) entry.address.reset();
  return std::exchange(entry.dial, std::nullopt);
}

std::shared_ptr<WorkerState> RoutingTable::dialler_of(const caf::node_id& node) const {
  const std::lock_guard lock(mutex_);
  const Entry* entry = entry_of(node);
  return entry != nullptr && entry->dial ? entry->dial->worker.lock() : nullptr;
}

std::vector<caf::node_id> RoutingTable::dialled_from(const WorkerState& worker) const {
  std::vector<caf::node_id> nodes;
  const std::lock_guard lock(mutex_);
  for (const auto& [node, entry] : entries_) {
    if (entry.dial && entry.dial->worker.lock().get() == &worker) nodes.push_back(node);
  }
  return nodes;
}

void RoutingTable::forget_if_unused(const caf::node_id& node) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = entry_of(node);
  if (entry != nullptr && entry->direct.empty() && !entry->dial &&
      !(entry->address && entry->address->is_kept))
    entries_.erase(node);
}

void RoutingTable::clear() {
  std::unique_lock lock(mutex_);
  const auto entries = std::exchange(entries_, {});
  lock.unlock();
}

}  // namespace ferry::detail
