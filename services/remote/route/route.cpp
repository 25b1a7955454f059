#include "services/remote/route/route.hpp"

#include "actors/context/runtime.hpp"
#include "actors/endpoint/messages/send_operation.hpp"
#include "core/config/units.hpp"

namespace ferry::detail {
namespace {

constexpr std::chrono::milliseconds sweep_interval{500};

/// The smallest `max_message_size` that a peer can have.
constexpr std::size_t never_refused = std::size_t{64} << 10;

// Reports a packet or an attachment that could not be sent. There is nothing to do if the
// connection is ending, since that is reported by itself. Nor is there for an attachment of a
// request or an answer: the peer finds it missing, and fails the message.
void on_send_failed(EndpointState& endpoint, Tag id, const Error& reason,
                    const Transmission* transmission) {
  const bool rejected = reason.code() != Errc::out_of_memory;
  if (endpoint.session().refusal() && reason.code() != Errc::truncated) return;
  if (transmission == nullptr) {
    const Error failure = reason.within("a message to an actor failed");
    endpoint.on_dropped_send_failed(failure, !rejected);
    endpoint.fail_next_flush(failure);
  } else if (id == packet_id_in(lane_of_id(id))) {
    transmission->on_refused(reason);
  }
}

}  // namespace

Route::Route(EndpointState& endpoint, std::shared_ptr<Node> its_node)
    : loop(endpoint.loop()),
      node(std::move(its_node)),
      peer_name(endpoint.peer_address()),
      most_backlog(endpoint.worker().context().settings().send_queue_bytes),
      most_received(endpoint.worker().context().settings().max_actor_message),
      peer_context(endpoint.peer_context()),
      has_own_thread(!endpoint.worker().is_local()),
      serial(node->unique_number()),
      answers(endpoint.worker().context().settings(), node->answers_waiting),
      burst(*this, has_own_thread),
      any_thread_endpoint_(endpoint.weak_from_this()),
      endpoint_(&endpoint),
      next_sweep_([this] { post([this] { sweep(); }); }),
      peer_limit_(most_received),
      has_lanes_(endpoint.session().has_lanes()) {}

Result<std::shared_ptr<Route>> Route::of(EndpointState& endpoint) {
  if (!endpoint.upper_protocol()) {
    const auto runtime = endpoint.worker().context().runtime_if_any();
    if (!runtime || endpoint.worker().is_torn_down()) return worker_stopped_error();
    const auto route = std::make_shared<Route>(endpoint, Node::of(*runtime));
    endpoint.attach(route);
    route->tell({PacketKind::hello,
                 {route->peer_limit_},
                 {route->has_lanes_ ? route->serial : 0, route->node->id},
                 caf_wire_version});
    if (!endpoint.is_open()) endpoint.loop().schedule(endpoint.dispatcher());
  }
  auto route = static_cast<Route*>(endpoint.upper_protocol())->shared_from_this();
  if (const auto& ending = route->ending_) return *ending;
  return route;
}

bool Route::is_usable() const noexcept {
  const auto endpoint = lost_ ? nullptr : any_thread_endpoint_.lock();
  return endpoint && endpoint->is_usable();
}

std::optional<Endpoint> Route::usable_endpoint() const {
  const auto endpoint = any_thread_endpoint_.lock();
  return endpoint && is_usable() ? std::optional(endpoint->handle()) : std::nullopt;
}

void Route::abort(const Error& reason) {
  post([this, reason] {
    if (is_open()) endpoint_->session().abort(reason);
  });
}

void Route::after_end(Function<void()> then) {
  post([this, then = std::move(then)]() mutable {
    has_ended() ? then() : end_waiters_.push_back(std::move(then));
  });
}

Future<void> Route::greeted() {
  const auto begin = [self = shared_from_this()](Pending<void>& done) {
    if (const auto& ending = self->ending_) return done.finish(*ending);
    self->peer_node ? done.finish({}) : self->hello_waiters_.push_back(done);
  };
  return launch<Pending<void>>(*loop, begin, "the wait for the node's hello");
}

void Route::give_up_relay(const Import& import, const caf::error& reason) {
  if (imports.find(import.key) != &import) return;
  tell({PacketKind::release, import.key});
  imports.lose(import.key, reason);
}

Result<std::vector<Attachment>> Route::take_within_limit(PacketWriter& writer) const {
  const std::uint64_t size = writer.bytes().size();
  if (size <= peer_limit_ && !writer.has_attachments()) return std::vector<Attachment>();
  auto attachments = size <= peer_limit_ ? writer.take_attachments(peer_limit_ - size)
                                         : make_error(Errc::truncated, "it has {} bytes", size);
  if (attachments) return attachments;
  return past_limit(attachments.error());
}

Error Route::past_limit(const Error& size) const {
  return size.within(fmt::format("the message is past the peer's max_actor_message of {}",
                                 format_size(peer_limit_)));
}

caf::error Route::ending_for_requests() const {
  // The session ends before the route, which lasts until all that had arrived is delivered. So ask
  // the session first.
  if (loop->is_current() && !has_ended()) {
    if (const auto& refusal = endpoint_->session().refusal()) return to_caf_error(*refusal);
  }
  const std::lock_guard lock(ending_mutex_);
  return ending_ ? to_caf_error(*ending_) : caf::error(caf::sec::request_receiver_down);
}

Result<void> Route::try_tell(const Packet& packet, const std::function<LaneKey()>& pick_lane) {
  if (!is_open()) return {};
  PacketWriter writer;
  FERRY_TRY(writer.write(node->system, packet));
  FERRY_TRY(auto attachments, take_within_limit(writer));
  const LaneKey lane = pick_lane();
  if (!attachments.empty() || !is_open() || !try_send(lane, writer.bytes()))
    send(lane, attachments, Bytes::copy_of(writer.bytes()));
  if (is_open() && writer.bytes().size() <= never_refused) endpoint_->session().on_own_message();
  return {};
}

void Route::tell(const Packet& packet, LaneKey lane) {
  static_cast<void>(try_tell(packet, [lane] { return lane; }));
}

void Route::tell_down(const ActorKey& actor, const caf::error& reason) {
  const auto tell = [&](const caf::error& told) {
    return try_tell({PacketKind::down, {}, actor, 0, {}, caf::make_message(told)},
                    [&] { return outgoing_lanes.for_down(actor); })
        .ok();
  };
  // The reason may hold a value that cannot be serialized. Then send its code and its text.
  if (!tell(reason)) tell(to_caf_error(from_caf_error(reason)));
}

void Route::send_bytes(Tag id, std::span<const std::byte> header, Bytes data,
                       const std::shared_ptr<Transmission>& transmission) {
  const Contents contents(Spaces::into(Space::active, id), Access::state(data), header);
  if (endpoint_->session().try_send(contents))
    return endpoint_->worker().drop_later(std::move(data));
  SendOperation<Bytes, Error>::send_here(*endpoint_, contents, std::move(data))
      .then([endpoint = share_endpoint(), id, transmission](const Result<void>& sent) {
        if (!sent) on_send_failed(*endpoint, id, sent.error(), transmission.get());
      })
      .detach();
}

void Route::send(LaneKey lane, std::vector<Attachment>& attachments, Bytes packet,
                 const std::shared_ptr<Transmission>& transmission) {
  if (!is_open()) return;
  for (Attachment& attachment : attachments) {
    send_bytes(attachment_id_in(lane), ByteSpan(attachment.header).get(),
               std::move(attachment.data), transmission);
  }
  send_bytes(packet_id_in(lane), {}, std::move(packet), transmission);
}

void Route::keep_open() {
  if (has_ended() || handle_) return;
  handle_ = endpoint_->handle();
  loop->start(next_sweep_, Clock::now() + sweep_interval);
}

// Runs periodically to find unused handles, because CAF reports that the last handle to an actor
// has gone only by destroying the actor.
void Route::sweep() {
  if (has_ended()) return;
  answers.age();
  outbox.sweep();
  outgoing_lanes.sweep();
  imports.sweep();
  exports.sweep();
  locator.sweep();
  const bool unused = imports.empty() && exports.empty() && name_client.empty() &&
                      outgoing_lanes.empty() && reorder_buffer.empty();
  requests.sweep(unused);
  if (unused && requests.empty()) return handle_.reset();
  loop->start(next_sweep_, Clock::now() + sweep_interval);
}

void Route::on_drained() noexcept {
  if (has_ended() || !endpoint_->session().ending()) return;
  const auto alive = shared_from_this();
  lost_connections.release_all();
  if (const auto& ending = has_ended() ? std::nullopt : endpoint_->session().ending()) end(*ending);
}

void Route::end(const Error& ending) {
  const auto alive = shared_from_this();
  burst.end();
  reorder_buffer.release_all();
  {
    const std::lock_guard lock(ending_mutex_);
    ending_ = ending;
  }
  endpoint_ = nullptr;
  lost_connections.release_all();
  next_sweep_.stop();
  incoming_lanes.clear();
  outgoing_lanes.clear();
  deliveries.release_all();
  leave_routing_table(ending);
  finish_all<void>(hello_waiters_, ending);
  name_client.end(ending);
  requests.fail_all(to_caf_error(ending));
  imports.on_route_ended();
  node->handovers.on_route_ended(*this);
  exports.clear();
  if (peer_node) node->review_proxies_of(peer_node);
  for (const auto& waiter : std::exchange(end_waiters_, {})) waiter();
  handle_.reset();
}

// Call it before anyone hears of the ending, so that what they send next is behind the `lost`.
void Route::leave_routing_table(const Error& ending) {
  lost_ = true;
  if (!peer_node) return;
  const bool peer_may_not_know = has_lanes_ && ending.code() != Errc::peer_closed;
  node->routes.remove(*this, peer_may_not_know);
  if (ending.code() == Errc::peer_lost) node->report_loss(peer_node);
  if (!peer_may_not_know) return;
  for (const auto& other : node->routes.all_direct(peer_node))
    other->post([&other = *other, lost = serial] { other.lost_connections.tell(lost); });
}

void Route::on_active_message(ActiveMessage& message) {
  if (has_ended() || burst.try_add(message)) return;
  burst.end();
  lost_connections.is_paused() ? lost_connections.keep(message)
                               : read(message.id, message.header.bytes(), std::move(message.data));
}

void Route::read(Tag id, std::span<const std::byte> header, Buffer data) {
  if (incoming_lanes.on_active_message(id, header, std::move(data)) || has_ended()) return;
  const Error failure =
      make_error(Errc::protocol_error,
                 "{} sent an actor packet that is malformed or past max_actor_message", peer_name);
  endpoint_->session().abort(failure);
  end(failure);
}

}  // namespace ferry::detail
