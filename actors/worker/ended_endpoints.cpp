#include "actors/worker/ended_endpoints.hpp"

#include "actors/endpoint/state.hpp"

namespace ferry::detail {

void EndedEndpoints::add(const std::shared_ptr<EndpointState>& endpoint) {
  endpoints_.emplace(endpoint->source().id(), endpoint);
  drop_if_unused(endpoint->source().id());
}

EndpointState* EndedEndpoints::find(SourceId source) const noexcept {
  const auto found = endpoints_.find(source);
  return found != endpoints_.end() ? found->second.get() : nullptr;
}

std::vector<std::shared_ptr<EndpointState>> EndedEndpoints::all() const {
  std::vector<std::shared_ptr<EndpointState>> list;
  list.reserve(endpoints_.size());
  for (const auto& [source, endpoint] : endpoints_) list.push_back(endpoint);
  return list;
}

void EndedEndpoints::drop_if_unused(SourceId source) {
  EndpointState* endpoint = find(source);
  if (endpoint == nullptr || !endpoint->is_released()) return;
  if (!Mailbox::has_messages_for_worker(endpoint->source())) {
    // Any remaining messages belong to the stream, which nobody can read now that no handle is
    // left.
    if (endpoint->source().has_messages()) worker_.mailbox().discard(endpoint->source());
    return drop(*endpoint);
  }
  if (worker_.budgets().grants_shares() || std::exchange(warned_of_full_budget_, true)) return;
  worker_.context().log().warn(
      "messages of peers that have left fill the worker_receive_budget, so new peers get no "
      "credit of their own. Those of {} are {}; receive or discard them",
      endpoint->peer_address(), Mailbox::largest_holders(endpoint->source()));
}

void EndedEndpoints::drop_all_unused() {
  for (const auto& endpoint : all()) drop_if_unused(endpoint->source().id());
}

void EndedEndpoints::clear() {
  for (const auto& endpoint : all()) {
    worker_.mailbox().discard(endpoint->source());
    drop(*endpoint);
  }
}

void EndedEndpoints::drop(EndpointState& endpoint) {
  auto entry = endpoints_.extract(endpoint.source().id());
  if (!entry) return;
  endpoint.dispatcher().stop_waiting();
  Snapshot snapshot;
  endpoint.session().add_to_snapshot(Clock::now(), snapshot);
  if (!endpoint.is_observer()) dropped_ += snapshot.counters;
  // Destroy the endpoint in a later turn, because its dispatcher may be the caller of this
  // function.
  worker_.drop_later(std::move(entry.mapped()));
}

}  // namespace ferry::detail
