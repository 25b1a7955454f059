#include "services/remote/routing/reorder_buffer.hpp"

#include <unordered_map>
#include <unordered_set>

#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

/// Matches start markers with end markers, which come by different routes. Those can belong to
/// different contexts of one actor system, so the process has one table. Tokens are random.
class MarkerTable {
 public:
  static MarkerTable& get() {
    static auto& table = *new MarkerTable();  // Never destroyed: contexts may outlive `main`.
    return table;
  }

  /// Whether the end marker has come. If not, `on_end` is called when it does, on that thread.
  bool on_start(std::uint64_t token, Function<void()> on_end) {
    const std::lock_guard lock(mutex_);
    if (ended_.erase(token) > 0) return true;
    waiting_.insert_or_assign(token, std::move(on_end));
    return false;
  }

  void on_end(std::uint64_t token) {
    std::unique_lock lock(mutex_);
    if (const auto waiting = waiting_.extract(token)) {
      lock.unlock();
      return waiting.mapped()();
    }
    ended_.insert(token);
    oldest_first_.push_back(token);
    if (oldest_first_.size() <= most_ended) return;
    ended_.erase(oldest_first_.front());
    oldest_first_.pop_front();
  }

  void withdraw(std::uint64_t token) {
    const std::lock_guard lock(mutex_);
    waiting_.erase(token);
  }

 private:
  /// A start marker can be lost with its route, so its end marker cannot be kept for ever.
  static constexpr std::size_t most_ended = std::size_t{1} << 20;

  std::mutex mutex_;
  std::unordered_map<std::uint64_t, Function<void()>> waiting_;
  std::unordered_set<std::uint64_t> ended_;
  std::deque<std::uint64_t> oldest_first_;
};

// The marker that comes second finds a direct route even if that is new, so both try this.
void confirm(Node& node, const Marker& marker) {
  for (const auto& route : node.routes.all_direct(marker.origin)) {
    if (!route->has_lanes()) continue;
    route->post([&route = *route, token = marker.token] {
      route.tell({PacketKind::drained, {}, {}, token});
    });
  }
}

}  // namespace

void ReorderBuffer::add(const ActorKey& key, const caf::strong_actor_ptr& target,
                        Delivery&& delivery) {
  const Pair pair{delivery.sender.get(), target.get()};
  if (const auto found = queues_.find(pair); found != queues_.end()) {
    Charge charge = route_.charge(delivery.lane, delivery.cost);
    return found->second.kept.push_back({std::move(delivery), std::move(charge)});
  }
  caf::strong_actor_ptr sender = delivery.sender;
  if (const auto token = pass(key, target, std::move(delivery)))
    queues_.emplace(pair, Queue{key, target, std::move(sender), *token});
}

// Returns the token of a start marker whose end marker has not come.
std::optional<std::uint64_t> ReorderBuffer::pass(const ActorKey& key,
                                                 const caf::strong_actor_ptr& target,
                                                 Delivery&& delivery) {
  if (key.node || !is_plain(delivery.id) || !delivery.content ||
      !Marker::is_in(view_of(delivery.content))) {
    route_.deliveries.add(key, target, std::move(delivery));
    return std::nullopt;
  }
  route_.exports.on_consumed(key, delivery.cost);
  const Marker marker = Marker::of(view_of(delivery.content));
  if (marker.is_end) {
    route_.deliveries.release(key, delivery.sender);
    MarkerTable::get().on_end(marker.token);
    confirm(*route_.node, marker);
    return std::nullopt;
  }
  auto on_end = [weak = route_.weak_from_this(), marker,
                 pair = Pair{delivery.sender.get(), target.get()}] {
    const auto route = weak.lock();
    if (!route) return;
    route->post([&route = *route, marker, pair] {
      confirm(*route.node, marker);
      route.reorder_buffer.resume(pair);
    });
  };
  if (releasing_) return std::nullopt;
  if (!MarkerTable::get().on_start(marker.token, std::move(on_end))) return marker.token;
  confirm(*route_.node, marker);
  return std::nullopt;
}

void ReorderBuffer::resume(const Pair& pair) {
  const auto found = queues_.find(pair);
  if (found == queues_.end()) return;
  Queue& queue = found->second;
  while (!queue.kept.empty()) {
    Delivery next = std::move(queue.kept.front().delivery);
    queue.kept.pop_front();
    if (const auto token = pass(queue.key, queue.target, std::move(next))) {
      queue.token = *token;
      return;
    }
  }
  const auto finished = queues_.extract(found);
  if (has_any_from(pair.first)) return;
  while (const auto follower = followers_.extract(pair.first)) follower.mapped()();
}

bool ReorderBuffer::has_any_from(Actor sender) const {
  const auto first = queues_.lower_bound({sender, nullptr});
  return first != queues_.end() && first->first.first == sender;
}

void ReorderBuffer::after_all_from(const caf::strong_actor_ptr& sender, Function<void()> then) {
  if (!sender) return then();
  auto finish = [this, sender, then = std::move(then)] {
    route_.deliveries.release_from(sender);
    then();
  };
  has_any_from(sender.get()) ? void(followers_.emplace(sender.get(), std::move(finish))) : finish();
}

void ReorderBuffer::release_all() {
  releasing_ = true;
  while (!queues_.empty()) {
    MarkerTable::get().withdraw(queues_.begin()->second.token);
    resume(Pair(queues_.begin()->first));
  }
}

}  // namespace ferry::detail
