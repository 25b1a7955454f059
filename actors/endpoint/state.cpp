#include "actors/endpoint/state.hpp"

#include "actors/context/runtime.hpp"
#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "transports/cuda/mover.hpp"

namespace ferry::detail {

EndpointState::EndpointState(WorkerState& worker, Connection& connection)
    : worker_(worker.shared_from_this()),
      loop_(worker.loop()),
      peer_address_(connection.peer_address),
      peer_context_(connection.peer_context),
      transport_(connection.transport),
      source_(worker.next_source_id(), this),
      session_(peer_address_, *connection.link, std::move(connection.movers), *this,
               {worker.mailbox(),
                source_,
                worker.budgets(),
                worker.context().settings().fetch_grace,
                worker.context().settings().max_message_size,
                {connection.wire_version, connection.own_share, connection.peer_share}},
               worker.keys()),
      quota_(worker.context().settings()),
      dispatcher_(*this, worker, *this, connection.own_share),
      link_(std::move(connection.link)),
      has_adapter_(link_->one_sided() != nullptr),
      socket_(connection.socket.get()),
      heartbeat_(std::move(connection.heartbeat)),
      alarm_([this] { request_turn(); }),
      links_passed_over_(std::move(connection.passed_over)) {}

Result<Endpoint> EndpointState::open_on(WorkerState& worker, Connection connection) {
  const auto self = std::make_shared<EndpointState>(worker, connection);
  if (connection.on_opening) connection.on_opening(self->id());
  // Make the first handle before the endpoint is listed among the worker's children. Otherwise
  // another thread could make and drop the only handle, which would close the endpoint.
  Endpoint first = self->handle();
  if (self->session_.has_lanes()) self->link_->allow_batches();
  auto started = self->link_->start(std::move(connection.socket), self->session_).and_then([&] {
    return worker.children().add(*self);
  });
  if (!started) {
    self->session_.abort(started.error());
    return started.error();
  }
  worker.context().heartbeats().faults().on_connection(*self);
  self->heartbeat_->watch(self->link_->heartbeat(),
                          [weak = self->weak_from_this(), its_loop = Ref<Loop>(worker.loop())] {
                            its_loop->post([weak] {
                              if (const auto endpoint = weak.lock()) endpoint->on_silence();
                            });
                          });
  self->set_progress(worker.find_link_transport(self->transport_)->progress());
  self->run();
  self->loop_.log().debug("connected to {} over {}", self->peer_address_, self->transport_);
  worker.context().runtime().services().on_endpoint_opened(*self);
  return first;
}

StreamReader& EndpointState::stream_reader() {
  if (!stream_reader_) stream_reader_ = std::make_unique<StreamReader>(*this);
  return *stream_reader_;
}

void EndpointState::run() noexcept {
  session_.advance(Clock::now());
  dispatcher_.retry();
  if (session_.refusal()) on_room();
  const TimePoint deadline = session_.deadline();
  if (deadline != TimePoint::max() && (!alarm_.running() || deadline < alarm_.when())) {
    loop_.start(alarm_, deadline);
  }
}

void EndpointState::set_progress(Progress progress) noexcept {
  progress_ = progress;
  apply_progress();
}

void EndpointState::apply_progress() noexcept {
  if (session_.ending()) return;
  const auto path = heartbeat_ ? heartbeat_->path() : InjectedFaults::Path{};
  link_->set_progress(
      {path.sends && progress_.send, path.receives && progress_.receive && !reading_paused_});
}

void EndpointState::pause_reading(bool paused) noexcept {
  if (std::exchange(reading_paused_, paused) != paused) apply_progress();
}

std::uint64_t EndpointState::most_unsettled() const noexcept {
  const Settings& settings = worker_->context().settings();
  return 2 * settings.send_queue_length + WorkerBudgets::announcements_in(settings.receive_budget);
}

bool EndpointState::on_call_frame(const FrameHead& head, Part body) noexcept {
  if (static_cast<FrameKind>(head.kind) != FrameKind::cancel_call)
    return item_senders_.on_frame(head, body);
  Errc reason{};
  if (!take_fields(body, reason)) return false;
  dispatcher_.cancellable_calls().on_given_up(
      head.word, reason == Errc::timed_out ? Errc::timed_out : Errc::cancelled);
  return true;
}

MoverList EndpointState::make_device_movers() {
  gpu_peer_ = worker_->cuda().add_peer(socket_, link_->shares_files(), [this] { request_turn(); });
  return gpu::make_movers(gpu_peer_);
}

gpu::Peer& EndpointState::gpu_peer() {
  session_.movers().add_device_movers();
  return *gpu_peer_;
}

EndpointInfo EndpointState::describe() {
  EndpointInfo info{id(), peer_address_, open_, transport_, {}, links_passed_over_};
  info.authenticated = worker_->context().credentials() != nullptr;
  if (link_) link_->describe(info);
  session_.movers().describe(info);
  Snapshot snapshot;
  session_.add_to_snapshot(Clock::now(), snapshot);
  snapshot.note("handler", fmt::format("has not finished{}", dispatcher_.note_on_limit()),
                dispatcher_.limits().unfinished());
  for (const auto& [lane, waiters] : room_waiters_)
    snapshot.note("writable()", "waits for room in the send queue", waiters.count());
  if (upper_protocol_) upper_protocol_->add_to_snapshot(snapshot);
  info.counters = snapshot.counters;
  info.pending = snapshot.lines();
  info.name = name_;
  return info;
}

std::string EndpointState::peer_text() const {
  return name_.empty() ? peer_address_ : fmt::format("{} ({})", in_quotes(name_), peer_address_);
}

void EndpointState::on_silence() {
  // Read what has arrived first: a worker that was not being driven may have missed the peer's
  // orderly close.
  if (!session_.ending()) link_->drain();
  session_.on_broken(make_error(Errc::peer_lost, "it has sent no heartbeat for {}",
                                format_duration(worker_->context().settings().heartbeat_timeout)));
}

void EndpointState::on_budget_stuck() noexcept {
  const std::string holders = Mailbox::largest_holders(source_);
  loop_.log().warn(
      "{} cannot send, because the receive budget is full and nothing is being taken from it. {}",
      peer_address_,
      holders.empty()
          ? "Actors' mailboxes or other peers' messages fill it"
          : fmt::format("Its messages that wait for a receive or a handler are {}", holders));
}

void EndpointState::wait_for_room(Pending<void>& done, std::optional<LaneId> lane) {
  if (!session_.refusal() && quota_.has_room(lane)) return done.finish({});
  room_waiters_[lane].push_back(done);
  on_room();
}

void EndpointState::on_room() noexcept {
  const auto& refusal = session_.refusal();
  if (refusal) refuses_sends_ = true;
  for (auto next = room_waiters_.begin(); next != room_waiters_.end();) {
    auto& [lane, waiters] = *next;
    if (refusal || quota_.has_room(lane))
      finish_all(waiters, refusal ? Result<void>(*refusal) : Result<void>());
    next = waiters.empty() ? room_waiters_.erase(next) : std::next(next);
  }
}

void EndpointState::on_dropped_send_failed(const Error& error, bool counted) {
  if (!counted) ++dropped_failures_;
  if (std::exchange(dropped_failure_logged_, true)) {
    loop_.log().debug("a send that nobody awaits failed: {}", to_string(error));
  } else {
    loop_.log().warn("a send that nobody awaits failed, and more may follow: {}", to_string(error));
  }
}

void EndpointState::on_dropped_access_failed(const Error& error, bool counted) {
  fail_next_flush(error.within("a remote write whose future was dropped failed"));
  on_dropped_send_failed(error, counted);
}

Result<void> EndpointState::close_after(std::uint64_t count, CountFrom start) {
  const std::uint64_t received = source_.received();
  if (counts_to_close_) {
    return make_error(Errc::invalid_argument, "close_after_n_recv was called before for {}",
                      peer_address_);
  }
  if (start == CountFrom::creation && count < received) {
    return make_error(Errc::invalid_argument,
                      "cannot close after {} receives from {}: {} have finished already", count,
                      peer_address_, received);
  }
  counts_to_close_ = true;
  const std::uint64_t enough = start == CountFrom::now ? received + count : count;
  source_.set_enough(enough);
  if (enough == received) close_in_background();
  return {};
}

// The close waits for a later turn, so that the receiver of the last message can still answer it.
void EndpointState::on_received_enough() noexcept {
  loop_.defer([self = shared_from_this()] { self->close_in_background(); });
}

void EndpointState::start_closing() {
  if (upper_protocol_ && !closing_) upper_protocol_->on_closing();
  if (!closing_.exchange(true)) item_senders_.on_closing();
  // A stopped `ferry top` must not hold up the application.
  constexpr Nanoseconds limit_for_observer = std::chrono::milliseconds(100);
  const Nanoseconds limit = worker_->context().settings().close_timeout;
  session_.close(Clock::now() + (is_observer() ? std::min(limit, limit_for_observer) : limit));
}

// Runs `call` two turns from now. A send that has just failed takes one turn to end, and another to
// report that its future was dropped. The outcome of a close must include that failure.
template <class F>
void EndpointState::after_failures(F call) {
  loop_.defer(
      [self = shared_from_this(), call] { self->loop_.defer([self, call] { call(*self); }); });
}

void EndpointState::close(Operation<void>& done) {
  close_outcome_wanted_ = false;
  if (session_.ending())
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
      loop_.warn(outcome.error().message());
      worker_->on_close_failed(outcome.error());
    }
  }
  worker_->on_endpoint_released(source_.id());
}

