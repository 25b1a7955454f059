#include "services/remote/node.hpp"

#include "services/remote/proxy.hpp"
#include "services/remote/route/route.hpp"
#include "services/remote/routing/dialling.hpp"

namespace ferry::detail {
namespace {

constexpr std::chrono::milliseconds proxy_review_interval{100};

/// The table's reference, and that of whoever has taken the proxy from it to look at it.
constexpr std::size_t references_while_looking = 2;

}  // namespace

Node::Node(caf::actor_system& its_system) : system(its_system), id(its_system.node()) {}

void Node::attach(ContextState& context) {
  std::call_once(attached_, [&] {
    loop_ = Ref<Loop>(context.loop());
    most_backlog_ = context.settings().send_queue_bytes;
    last_number_ = context.id()[0] >> 1;
  });
}

void Node::set_address(const caf::node_id& node, const WorkerAddress& address,
                       WorkerState& dialler) {
  if (node == id) return;
  routes.set_address(node, {address, dialler.weak_from_this(), true});
  review_proxies_of(node);
}

void Node::forget_address(const caf::node_id& node) {
  routes.forget_address(node, false);
  review_proxies_of(node);
}

void Node::disconnect(const caf::node_id& node, const Error& why) {
  const Error ending(Errc::peer_lost, why.message());
  const auto dial = routes.forget_address(node, true);
  for (const auto& route : routes.all_direct(node)) route->abort(ending);
  for (const caf::strong_actor_ptr& proxy : proxies_of(node)) {
    const auto way = as_proxy(proxy)->current();
    if (!way || way->is_at_peer) continue;
    way->route->post(
        [way, proxy, reason = to_caf_error(ending)] { way->route->give_up_relay(*way, reason); });
  }
  fail_proxies_of(node, ending);
  if (!dial) return;
  for (const auto& waiter : dial->waiters) waiter(ending);
}

void Node::expose(const caf::strong_actor_ptr& local) { system.registry().put(local->id(), local); }

caf::strong_actor_ptr Node::actor_at(const caf::node_id& node, caf::actor_id actor) {
  if (node == id) return system.registry().get(actor);
  auto proxy = find_or_add(node, actor);
  as_proxy(proxy)->review(true);
  return proxy;
}

Future<Endpoint> Node::connect(const caf::node_id& node, WorkerState& caller) {
  return spawn(caller.loop(), connect_to_node, shared_from_this(), node, Ref<Loop>(caller.loop()));
}

void Node::observe_losses(std::function<void(const caf::node_id&)> observer) {
  const std::lock_guard lock(mutex_);
  loss_observer_.swap(observer);
}

void Node::report_loss(const caf::node_id& node) {
  std::unique_lock lock(mutex_);
  const auto observer = loss_observer_;
  lock.unlock();
  if (observer) observer(node);
}

void Node::dial(const caf::node_id& node) { dial_node(shared_from_this(), node); }

caf::strong_actor_ptr Node::find_or_add(const caf::node_id& node, caf::actor_id actor) {
  std::unique_lock lock(mutex_);
  caf::strong_actor_ptr& entry = proxies_[node][actor];
  if (entry) return entry;
  caf::actor_config config;
  auto proxy = entry = caf::make_actor<Proxy, caf::strong_actor_ptr>(actor, node, &system, config,
                                                                     shared_from_this());
  const bool purges = ++added_since_purge_ > purge_after_;
  if (purges) added_since_purge_ = 0;
  lock.unlock();
  if (purges) purge();
  return proxy;
}

// Forgets the unused proxies that have no route, which no sweep of a route would find.
void Node::purge() {
  std::vector<caf::strong_actor_ptr> all;
  std::unique_lock lock(mutex_);
  for (const auto& [node, proxies] : proxies_) {
    for (const auto& [actor, proxy] : proxies) all.push_back(proxy);
  }
  lock.unlock();
  const auto forgotten = std::ranges::count_if(all, [this](const caf::strong_actor_ptr& each) {
    return has_exited(each) && forget_if_unused(*as_proxy(each), references_while_looking);
  });
  lock.lock();
  purge_after_ = all.size() - static_cast<std::size_t>(forgotten) + 64;
}

caf::strong_actor_ptr Node::import(const caf::node_id& node, caf::actor_id actor, Route& route) {
  auto proxy = find_or_add(node, actor);
  as_proxy(proxy)->offer(route);
  return proxy;
}

caf::strong_actor_ptr Node::find(const caf::node_id& node, caf::actor_id actor) {
  const std::lock_guard lock(mutex_);
  const auto of_node = proxies_.find(node);
  if (of_node == proxies_.end()) return nullptr;
  const auto found = of_node->second.find(actor);
  return found != of_node->second.end() ? found->second : nullptr;
}

std::vector<caf::strong_actor_ptr> Node::proxies_of(const caf::node_id& node) {
  std::vector<caf::strong_actor_ptr> all;
  const std::lock_guard lock(mutex_);
  const auto of_node = proxies_.find(node);
  if (of_node == proxies_.end()) return all;
  all.reserve(of_node->second.size());
  for (const auto& [actor, proxy] : of_node->second) all.push_back(proxy);
  return all;
}

// Only a relay that is in use counts. Nodes that merely remember each other as relays could pass a
// message round for ever.
caf::strong_actor_ptr Node::find_for_relay(const caf::node_id& node, caf::actor_id actor,
                                           const Route& asking) {
  if (auto proxy = find(node, actor)) {
    if (const auto way = as_proxy(proxy)->current())
      return way->route.get() != &asking ? proxy : nullptr;
  }
  const RoutingTable::Way known = routes.find(node);
  if (known.is_direct || (known.can_dial && !known.route)) return actor_at(node, actor);
  for (const caf::strong_actor_ptr& neighbour : proxies_of(node)) {
    const auto way = as_proxy(neighbour)->current();
    if (way && way->route.get() != &asking) return import(node, actor, *way->route);
  }
  return nullptr;
}

void Node::forget(Proxy& proxy) { forget_if_unused(proxy, 0); }

bool Node::forget_if_unused(Proxy& proxy, std::size_t own_references) {
  const caf::node_id node = proxy.node();
  caf::strong_actor_ptr dropped;
  std::unique_lock lock(mutex_);
  if (own_references > 0 &&
      (proxy.ctrl()->strong_refs > own_references || proxy.ctrl()->weak_refs > 1))
    return false;
  const auto of_node = proxies_.find(node);
  if (of_node == proxies_.end()) return true;
  const auto found = of_node->second.find(proxy.id());
  if (found == of_node->second.end() || found->second.get() != proxy.ctrl()) return true;
  dropped = std::move(of_node->second.extract(found).mapped());
  if (!of_node->second.empty()) return true;
  proxies_.erase(of_node);
  routes.forget_if_unused(node);
  return true;
}

void Node::review_proxies_of(const caf::node_id& node) {
  for (const caf::strong_actor_ptr& proxy : proxies_of(node)) as_proxy(proxy)->review();
  const std::lock_guard lock(mutex_);
  if (!proxies_.contains(node)) routes.forget_if_unused(node);
}

void Node::fail_proxies_of(const caf::node_id& node, const Error& reason) {
  const caf::error failure = to_caf_error(reason);
  for (const caf::strong_actor_ptr& proxy : proxies_of(node))
    as_proxy(proxy)->on_node_unreachable(failure);
  const std::lock_guard lock(mutex_);
  if (!proxies_.contains(node)) routes.forget_if_unused(node);
}

void Node::look_after(Proxy& proxy) {
  std::unique_lock lock(mutex_);
  const bool is_first = looked_after_.empty() && !has_shut_down_;
  looked_after_.insert({proxy.id(), proxy.node()});
  lock.unlock();
  if (!is_first) return;
  sleep_until(*loop_, Clock::now() + proxy_review_interval)
      .then([weak = weak_from_this()](const Result<void>& slept) {
        if (const auto self = slept ? weak.lock() : nullptr) self->look_at_proxies();
      })
      .detach();
}

void Node::look_at_proxies() {
  std::unique_lock lock(mutex_);
  const auto keys = std::exchange(looked_after_, {});
  lock.unlock();
  for (const ActorKey& key : keys) {
    const caf::strong_actor_ptr actor = find(key.node, key.id);
    Proxy* proxy = as_proxy(actor);
    if (proxy != nullptr &&
        (proxy->is_in_use() || !forget_if_unused(*proxy, references_while_looking)))
      proxy->review();
  }
}

void Node::post(Function<void()> call) {
  loop_->post([&loop = *loop_, call = std::move(call)]() mutable { loop.defer(std::move(call)); });
}

void Node::shut_down(bool own_system) {
  names.clear();
  routes.clear();
  std::unique_lock lock(mutex_);
  has_shut_down_ = true;
  const auto proxies = std::exchange(proxies_, {});
  lock.unlock();
  for (const auto& [node, of_node] : proxies) {
    for (const auto& [actor, proxy] : of_node) as_proxy(proxy)->on_shutdown();
  }
  if (!own_system) return;
  // CAF's registry keeps every actor whose handle was ever serialized, and cannot be listed, so try
  // every id.
  for (caf::actor_id each = system.latest_actor_id(); each > 0; --each) {
    // Hold a reference, so that the actor is not destroyed under the registry's lock.
    if (const auto actor = system.registry().get(each)) system.registry().erase(each);
  }
}

}  // namespace ferry::detail
