#include "actors/context/runtime.hpp"
#include "ferry/detail/join.hpp"
#include "services/group/deferred_call.hpp"
#include "services/remote/route/route.hpp"

namespace ferry {
namespace detail {
namespace {

Node& node_of(const Context& context) {
  return *Node::of(live(Access::state(context), "Context").runtime());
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
  const auto begin = [actor, proxy](Pending<void>& done) {
    proxy->route->outbox.wait_for_room(*proxy, done);
  };
  return launch<Pending<void>>(*proxy->route->loop, begin,
                               "the wait for an actor to take more messages");
}

caf::actor node_actor(const caf::strong_actor_ptr& actor) {
  const Proxy* proxy = as_proxy(actor);
  if (proxy == nullptr) return nullptr;
  return caf::actor_cast<caf::actor>(
      proxy->route->node->import(actor->node(), node_actor_id, *proxy->route));
}

}  // namespace detail

Result<void> unpublish(const Context& context, std::string_view name) {
  return detail::node_of(context).names.unpublish(std::string(name));
}

}  // namespace ferry