void EndpointState::abort() {
  close_outcome_wanted_ = false;
  session_.abort(session_.closed_here("aborted"));
}

void EndpointState::drop_handle() noexcept {
  const std::size_t left = --handles_;
  if (left == 1 && dispatcher_.has_spare_handle() && !outlives_a_handle()) {
    loop_.submit([self = shared_from_this()] { self->loop_.schedule(self->dispatcher_); });
  }
  if (left > 0) return;
  // An open endpoint that was detached stays open. It is released when its connection ends.
  if (kept_open_ && open_) return;
  loop_.submit([self = shared_from_this()] { self->on_last_handle_dropped(); });
}

void EndpointState::on_last_handle_dropped() {
  closes_after_calls_ = !calls_.empty();
  if (!closes_after_calls_) close_in_background();
}

// A message from the peer may have given the application a new handle meanwhile.
void EndpointState::on_last_call_ended() noexcept {
  closes_after_calls_ = false;
  loop_.defer([self = shared_from_this()] {
    if (!self->has_handles() && !(self->kept_open_ && self->open_)) self->on_last_handle_dropped();
  });
}

Result<void> EndpointState::close_outcome() const {
  const std::uint64_t unconfirmed =
      session_.unconfirmed() + (upper_protocol_ ? upper_protocol_->unsent() : 0);
  const std::uint64_t count = unconfirmed + dropped_failures_;
  const auto& ending = session_.ending();
  if (count == 0 || !ending) return {};
  const std::string summary =
      fmt::format("{} message{} to {} not confirmed", count, count == 1 ? "" : "s", peer_address_);
  if (session_.close_timed_out()) {
    return make_error(Errc::timed_out, "{} within the close_timeout of {}", summary,
                      format_duration(worker_->context().settings().close_timeout));
  }
  if (unconfirmed == 0) {
    return make_error(Errc::closed, "{}: sends failed whose futures were dropped", summary);
  }
  return ending->within(summary);
}

