#include "actors/worker/state.hpp"

#include <algorithm>

#include "actors/endpoint/state.hpp"
#include "actors/listener/state.hpp"
#include "core/diagnostics/text.hpp"
#include "services/remote/service.hpp"

namespace ferry::detail {

WorkerState::WorkerState(std::shared_ptr<ContextState> its_context, Ref<Loop> its_loop,
                         bool is_local, std::uint64_t its_id)
    : context(std::move(its_context)),
      loop(std::move(its_loop)),
      local(is_local),
      id(its_id),
      pool(std::make_shared<SharedPool>(context->settings.shared_pool_size)),
      copier(*loop),
      mailbox(context->settings.receive_budget, &copier),
      budgets(context->settings.worker_receive_budget, context->settings.receive_budget) {
  for (const Backend& backend : context->usable_backends)
    transports.push_back({backend, {}, {}, {}});
}

void WorkerState::start() {
  const auto self = shared_from_this();
  loop->submit([self] { self->loop->on_finish([self] { self->on_loop_closed(); }); });
  serve_actors(*this);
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

Result<void> WorkerState::set_transport_enabled(std::string_view transport, Direction direction,
                                                bool enabled) {
  TransportSlot* slot = find_transport(normalized(transport));
  if (slot == nullptr) {
    return make_error(Errc::invalid_argument, "this worker has no transport {}",
                      in_quotes(transport));
  }
  (direction == Direction::send ? slot->progress.send : slot->progress.receive) = enabled;
  for (const auto& [source, endpoint] : endpoints_) {
    if (endpoint->transport == slot->backend.name) endpoint->set_progress(slot->progress);
  }
  return {};
}

void WorkerState::on_transport_down(const TransportSlot& slot, const Error& reason) {
  const Error failure = reason.within(fmt::format("the {} transport failed", slot.backend.name));
  for (const auto& [source, endpoint] : endpoints_) {
    if (endpoint->transport == slot.backend.name && endpoint->open) endpoint->actor.exit(failure);
  }
}

void WorkerState::set_handler(Tag am_id, HandlerTable::Entry entry) {
  loop->submit([self = shared_from_this(), tag = Spaces::into(Space::active, am_id),
                entry = std::move(entry)]() mutable {
    // The one that goes may be further up the stack.
    self->drop_later(self->torn_down ? std::move(entry.handler)
                                     : self->mailbox.set_handler(tag, std::move(entry)));
  });
}

std::vector<std::string> WorkerState::held_open() const {
  const std::lock_guard lock(children_mutex_);
  std::vector<std::string> names;
  for (const ListenerState* listener : listeners_) {
    if (listener->is_held()) names.push_back("the listener on " + listener->address_text);
  }
  for (const auto& [source, endpoint] : endpoints_) {
    if (endpoint->is_held()) names.push_back("the endpoint to " + endpoint->peer_address);
  }
  return names;
}

WorkerInfo WorkerState::describe() const {
  WorkerInfo info{id, local, {}, {}, {}};
  info.pool = pool->use();
  info.restarts = restarts;
  if (!torn_down) info.actors = pinned_actors_of(*this);
  for (const TransportSlot& slot : transports) {
    if (!slot.given_up) info.transports.emplace_back(slot.backend.name);
  }
  for (const ListenerState* listener : listeners_) info.listeners.push_back(listener->address_text);
  Snapshot snapshot;
  mailbox.add_to_snapshot(nullptr, snapshot);
  snapshot.note("task", "has not ended", loop->task_count());
  info.pending = snapshot.lines();
  info.counters = snapshot.counters += forgotten_;
  for (const auto& [source, endpoint] : std::map(endpoints_.begin(), endpoints_.end())) {
    EndpointInfo each = endpoint->describe();
    info.counters += each.counters;
    if (each.open)
      (endpoint->is_usable() ? info.endpoints : info.closing).push_back(std::move(each));
  }
  return info;
}

std::vector<std::shared_ptr<EndpointState>> WorkerState::open_endpoints() const {
  const std::lock_guard lock(children_mutex_);
  std::vector<std::shared_ptr<EndpointState>> open;
  for (const auto& [source, endpoint] : endpoints_) {
    if (endpoint->is_usable()) open.push_back(endpoint);
  }
  std::ranges::sort(open, {}, [](const auto& endpoint) { return endpoint->source.id(); });
  return open;
}

void WorkerState::add_listener(const ListenerState& listener) {
  const std::lock_guard lock(children_mutex_);
  listeners_.push_back(&listener);
}

void WorkerState::remove_listener(const ListenerState& listener) {
  const std::lock_guard lock(children_mutex_);
  std::erase(listeners_, &listener);
}

void WorkerState::add_endpoint(std::shared_ptr<EndpointState> endpoint) {
  const std::lock_guard lock(children_mutex_);
  const SourceId source = endpoint->source.id();
  endpoints_.emplace(source, std::move(endpoint));
}

EndpointState* WorkerState::find_endpoint(SourceId source) const noexcept {
  const auto found = endpoints_.find(source);
  return found != endpoints_.end() ? found->second.get() : nullptr;
}

void WorkerState::forget(SourceId source) {
  const std::lock_guard lock(children_mutex_);
  // Its dispatcher may be further up the stack.
  if (auto entry = endpoints_.extract(source)) {
    entry.mapped()->dispatcher.stop_waiting();
    Snapshot snapshot;
    entry.mapped()->session.add_to_snapshot(Clock::now(), snapshot);
    forgotten_ += snapshot.counters;
    drop_later(std::move(entry.mapped()));
  }
}

void WorkerState::retire(EndpointState& endpoint) {
  const SourceId source = endpoint.source.id();
  if (Mailbox::has_messages_for_worker(endpoint.source)) {
    orphans_.insert(source);
    if (!budgets.grants_shares() && !std::exchange(warned_of_orphans_, true)) {
      context->log.warn(
          "messages of peers that have left fill the worker_receive_budget, so new peers get no "
          "credit of their own. Those of {} are {}; receive or discard them",
          endpoint.peer_address, Mailbox::largest_holders(endpoint.source));
    }
    return;
  }
  // Only a handle could have read the stream, and the application has dropped the last.
  if (endpoint.source.has_messages()) mailbox.discard(endpoint.source);
  orphans_.erase(source);
  forget(source);
}

void WorkerState::retire_orphans() {
  for (const SourceId source : std::vector(orphans_.begin(), orphans_.end())) {
    EndpointState& orphan = *find_endpoint(source);
    if (!orphan.has_handles()) retire(orphan);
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
  torn_down = true;
  while (!endpoints_.empty()) {
    mailbox.discard(endpoints_.begin()->second->source);
    forget(endpoints_.begin()->first);
  }
  // These may hold handles to this worker.
  drop_later(std::exchange(mailbox.handlers(), {}));
  drop_later(std::exchange(allocators, {}));
  drop_later(std::exchange(address_listeners, {}));
  keys.clear();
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
