#include "actors/worker/children.hpp"

#include "actors/caf/actor_names.hpp"
#include "actors/endpoint/actor.hpp"
#include "actors/listener/actor.hpp"
#include "actors/transport/actor.hpp"

namespace ferry::detail {
namespace {

/// The supervision's state for an actor of the application.
struct PinnedChild {
  const caf::actor_system* system;
  caf::actor_id id;
};

}  // namespace

Result<void> WorkerChildren::add(TransportState& transport) {
  InternalChildSpec spec = TransportActor::child_spec(transport);
  spec.on_down = [this, &transport](const caf::error& reason) {
    if (!transport.has_lost_its_links()) return;
    const Error failure =
        from_caf_error(reason).within(fmt::format("the {} transport failed", transport.name()));
    for (const auto& endpoint : endpoints()) {
      if (endpoint->uses(transport)) endpoint->actor().exit(failure);
    }
  };
  return supervision_.add(std::move(spec));
}

Result<void> WorkerChildren::add(ListenerState& listener) {
  return supervision_.add(ListenerActor::child_spec(listener));
}

Result<void> WorkerChildren::add(EndpointState& endpoint) {
  InternalChildSpec spec = EndpointActor::child_spec(endpoint);
  spec.on_gone = [this, &endpoint] { worker_.ended_endpoints().add(endpoint.shared_from_this()); };
  return supervision_.add(std::move(spec));
}

Result<void> WorkerChildren::add_pinned(const caf::actor& actor, Tier tier) {
  const PinnedChild child{&actor.home_system(), actor.id()};
  InternalChildSpec spec;
  spec.name = fmt::format("actor {}", actor.id());
  spec.state = std::make_shared<PinnedChild>(child);
  spec.describe = [child] { return actor_text(child.system, child.id); };
  spec.tier = tier;
  spec.stop_deadline =
      tier == Tier::supervisor ? worker_.context().settings().close_timeout : stop_margin;
  spec.independent = true;
  spec.start = [actor] { return Result<caf::actor>(actor); };
  return supervision_.add(std::move(spec));
}

void WorkerChildren::cancel_unwanted_restarts() { supervision_.forget_unwanted(); }

std::vector<std::shared_ptr<EndpointState>> WorkerChildren::endpoints() const {
  return supervision_.states<EndpointState>();
}

std::vector<std::shared_ptr<ListenerState>> WorkerChildren::listeners() const {
  return supervision_.states<ListenerState>();
}

EndpointState* WorkerChildren::find_endpoint(SourceId source) const noexcept {
  return supervision_.find<EndpointState>(source);
}

std::vector<std::string> WorkerChildren::pinned_names() const {
  std::vector<std::string> names;
  for (const auto& child : supervision_.states<PinnedChild>())
    names.push_back(actor_text(child->system, child->id));
  return names;
}

std::uint64_t WorkerChildren::restarts() const noexcept { return supervision_.restarts(); }

}  // namespace ferry::detail
