#include "actors/worker_state.hpp"

#include <algorithm>

#include "actors/endpoint_state.hpp"
#include "core/text.hpp"

namespace ferry::detail {

WorkerState::WorkerState(std::shared_ptr<ContextState> its_context, Ref<Loop> its_loop,
                         bool is_local)
    : context(std::move(its_context)),
      loop(std::move(its_loop)),
      local(is_local),
      mailbox(context->settings.receive_budget),
      budgets(context->settings.worker_receive_budget, context->settings.receive_budget) {
  for (const Backend& backend : context->usable_backends) transports.push_back({backend, {}, {}});
}

void WorkerState::start() {
  const auto self = shared_from_this();
  loop->submit([self] { self->loop->on_finish([self] { self->on_loop_closed(); }); });
  spawn_supervised(*this);
  loop->submit([self] {
    for (TransportSlot& slot : self->transports) {
      if (!spawn_supervised(*self, slot)) return;
    }
  });
}

TransportSlot* WorkerState::find_transport(std::string_view name) noexcept {
  const auto found =
      std::ranges::find(transports, name, [](const auto& slot) { return slot.backend.name; });
  return found != transports.end() ? &*found : nullptr;
}

Result<void> WorkerState::set_progress(std::string_view transport, Direction direction,
                                       bool enabled) {
  TransportSlot* slot = find_transport(normalized(transport));
  if (slot == nullptr) {
    return make_error(Errc::invalid_argument, "this worker has no transport {}",
                      in_quotes(transport));
  }
  (direction == Direction::send ? slot->progress.send : slot->progress.receive) = enabled;
  for (const auto& [id, endpoint] : endpoints_) {
    if (endpoint->transport == slot->backend.name) endpoint->set_progress(slot->progress);
  }
  return {};
}

void WorkerState::on_transport_down(const TransportSlot& slot, const Error& reason) {
  const Error failure = reason.within(fmt::format("the {} transport failed", slot.backend.name));
  for (const auto& [id, endpoint] : endpoints_) {
    if (endpoint->transport == slot.backend.name && endpoint->open) endpoint->actor.exit(failure);
  }
}

void WorkerState::add_endpoint(std::shared_ptr<EndpointState> endpoint) {
  const SourceId id = endpoint->source.id();
  endpoints_.emplace(id, std::move(endpoint));
}

EndpointState* WorkerState::find_endpoint(SourceId id) const noexcept {
  const auto found = endpoints_.find(id);
  return found != endpoints_.end() ? found->second.get() : nullptr;
}

void WorkerState::retire(EndpointState& endpoint) {
  const SourceId id = endpoint.source.id();
  if (const auto earlier = orphans_.extract(id)) orphaned_bytes_ -= earlier.mapped();
  if (!endpoint.source.has_messages()) {
    endpoints_.erase(id);
    return;
  }
  orphaned_bytes_ += orphans_[id] = sizeof endpoint + endpoint.session.bytes_held();
  // Without a bound, a server whose handlers leave messages unread would grow for ever.
  while (orphaned_bytes_ > context->settings.worker_receive_budget / 2 && orphans_.size() > 1) {
    const auto oldest = orphans_.extract(orphans_.begin());
    orphaned_bytes_ -= oldest.mapped();
    EndpointState& orphan = *find_endpoint(oldest.key());
    if (orphan.has_handles()) continue;
    context->log.warn("discarded {} bytes of unread messages from {}, whose endpoint was dropped",
                      orphan.session.bytes_held(), orphan.peer_address);
    mailbox.discard(orphan.source);
    endpoints_.erase(oldest.key());
  }
}

void WorkerState::on_close_failed(const Error& error) {
  if (stopping_ && outcome_) outcome_ = error;
}

void WorkerState::close(Pending<void>& done) {
  if (finished) return done.finish(outcome_);
  closers_.push_back(done);
  actor.stop();
}

void WorkerState::tear_down() {
  mailbox.end_any_source(worker_stopped_error());
  for (const auto& [id, endpoint] : std::exchange(endpoints_, {}))
    mailbox.discard(endpoint->source);
  orphans_.clear();
  loop->stop();
}

void WorkerState::on_loop_closed() {
  loop->submit([self = shared_from_this()] {
    self->finished = true;
    finish_all(self->closers_, self->outcome_);
    self->context->on_worker_finished(*self, self->outcome_);
  });
}

}  // namespace ferry::detail
