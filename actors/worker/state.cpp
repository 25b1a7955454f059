#include "actors/worker/state.hpp"

#include <algorithm>

#include "actors/context/runtime.hpp"
#include "actors/endpoint/state.hpp"
#include "actors/listener/state.hpp"
#include "actors/worker/actor.hpp"
#include "core/diagnostics/text.hpp"
#include "core/diagnostics/wait_list.hpp"

namespace ferry::detail {

std::shared_ptr<WorkerState> WorkerState::create(std::shared_ptr<ContextState> context,
                                                 Ref<Loop> loop, bool local, std::uint64_t id) {
  auto self = std::make_shared<WorkerState>(std::move(context), std::move(loop), local, id);
  self->actor_.reset(self->context_->runtime().spawn<WorkerActor>(self));
  return self;
}

WorkerState::WorkerState(std::shared_ptr<ContextState> context, Ref<Loop> loop, bool local,
                         std::uint64_t id)
    : context_(std::move(context)),
      loop_(std::move(loop)),
      local_(local),
      id_(id),
      pool_(std::make_shared<SharedPool>(context_->settings().shared_pool_size)),
      cuda_(std::make_shared<gpu::CudaTransport>(*loop_, context_->settings())),
      mailbox_(context_->settings().receive_budget, &cuda_->mailbox_copier()),
      budgets_(context_->settings().worker_receive_budget, context_->settings().receive_budget) {
  for (const Backend& backend : context_->usable_backends())
    transports_.emplace_back(*this, backend.name, backend.create(*loop_, context_->settings()));
  transports_.emplace_back(*this, gpu::CudaTransport::name, cuda_);
}

void WorkerState::start() {
  const auto self = shared_from_this();
  context_->runtime().services().on_worker_start(*this);
  loop_->submit([self] {
    self->loop_->on_finish([self] { self->on_loop_closed(); });
    for (TransportState& transport : self->transports_) {
      if (!self->children().add(transport)) return;
    }
  });
}

TransportState* WorkerState::find_link_transport(std::string_view name) noexcept {
  const auto found = std::ranges::find(transports_, name, &TransportState::name);
  return found != transports_.end() && found->makes_links() ? &*found : nullptr;
}

Result<void> WorkerState::set_transport_enabled(std::string_view name, Direction direction,
                                                bool enabled) {
  if (direction != Direction::send && direction != Direction::receive)
    return make_error(Errc::invalid_argument, "direction {} is neither send nor receive",
                      static_cast<int>(direction));
  TransportState* transport = find_link_transport(normalized(name));
  if (transport == nullptr)
    return make_error(Errc::invalid_argument, "this worker has no transport {}", in_quotes(name));
  transport->set_enabled(direction, enabled);
  for (const auto& endpoint : children().endpoints()) {
    if (endpoint->uses(*transport)) endpoint->set_progress(transport->progress());
  }
  return {};
}

void WorkerState::set_handler(Tag am_id, HandlerTable::Entry entry) {
  loop_->submit([self = shared_from_this(), tag = Spaces::into(Space::active, am_id),
                 entry = std::move(entry)]() mutable {
    // Destroy the old handler in a later turn, because it may be the caller of this function.
    self->drop_later(self->torn_down_ ? std::move(entry.handler)
                                      : self->mailbox_.set_handler(tag, std::move(entry)));
  });
}

void WorkerState::set_allocator(Device device, std::shared_ptr<DeviceAllocator> allocator) {
  if (!torn_down_)
    (device == Device() ? allocators_.for_host : allocators_.for_gpu).swap(allocator);
  drop_later(std::move(allocator));
}

EndpointState* WorkerState::find_endpoint(SourceId source) const noexcept {
  EndpointState* running = children().find_endpoint(source);
  return running != nullptr ? running : ended_endpoints_.find(source);
}

std::vector<std::string> WorkerState::held_open() const {
  std::vector<std::string> names;
  for (const auto& listener : children().listeners()) {
    if (listener->is_held()) names.push_back("the listener on " + listener->address_text());
  }
  for (const auto& endpoint : children().endpoints()) {
    if (endpoint->is_held() && !endpoint->is_observer())
      names.push_back("the endpoint to " + endpoint->peer_address());
  }
  return names;
}

WorkerInfo WorkerState::describe() const {
  WorkerInfo info{id_, local_, {}, {}, {}};
  info.pool = pool_->use();
  info.restarts = children().restarts();
  info.actors = children().pinned_names();
  for (const TransportState& transport : transports_) {
    if (transport.makes_links() && !transport.is_given_up())
      info.transports.emplace_back(transport.name());
  }
  for (const auto& listener : children().listeners()) {
    if (!listener->serves_worker_address()) info.listeners.push_back(listener->address_text());
  }
  Snapshot snapshot;
  mailbox_.add_to_snapshot(nullptr, snapshot);
  info.pending = snapshot.lines();
  info.counters = snapshot.counters += ended_endpoints_.counters_of_dropped();
  for (const auto& endpoint : ended_endpoints_.all()) {
    if (!endpoint->is_observer()) info.counters += endpoint->describe().counters;
  }
  std::vector<WaitInfo> waits = waits_on(*loop_, listed_waits_);
  for (const auto& endpoint : children().endpoints()) {
    if (endpoint->is_observer()) continue;
    if (const UpperProtocol* protocol = endpoint->upper_protocol()) protocol->add_waits(waits);
    EndpointInfo each = endpoint->describe();
    info.counters += each.counters;
    if (each.open)
      (endpoint->is_usable() ? info.endpoints : info.closing).push_back(std::move(each));
  }
  info.waits = summarize_waits(std::move(waits));
  return info;
}

void WorkerState::on_close_failed(const Error& error) {
  if (stopping_ && outcome_) outcome_ = error;
}

void WorkerState::close(Pending<void>& done) {
  if (finished_) return done.finish(outcome_);
  closers_.push_back(done);
  actor_.stop();
}

void WorkerState::tear_down() {
  mailbox_.end_any_source(worker_stopped_error());
  torn_down_ = true;
  ended_endpoints_.clear();
  // These may hold handles to this worker, which would keep it alive for ever.
  drop_later(std::exchange(mailbox_.handlers(), {}));
  drop_later(std::exchange(allocators_, {}));
  drop_later(std::exchange(address_listeners_, {}));
  keys_.clear();
  loop_->stop();
}

void WorkerState::on_loop_closed() {
  loop_->submit([self = shared_from_this()] {
    self->finished_ = true;
    finish_all(self->closers_, self->outcome_);
    self->context_->on_worker_loop_closed(*self, self->outcome_);
  });
}

}  // namespace ferry::detail
