#include <algorithm>
#include <latch>

#include "actors/endpoint/state.hpp"
#include "actors/listener/state.hpp"
#include "ferry/testing.hpp"
#include "services/testing/crash.hpp"
#include "services/testing/network.hpp"

// `testing::Cluster`: injects faults between nodes that run in one process.

namespace ferry::testing {
namespace {

using detail::Access;
using detail::ContextState;
using detail::EndpointState;
using detail::InjectedFaults;
using detail::TestNetwork;

void apply_delay(TestNetwork& network, EndpointState& endpoint) {
  if (endpoint.heartbeat() == nullptr) return;
  const auto delay = endpoint.heartbeat()->path().delay;
  if (auto applied = network.delay(endpoint.id(), *endpoint.link(), delay); !applied)
    endpoint.loop().warn(applied.error().within("cannot delay a connection").message());
}

struct ClusterNode {
  [[nodiscard]] ContextState& state() const noexcept { return *Access::state(context); }

  /// Runs `change` on each connection, ahead of any call that is made later.
  template <class Change>
  void change_endpoints(const Change& change) const {
    for (const auto& each : state().workers()) {
      each->loop().submit([each, change] {
        for (const auto& endpoint : each->children().endpoints()) change(*endpoint);
      });
    }
  }

  /// Waits for the changes, because until it has run them, a worker can answer a peer without the
  /// fault. One that is frozen or local runs them when it goes on.
  void await_changes() const {
    if (thaw_signal) return;
    for (const auto& each : state().workers()) {
      if (each->is_local()) continue;
      static_cast<void>(detail::call_on(each->loop(), [] { return Result<void>(); }).wait());
    }
  }

  [[nodiscard]] InjectedFaults& faults() const noexcept { return state().heartbeats().faults(); }

  void set_path(const ClusterNode& other, bool sends, std::optional<bool> receives) const {
    faults().change_path_to(other.state().id(), [&](InjectedFaults::Path& path) {
      path.sends = sends;
      path.receives = receives.value_or(path.receives);
    });
    change_endpoints([](EndpointState& endpoint) { endpoint.apply_progress(); });
  }

  Context context;
  Worker worker;
  /// Set while the node is frozen. Its loops block until this is destroyed.
  std::optional<std::promise<void>> thaw_signal;
};

}  // namespace

struct Cluster::State {
  [[nodiscard]] ClusterNode& at(std::size_t node) noexcept {
    if (node >= nodes.size()) detail::panic("the cluster has no such node", std::to_string(node));
    return nodes[node];
  }

  [[nodiscard]] Result<ClusterNode> start() const {
    FERRY_TRY(Context context, make_context(config));
    FERRY_TRY(Worker worker, context.spawn_worker());
    return ClusterNode{std::move(context), std::move(worker), {}};
  }

  [[nodiscard]] Result<void> check_runs(std::size_t node) noexcept {
    if (at(node).thaw_signal) return detail::make_error(Errc::refused, "node {} is frozen", node);
    return {};
  }

  [[nodiscard]] Result<void> start_network() {
    if (!network) {
      FERRY_TRY(network, TestNetwork::start());
    }
    return {};
  }

  ~State() {
    for (ClusterNode& node : nodes) {
      node.thaw_signal.reset();
      node.faults().clear();
      node.change_endpoints([](EndpointState& endpoint) { endpoint.apply_progress(); });
    }
    if (network) network->heal();
  }

