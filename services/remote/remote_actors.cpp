#include "actors/context/runtime.hpp"
#include "ferry/detail/join.hpp"
#include "services/group/deferred_call.hpp"
#include "services/remote/route/route.hpp"
#include "services/remote/routing/dialling.hpp"

namespace ferry {
namespace detail {
namespace {

Node& node_of(const Context& context) {
  return *Node::of(live(Access::state(context), "Context").runtime());
}

Task<Result<void>> writable_once_dialled(caf::strong_actor_ptr actor, Ref<Loop> loop) {
  FERRY_CO_TRY(co_await dial_ended(as_proxy(actor)->owner, actor->node(), *loop));
  co_return co_await writable(actor);
}

}  // namespace

Result<void> publish(const Context& context, std::string_view name,
                     const caf::strong_actor_ptr& actor, Interface interface) {
  Node& node = node_of(context);
  return node.names.publish(std::string(name), actor, interface(node.system));
}

Future<caf::strong_actor_ptr> query_actor(const Endpoint& peer, ActorQuery query) {
  return NameClient::ask(peer, std::move(query));
}

Future<caf::strong_actor_ptr> query_actor(const Group& group, int rank, ActorQuery query) {
  auto call = [query = std::move(query)](const Result<const Endpoint*>& connection,
                                         Executor& executor) {
    return connection ? NameClient::ask(**connection, query)
                      : ready_future<caf::strong_actor_ptr>(executor, connection.error());
  };
  return with_member<caf::strong_actor_ptr, Error>(live(Access::state(group), "Group"), rank, false,
                                                   std::move(call));
}

Future<void> writable(const caf::strong_actor_ptr& actor) {
  Proxy* proxy = as_proxy(actor);
  if (proxy == nullptr) return ready_future<void>(ownerless_executor());
  proxy->review(true);
  if (const auto way = proxy->current()) {
    const auto begin = [actor, way](Pending<void>& done) {
      way->route->outbox.wait_for_room(*way, done);
    };
    return launch<Pending<void>>(*way->route->loop, begin,
                                 "the wait for an actor to take more messages");
  }
  if (has_exited(actor))
    return ready_future<void>(ownerless_executor(), from_caf_error(proxy->failure()));
  const auto dialler = proxy->owner->routes.dialler_of(actor->node());
  if (!dialler || proxy->held_cost() <= proxy->owner->most_backlog() / 2)
    return ready_future<void>(ownerless_executor());
  return spawn(dialler->loop(), writable_once_dialled, actor, Ref<Loop>(dialler->loop()));
}

caf::actor node_actor(const caf::strong_actor_ptr& actor) {
  const Proxy* proxy = as_proxy(actor);
  if (proxy == nullptr) return nullptr;
  Node& node = *proxy->owner;
  const auto way = proxy->current();
  return caf::actor_cast<caf::actor>(way ? node.import(actor->node(), node_actor_id, *way->route)
                                         : node.actor_at(actor->node(), node_actor_id));
}

}  // namespace detail

Result<void> unpublish(const Context& context, std::string_view name) {
  return detail::node_of(context).names.unpublish(std::string(name));
}

}  // namespace ferry
