#include "services/remote/routing/dialling.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

Error no_way_to_node() {
  return {Errc::peer_lost, "there is no connection to the actor's node, and no address to dial"};
}

Task<Result<void>> greet_node(Endpoint endpoint, caf::node_id expected, TimePoint deadline) {
  FERRY_CO_TRY(const auto route, Route::of(*Access::state(endpoint)));
  auto greeting = route->greeted().timeout(deadline - Clock::now());
  FERRY_CO_TRY(co_await std::move(greeting));
  if (route->peer_node == expected) co_return {};
  co_return make_error(Errc::refused, "another node is at {}", route->peer_name);
}

// The connection stays open until one of the nodes ends. If it closed when idle, the other side
// might be starting to use it just then, and would take that for a loss.
Task<Result<void>> dial_and_greet(std::shared_ptr<WorkerState> worker, WorkerAddress address,
                                  caf::node_id expected, TimePoint deadline) {
  FERRY_CO_TRY(Endpoint endpoint, co_await connect_by_address(*worker, address));
  FERRY_CO_TRY(co_await greet_node(endpoint.clone(), expected, deadline));
  std::move(endpoint).detach();
  co_return {};
}

void on_dial_ended(Node& node, const caf::node_id& other, std::uint64_t number,
                   Result<void> outcome) {
  const auto dial = node.routes.end_dial(other, number, outcome == Errc::refused);
  if (!dial) return;
  if (outcome || node.routes.find_direct(other)) {
    outcome = {};
    node.review_proxies_of(other);
  } else {
    outcome = Error(Errc::peer_lost, outcome.error().message());
    node.fail_proxies_of(other, outcome.error());
    node.report_loss(other);
  }
  for (const auto& waiter : dial->waiters) waiter(outcome);
}

// The task keeps the deadline itself. A timeout here would race with that of the connect, whose
// failure would then be logged as one that nobody awaits.
template <class Start>
void run_dial(const std::shared_ptr<Node>& node, const caf::node_id& other, WorkerState& worker,
              Start start) {
  const std::uint64_t number = node->unique_number();
  if (!node->routes.begin_dial(other, {number, worker.weak_from_this()})) return;
  const Nanoseconds limit = worker.context().settings().connect_timeout;
  start(Clock::now() + limit)
      .then([node, other, number](Result<void> outcome) {
        on_dial_ended(*node, other, number, std::move(outcome));
      })
      .detach();
}

Task<Result<void>> flush_after_dials(std::shared_ptr<Node> node, std::vector<caf::node_id> others,
                                     Ref<Loop> loop) {
  Result<void> outcome;
  for (const caf::node_id& other : others) {
    Result<void> flushed = co_await dial_ended(node, other, *loop);
    for (const auto& route : node->routes.all_direct(other)) {
      const auto endpoint = route->usable_endpoint();
      if (endpoint && flushed && route->loop.get() == loop.get())
        flushed = co_await endpoint->flush();
    }
    if (outcome) outcome = flushed;
  }
  co_return outcome;
}

}  // namespace

void dial_node(const std::shared_ptr<Node>& node, const caf::node_id& other) {
  const auto address = node->routes.address_of(other);
  const auto worker = address ? address->dialler.lock() : nullptr;
  if (!address || !worker) return;
  run_dial(node, other, *worker, [&](TimePoint deadline) {
    return spawn(worker->loop(), dial_and_greet, worker, address->address, other, deadline);
  });
}

void resume_node_on(const std::shared_ptr<Node>& node, EndpointState& endpoint) {
  const auto other = node->routes.cut_off_node_in(endpoint.peer_context());
  if (!other) return;
  run_dial(node, *other, endpoint.worker(), [&](TimePoint deadline) {
    return spawn(endpoint.loop(), greet_node, endpoint.handle(), *other, deadline);
  });
  node->review_proxies_of(*other);
}

Future<void> dial_ended(const std::shared_ptr<Node>& node, const caf::node_id& other, Loop& loop) {
  const auto begin = [node, other, loop = Ref<Loop>(loop)](Pending<void>& done) {
    const auto waiting = std::make_shared<List<Pending<void>>>();
    Function<void(const Result<void>&)> on_end = [loop, waiting](const Result<void>& outcome) {
      loop->post([waiting, outcome] { finish_all(*waiting, outcome); });
    };
    waiting->push_back(done);
    if (node->routes.await_dial(other, on_end)) return;
    done.finish(node->routes.find_direct(other) ? Result<void>() : no_way_to_node());
  };
  return launch<Pending<void>>(loop, begin, "the wait for a connection to the actor's node");
}

Task<Result<Endpoint>> connect_to_node(std::shared_ptr<Node> node, caf::node_id other,
                                       Ref<Loop> loop) {
  if (!node->routes.find_direct(other)) {
    dial_node(node, other);
    FERRY_CO_TRY(co_await dial_ended(node, other, *loop));
  }
  const auto route = node->routes.find_direct(other);
  auto endpoint = route ? route->usable_endpoint() : std::nullopt;
  if (!endpoint) co_return no_way_to_node();
  co_return std::move(*endpoint);
}

Future<void> flush_held_messages(const std::shared_ptr<Node>& node, WorkerState& worker) {
  std::vector<caf::node_id> others = node->routes.dialled_from(worker);
  std::erase_if(others, [&node](const caf::node_id& other) {
    return std::ranges::none_of(node->proxies_of(other),
                                [](const auto& proxy) { return as_proxy(proxy)->held_cost() > 0; });
  });
  if (others.empty()) return {};
  return spawn(worker.loop(), flush_after_dials, node, std::move(others), Ref<Loop>(worker.loop()));
}

}  // namespace ferry::detail
