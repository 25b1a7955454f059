#include "actors/endpoint/state.hpp"

#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"

namespace ferry::detail {

EndpointState::EndpointState(WorkerState& its_worker, Connection& connection)
    : worker(its_worker.shared_from_this()),
      loop(*its_worker.loop),
      peer_address(connection.peer_address),
      transport(connection.transport),
      source(its_worker.next_source_id(), this),
      session(peer_address, *connection.link, connection.link->mover(), *this,
              {its_worker.mailbox,
               source,
               its_worker.budgets,
               its_worker.context->settings.fetch_grace,
               its_worker.context->settings.max_message_size,
               {connection.wire_version, connection.own_share, connection.peer_share}},
              its_worker.keys),
      quota(its_worker.context->settings),
      dispatcher(*this, its_worker, *this, connection.own_share),
      link_(std::move(connection.link)),
      socket_(connection.socket.get()),
      heartbeat_(std::move(connection.heartbeat)),
      alarm_([this] { request_turn(); }),
      links_passed_over_(std::move(connection.passed_over)) {
  if (const Mover* mover = link_->mover()) {
    mover_ = mover->name();
    mover_obstacle_ = mover->obstacle();
  }
}

Result<Endpoint> EndpointState::open_on(WorkerState& worker, Connection connection) {
  const auto self = std::make_shared<EndpointState>(worker, connection);
  if (connection.on_opening) connection.on_opening(self->id());
  auto started = self->link_->start(std::move(connection.socket), self->session).and_then([&] {
    return spawn_supervised(*self);
  });
  if (!started) {
    self->session.abort(started.error());
    return started.error();
  }
  // First, or a handle that another thread makes and drops would be the last.
  Endpoint first = self->handle();
  worker.add_endpoint(self);
  self->heartbeat_->watch(self->link_->heartbeat(),
                          [weak = self->weak_from_this(), loop = worker.loop] {
                            loop->post([weak] {
                              if (const auto endpoint = weak.lock()) endpoint->on_silence();
                            });
                          });
  self->set_progress(worker.find_transport(self->transport)->progress);
  self->run();
  self->loop.log().debug("connected to {} over {}", self->peer_address, self->transport);
  return first;
}

void EndpointState::run() noexcept {
  session.advance(Clock::now());
  dispatcher.retry();
  if (session.refusal()) on_room();
  const TimePoint deadline = session.deadline();
  if (deadline != TimePoint::max() && (!alarm_.running() || deadline < alarm_.when())) {
    loop.start(alarm_, deadline);
  }
}

void EndpointState::set_progress(Progress progress) noexcept {
  progress_ = progress;
  apply_progress();
}

void EndpointState::apply_progress() noexcept {
  if (session.ending()) return;
  const bool passes = !heartbeat_ || !heartbeat_->is_cut_off();
  link_->set_progress({passes && progress_.send, passes && progress_.receive && !reading_paused_});
}

void EndpointState::pause_reading(bool paused) noexcept {
  if (std::exchange(reading_paused_, paused) != paused) apply_progress();
}

std::uint64_t EndpointState::most_unsettled() const noexcept {
  const Settings& settings = worker->context->settings;
  return 2 * settings.send_queue_length + WorkerBudgets::announcements_in(settings.receive_budget);
}

std::shared_ptr<gpu::Peer> EndpointState::make_gpu_peer() {
  return std::make_shared<gpu::Peer>(worker->copier, worker->context->settings, socket_,
                                     link_->shares_files(), [this] { request_turn(); });
}

EndpointInfo EndpointState::describe() {
  if (const Mover* mover = link_ ? link_->mover() : nullptr) mover_obstacle_ = mover->obstacle();
  const bool in_chunks = mover_.empty() || mover_obstacle_;
  EndpointInfo info{id(),
                    peer_address,
                    open,
                    transport,
                    in_chunks ? "chunks over the link" : mover_,
                    links_passed_over_};
  info.authenticated = worker->context->credentials != nullptr;
  if (link_) link_->describe(info);
  if (const gpu::Peer* peer = gpu_if_used()) info.gpu = peer->traffic();
  if (mover_obstacle_) info.passed_over.push_back({mover_, *mover_obstacle_});
  Snapshot snapshot;
  session.add_to_snapshot(Clock::now(), snapshot);
  snapshot.note("handler", "has not finished", dispatcher.limits().unfinished());
  for (const auto& [lane, waiters] : room_waiters_)
    snapshot.note("writable()", "waits for room in the send queue", waiters.count());
  info.counters = snapshot.counters;
  info.pending = snapshot.lines();
  return info;
}

void EndpointState::on_silence() {
  // An undriven worker may not yet have read the peer's goodbye.
  if (!session.ending()) link_->drain();
  session.on_broken(make_error(Errc::peer_lost, "it has sent no heartbeat for {}",
                               format_duration(worker->context->settings.heartbeat_timeout)));
}

void EndpointState::on_budget_stuck() noexcept {
  const std::string holders = Mailbox::largest_holders(source);
  loop.log().warn(
      "{} cannot send, because the receive budget is full and nothing is being taken from it. {}",
      peer_address,
      holders.empty()
          ? "Actors' mailboxes or other peers' messages fill it"
          : fmt::format("Its messages that wait for a receive or a handler are {}", holders));
}

void EndpointState::wait_for_room(Pending<void>& done, std::optional<LaneId> lane) {
  if (!session.refusal() && quota.has_room(lane)) return done.finish({});
  room_waiters_[lane].push_back(done);
  on_room();
}

void EndpointState::on_room() noexcept {
  const auto& refusal = session.refusal();
  for (auto next = room_waiters_.begin(); next != room_waiters_.end();) {
    auto& [lane, waiters] = *next;
    if (refusal || quota.has_room(lane))
      finish_all(waiters, refusal ? Result<void>(*refusal) : Result<void>());
    next = waiters.empty() ? room_waiters_.erase(next) : std::next(next);
  }
}

void EndpointState::on_dropped_send_failed(const Error& error, bool counted) {
  if (!counted) ++dropped_failures_;
  if (std::exchange(dropped_failure_logged_, true)) {
    loop.log().debug("a send that nobody awaits failed: {}", to_string(error));
  } else {
    loop.log().warn("a send that nobody awaits failed, and more may follow: {}", to_string(error));
  }
}

void EndpointState::on_dropped_access_failed(const Error& error, bool counted) {
  fail_next_flush(error.within("a remote write whose future was dropped failed"));
  on_dropped_send_failed(error, counted);
}

Result<void> EndpointState::close_after(std::uint64_t count, CountFrom start) {
  const std::uint64_t received = source.received();
  if (counts_to_close_) {
    return make_error(Errc::invalid_argument, "close_after_n_recv was called before for {}",
                      peer_address);
  }
  if (start == CountFrom::creation && count < received) {
    return make_error(Errc::invalid_argument,
                      "cannot close after {} receives from {}: {} have finished already", count,
                      peer_address, received);
  }
  counts_to_close_ = true;
  const std::uint64_t enough = start == CountFrom::now ? received + count : count;
  source.set_enough(enough);
  if (enough == received) close_in_background();
  return {};
}

// In a later turn, so that whoever got the last message can still answer it.
void EndpointState::on_received_enough() noexcept {
  loop.defer([self = shared_from_this()] { self->close_in_background(); });
}

void EndpointState::start_closing() {
  if (rider && !closing_) rider->on_closing();
  closing_ = true;
  session.close(Clock::now() + worker->context->settings.close_timeout);
}

// A send that has just failed takes one turn to end and one more to report that nobody awaited it,
// which the outcome of a close has to count.
template <class F>
void EndpointState::after_failures(F call) {
  loop.defer(
      [self = shared_from_this(), call] { self->loop.defer([self, call] { call(*self); }); });
}

void EndpointState::close(Operation<void>& done) {
  close_outcome_wanted_ = false;
  if (session.ending())
    return after_failures([&done](EndpointState& self) { done.complete(self.close_outcome()); });
  closers_.push_back(&done);
  start_closing();
}

void EndpointState::close_in_background() {
  closing_in_background_ = true;
  start_closing();
  if (!ending_reported_) return;
  if (std::exchange(close_outcome_wanted_, false)) {
    if (const auto outcome = close_outcome(); !outcome) {
      loop.warn(outcome.error().message());
      worker->on_close_failed(outcome.error());
    }
  }
  if (!has_handles()) worker->retire(*this);
}

void EndpointState::abort() {
  close_outcome_wanted_ = false;
  session.abort(session.closed_here("aborted"));
}

void EndpointState::drop_handle() noexcept {
  const std::size_t left = --handles_;
  if (left == 1 && dispatcher.has_spare_handle() && !outlives_a_handle()) {
    loop.submit([self = shared_from_this()] { self->loop.schedule(self->dispatcher); });
  }
  if (left > 0) return;
  // One that is kept open and has not ended yet is retired when it does.
  if (kept_open_ && open) return;
  loop.submit([self = shared_from_this()] { self->close_in_background(); });
}

Result<void> EndpointState::close_outcome() const {
  const std::uint64_t unconfirmed = session.unconfirmed() + (rider ? rider->unsent() : 0);
  const std::uint64_t count = unconfirmed + dropped_failures_;
  const auto& ending = session.ending();
  if (count == 0 || !ending) return {};
  const std::string summary =
      fmt::format("{} message{} to {} not confirmed", count, count == 1 ? "" : "s", peer_address);
  if (session.close_timed_out()) {
    return make_error(Errc::timed_out, "{} within the close_timeout of {}", summary,
                      format_duration(worker->context->settings.close_timeout));
  }
  if (unconfirmed == 0) {
    return make_error(Errc::closed, "{}: sends failed whose futures were dropped", summary);
  }
  return ending->within(summary);
}

void EndpointState::on_close(Function<void(const Error&)> callback) {
  if (ending_reported_) {
    tell(std::move(callback));
  } else {
    close_callbacks_.push_back(std::move(callback));
  }
}

void EndpointState::tell(Function<void(const Error&)> callback) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only an endpoint that has ended tells.
  loop.defer([&its_loop = loop, ending = *session.ending(), callback = std::move(callback)] {
    const auto outcome = guarded("a close callback", [&] { callback(ending); });
    if (!outcome) its_loop.warn(outcome.error().message());
  });
}

void EndpointState::disconnect() noexcept {
  open = false;
  link_->close();
  heartbeat_.reset();
}

void EndpointState::on_ended(const Error& ending) noexcept {
  Job::unlink();
  alarm_.stop();
  on_room();
  dispatcher.on_connection_ended();
  dispatcher.retry();
  if (rider || dispatcher.has_spare_handle()) loop.schedule(dispatcher);
  if (ending.code() == Errc::protocol_error) {
    loop.warn(ending.message());
  } else {
    loop.log().debug("{}", ending.message());
  }
  // The link may be further up the stack.
  after_failures([](EndpointState& self) { self.report_ending(); });
  actor.exit(ending);
}

void EndpointState::report_ending() {
  link_.reset();
  ending_reported_ = true;
  for (auto& callback : std::exchange(close_callbacks_, {})) tell(std::move(callback));
  const auto closers = std::exchange(closers_, {});
  const auto outcome = close_outcome();
  if (!outcome && !closers.empty()) worker->on_close_failed(outcome.error());
  for (Operation<void>* closer : closers) closer->complete(outcome);
  if (closing_in_background_ || !has_handles()) close_in_background();
}

}  // namespace ferry::detail
