#include <latch>

#include "actors/endpoint/state.hpp"
#include "ferry/testing.hpp"

// `testing::Cluster`: kills, freezes and partitions nodes that run in one process.

namespace ferry::testing {
namespace {

using detail::Access;
using detail::ContextState;

struct ClusterNode {
  [[nodiscard]] ContextState& state() const noexcept { return *Access::state(context); }

  /// Runs `change` on each connection, ahead of any call that is made later.
  template <class Change>
  void change_endpoints(Change change) const {
    for (const auto& each : state().workers()) {
      each->loop().submit([each, change] {
        for (const auto& endpoint : each->children().endpoints()) change(*endpoint);
      });
    }
  }

  void cut_off(const ClusterNode& other, bool cut) const {
    state().heartbeats().cut_off(other.state().id(), cut);
    change_endpoints([](detail::EndpointState& endpoint) { endpoint.apply_progress(); });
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

  ~State() {
    for (ClusterNode& node : nodes) {
      node.thaw_signal.reset();
      for (const ClusterNode& other : nodes) node.cut_off(other, false);
    }
  }

  Config config;
  MakeContext make_context;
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
  for (const std::size_t node : {from, to}) {
    if (detail::live(state_, "Cluster").at(node).thaw_signal)
      return detail::make_error(Errc::refused, "node {} is frozen", node);
  }
  FERRY_TRY(const Listener listener, worker(to).listen("127.0.0.1:0").wait());
  FERRY_TRY(Endpoint dialled, worker(from).connect(listener.address()).wait());
  FERRY_TRY(Endpoint accepted, listener.accept().wait());
  return std::pair(std::move(dialled), std::move(accepted));
}

void Cluster::kill(std::size_t node) {
  ClusterNode& target = detail::live(state_, "Cluster").at(node);
  target.change_endpoints([](detail::EndpointState& endpoint) { endpoint.abort(); });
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
  all.at(one).cut_off(all.at(other), true);
  all.at(other).cut_off(all.at(one), true);
}

void Cluster::heal(std::size_t one, std::size_t other) {
  State& all = detail::live(state_, "Cluster");
  all.at(one).cut_off(all.at(other), false);
  all.at(other).cut_off(all.at(one), false);
}

}  // namespace ferry::testing