void EndpointState::on_close(Function<void(const Error&)> callback) {
  if (ending_reported_) {
    run_close_callback(std::move(callback));
  } else {
    close_callbacks_.push_back(std::move(callback));
  }
}

void EndpointState::wait_for_ending(Pending<void>& done) {
  if (!ending_reported_) return ending_waiters_.push_back(done);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it has been reported.
  const Error& ending = *session_.ending();
  const bool is_clean = ending.code() == Errc::closed || ending.code() == Errc::peer_closed;
  done.finish(is_clean ? Result<void>() : ending);
}

void EndpointState::run_close_callback(Function<void(const Error&)> callback) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only called after the session has ended.
  loop_.defer([&its_loop = loop_, ending = *session_.ending(), callback = std::move(callback)] {
    const auto outcome = guarded("a close callback", [&] { callback(ending); });
    if (!outcome) its_loop.warn(outcome.error().message());
  });
}

void EndpointState::disconnect() noexcept {
  open_ = false;
  link_->close();
  heartbeat_.reset();
}

void EndpointState::on_ended(const Error& ending) noexcept {
  Job::unlink();
  alarm_.stop();
  calls_.close();
  on_room();
  dispatcher_.on_connection_ended();
  dispatcher_.cancellable_calls().cancel_all(ending.code());
  dispatcher_.retry();
  if (upper_protocol_ || dispatcher_.has_spare_handle()) loop_.schedule(dispatcher_);
  if (ending.code() == Errc::protocol_error) {
    loop_.warn(ending.message());
  } else {
    loop_.log().debug("{}", ending.message());
  }
  // The link is destroyed in a later turn, because it may be the caller of this function.
  after_failures([](EndpointState& self) { self.report_ending(); });
  actor_.exit(ending);
}

void EndpointState::report_ending() {
  link_.reset();
  ending_reported_ = true;
  for (auto& callback : std::exchange(close_callbacks_, {}))
    run_close_callback(std::move(callback));
  while (Pending<void>* waiter = ending_waiters_.pop_front()) wait_for_ending(*waiter);
  const auto closers = std::exchange(closers_, {});
  const auto outcome = close_outcome();
  if (!outcome && !closers.empty()) worker_->on_close_failed(outcome.error());
  for (Operation<void>* closer : closers) closer->complete(outcome);
  if (closing_in_background_ || !has_handles()) close_in_background();
}

}  // namespace ferry::detail