  Config config;
  MakeContext make_context;
  /// Made on first use. It outlives the nodes, so that they can close their connections.
  std::shared_ptr<TestNetwork> network;
  std::vector<ClusterNode> nodes;
};

Result<Cluster> Cluster::create(std::size_t size, const Config& config, MakeContext make_context) {
  auto state = std::make_unique<State>();
  state->config = config;
  auto& options = Access::state(state->config).options;
  options.insert(options.begin(), {{"transports", "tcp"}, {"heartbeat_timeout", "1s"}});
  state->make_context = std::move(make_context);
  while (state->nodes.size() < size) {
    FERRY_TRY(ClusterNode node, state->start());
    state->nodes.push_back(std::move(node));
  }
  return Cluster(std::move(state));
}

Cluster::Cluster(std::unique_ptr<State> state) noexcept : state_(std::move(state)) {}
Cluster::Cluster(Cluster&& other) noexcept = default;
Cluster& Cluster::operator=(Cluster&& other) noexcept = default;
Cluster::~Cluster() = default;

std::size_t Cluster::size() const noexcept { return detail::live(state_, "Cluster").nodes.size(); }

const Context& Cluster::context(std::size_t node) const noexcept {
  return detail::live(state_, "Cluster").at(node).context;
}

const Worker& Cluster::worker(std::size_t node) const noexcept {
  return detail::live(state_, "Cluster").at(node).worker;
}

Result<std::pair<Endpoint, Endpoint>> Cluster::connect(std::size_t from, std::size_t to) const {
  FERRY_TRY(detail::live(state_, "Cluster").check_runs(from));
  FERRY_TRY(state_->check_runs(to));
  FERRY_TRY(const Listener listener, worker(to).listen("127.0.0.1:0").wait());
  FERRY_TRY(Endpoint dialled, worker(from).connect(listener.address()).wait());
  FERRY_TRY(Endpoint accepted, listener.accept().wait());
  return std::pair(std::move(dialled), std::move(accepted));
}

Result<std::vector<Endpoint>> Cluster::connections(std::size_t from, std::size_t to) const {
  State& all = detail::live(state_, "Cluster");
  FERRY_TRY(all.check_runs(from));
  std::vector<Endpoint> ends;
  for (const auto& each : all.at(from).state().workers()) {
    auto collect = [&ends, &each, peer = all.at(to).state().id()]() -> Result<void> {
      for (const auto& endpoint : each->children().endpoints()) {
        if (endpoint->is_usable() && endpoint->heartbeat()->peer() == peer)
          ends.push_back(endpoint->handle());
      }
      return {};
    };
    FERRY_TRY(detail::call_on(each->loop(), collect).wait());
  }
  return ends;
}

void Cluster::kill(std::size_t node) {
  ClusterNode& target = detail::live(state_, "Cluster").at(node);
  // The listeners go first, because a peer that loses a connection may dial at once to learn why.
  for (const auto& each : target.state().workers()) {
    each->loop().submit([each] {
      for (const auto& listener : each->children().listeners()) listener->handle().close().detach();
      if (const auto handler = each->service_state<detail::CrashHandler>().on_crash) handler();
    });
  }
  target.change_endpoints([](EndpointState& endpoint) { endpoint.abort(); });
  target.thaw_signal.reset();
  for (const auto& each : target.state().workers()) {
    auto closing = Access::make<Worker>(each).close();
    if (!each->is_local()) static_cast<void>(closing.wait());
  }
}

Result<void> Cluster::restart(std::size_t node) {
  kill(node);
  FERRY_TRY(state_->at(node), state_->start());
  return {};
}

void Cluster::freeze(std::size_t node) {
  ClusterNode& target = detail::live(state_, "Cluster").at(node);
  if (target.thaw_signal) return;
  std::vector loops{detail::Ref<detail::Loop>(target.state().loop())};
  for (const auto& each : target.state().workers()) {
    if (!each->is_local()) loops.emplace_back(each->loop());
  }
  const auto stopped = std::make_shared<std::latch>(static_cast<std::ptrdiff_t>(loops.size()));
  const std::shared_future<void> thawed = target.thaw_signal.emplace().get_future();
  for (const auto& loop : loops) {
    loop->post([stopped, thawed, &its_loop = *loop] {
      stopped->count_down();
      // A closed loop runs its jobs on the calling thread, which must not block here.
      if (!its_loop.closed()) thawed.wait();
    });
  }
  stopped->wait();
}

void Cluster::thaw(std::size_t node) {
  detail::live(state_, "Cluster").at(node).thaw_signal.reset();
}

void Cluster::partition(std::size_t one, std::size_t other) {
  State& all = detail::live(state_, "Cluster");
  all.at(one).set_path(all.at(other), false, false);
  all.at(other).set_path(all.at(one), false, false);
}

void Cluster::cut(std::size_t from, std::size_t to) {
  State& all = detail::live(state_, "Cluster");
  all.at(from).set_path(all.at(to), false, std::nullopt);
  all.at(from).await_changes();
}

void Cluster::heal(std::size_t one, std::size_t other) {
  State& all = detail::live(state_, "Cluster");
  all.at(one).set_path(all.at(other), true, true);
  all.at(other).set_path(all.at(one), true, true);
}

Result<void> Cluster::delay(std::size_t from, std::size_t to, Duration time) {
  State& all = detail::live(state_, "Cluster");
  const ClusterNode& sender = all.at(from);
  for (const detail::Backend& backend : sender.state().usable_backends()) {
    if (backend.name != "tcp") {
      return detail::make_error(
          Errc::unsupported, "only tcp can be delayed, and node {} may use {}", from, backend.name);
    }
  }
  FERRY_TRY(all.start_network());
  const auto apply = [network = all.network](EndpointState& end) { apply_delay(*network, end); };
  sender.faults().change_path_to(all.at(to).state().id(),
                                 [time](InjectedFaults::Path& path) { path.delay = time.get(); });
  sender.faults().set_on_connection(apply);
  sender.change_endpoints(apply);
  sender.await_changes();
  return {};
}

Result<void> Cluster::drop(const Endpoint& end) {
  State& all = detail::live(state_, "Cluster");
  EndpointState& endpoint = detail::live(Access::state(end), "Endpoint");
  const auto owner = std::ranges::find_if(all.nodes, [&](const ClusterNode& node) {
    return &node.state() == &endpoint.worker().context();
  });
  if (owner == all.nodes.end())
    return Error(Errc::invalid_argument, "the endpoint to drop belongs to no node of the cluster");
  FERRY_TRY(all.check_runs(static_cast<std::size_t>(owner - all.nodes.begin())));
  if (endpoint.transport() != "tcp") {
    return detail::make_error(Errc::unsupported, "only tcp can be dropped, and the link is {}",
                              endpoint.transport());
  }
  FERRY_TRY(all.start_network());
  auto divert = [&]() -> Result<void> {
    if (!endpoint.is_open()) return {};
    return all.network->drop(endpoint.id(), *endpoint.link());
  };
  return detail::call_on(endpoint.loop(), divert).wait();
}

}  // namespace ferry::testing
