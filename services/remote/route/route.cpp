#include "services/remote/route/route.hpp"

#include "actors/context/runtime.hpp"
#include "actors/endpoint/messages/send_operation.hpp"
#include "core/config/units.hpp"
#include "services/remote/requester.hpp"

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

bool Route::on_incoming(Incoming& incoming) {
  burst.end();
  const Buffer& data = incoming.packet;
  // The hello must come first, and only once. Before it, a handle in a packet would make a proxy
  // whose node is unknown to the route.
  if (data.empty() || data.device() != Device() ||
      (data.bytes()[0] == static_cast<std::byte>(PacketKind::hello)) ==
          static_cast<bool>(peer_node))
    return false;
  Packet packet;
  const auto read = read_packet(data.bytes(), imports.registry(), incoming.attachments, packet);
  imports.after_reading();
  return (read || read.error().code() != Errc::protocol_error) && on_packet(packet, read, incoming);
}

// False if it breaks the protocol.
bool Route::on_packet(Packet& packet, const Result<void>& read, const Incoming& incoming) {
  switch (packet.kind) {
    case PacketKind::hello: return on_hello(packet);
    case PacketKind::message: on_message(packet, read, incoming); break;
    case PacketKind::watch:
      exports.on_watch(packet.target);
      name_client.on_claimed(packet.target);
      break;
    case PacketKind::release: exports.on_release(packet.target); break;
    case PacketKind::down: on_down(packet, read); break;
    case PacketKind::link:
    case PacketKind::unlink: on_link(packet); break;
    case PacketKind::consumed:
      if (Import* import = imports.find(packet.sender)) outbox.on_consumed(*import, packet.word);
      break;
    case PacketKind::lookup:
    case PacketKind::watch_name:
    case PacketKind::spawn: name_client.on_query(packet, read); break;
    case PacketKind::cancel: name_client.on_cancel(packet.word); break;
    case PacketKind::answer: name_client.on_answer(packet, read); break;
    case PacketKind::open_lane:
    case PacketKind::close_lane:
    case PacketKind::after:
    case PacketKind::sync: return incoming_lanes.on_packet(packet, incoming.lane);
    case PacketKind::synced: outgoing_lanes.on_synced(packet.target.id, packet.word); break;
    case PacketKind::abandon: on_abandon(packet); break;
    case PacketKind::lost: lost_connections.on_lost(packet.word); break;
    case PacketKind::drain: on_drain(packet); break;
    case PacketKind::drained: node->handovers.on_drained(packet.word); break;
    case PacketKind::locate: locator.on_locate(packet); break;
    case PacketKind::located: locator.on_located(packet); break;
    default: return false;
  }
  return true;
}

// A different version of CAF ends only the route. The connection stays usable for other traffic.
bool Route::on_hello(const Packet& packet) {
  if (packet.word != caf_wire_version) {
    end(make_error(Errc::unsupported, "{} has CAF {}.{} and this node {}, whose messages differ",
                   peer_name, packet.word >> 32, packet.word & 0xffff'ffff, caf_version()));
    return true;
  }
  if (!packet.sender.node) return false;
  peer_limit_ = packet.target.id;
  peer_node = packet.sender.node;
  peer_serial = packet.sender.id;
  if (peer_node != node->id) {
    for (const std::uint64_t lost : node->routes.add(shared_from_this()))
      lost_connections.tell(lost);
  }
  node->review_proxies_of(peer_node);
  finish_all<void>(hello_waiters_, {});
  name_client.on_hello();
  return true;
}

void Route::on_message(Packet& packet, const Result<void>& read, const Incoming& incoming) {
  const auto id = caf::make_message_id(packet.word);
  // CAF's streams need state on both sides that a route does not carry.
  if (id.category() != caf::message_id::normal_message_category &&
      id.category() != caf::message_id::urgent_message_category)
    return;
  caf::strong_actor_ptr sender = imports.resolve(packet.sender);
  const auto failure = [&] {
    return read.error().within("a message reached its node over the connection to " + peer_name +
                               ", and failed");
  };
  if (id.is_response()) {
    if (!read) packet.message = caf::make_message(to_caf_error(failure()));
    on_answer(packet, std::move(sender), incoming);
    return give_way_to_receiver();
  }
  if (id.is_request() && sender && (packet.sender.node || !imports.find(packet.sender))) {
    if (Proxy* elsewhere = as_proxy(sender)) elsewhere->answer_routes.add(id, shared_from_this());
    // The request may have gone out by this route and been delegated back, so it is no longer open.
    requests.take(key_of(sender), id);
  }
  auto target = exports.find(packet.target);
  if (read && target) [[likely]] {
    const bool is_usual = reorder_buffer.empty() && !Marker::is_in(packet.message);
    Delivery delivery{sender, id, content_of(std::move(packet.message)), incoming.lane,
                      incoming.cost};
    is_usual ? deliveries.add(packet.target, target, std::move(delivery))
             : reorder_buffer.add(packet.target, target, std::move(delivery));
    give_way_to_receiver();
    if (is_usual && is_plain(id) && incoming.attachments.empty())
      burst.begin(packet, incoming.lane, std::move(sender), std::move(target));
    return;
  }
  exports.on_consumed(packet.target, incoming.cost);
  if (!read) {
    if (!id.is_request()) loop->warn(failure().message());
    bounce(sender, id, to_caf_error(failure()));
  } else if (id.is_request()) {
    const bool unreachable = packet.target.node && !node->routes.find(packet.target.node).route;
    bounce(sender, id,
           unreachable ? caf::error(caf::exit_reason::remote_link_unreachable)
                       : caf::error(caf::sec::request_receiver_down));
  } else if (Marker::is_in(packet.message) && !packet.target.node) {
    reorder_buffer.add(packet.target, node->system.registry().get(packet.target.id),
                       {sender, id, content_of(std::move(packet.message)), incoming.lane, 0});
  }
}

void Route::on_answer(Packet& packet, caf::strong_actor_ptr sender, const Incoming& incoming) {
  const auto id = caf::make_message_id(packet.word);
  const auto requester = requests.take(packet.target, id);
  if (!requester) return;
  // The answer to a `ferry::request` goes to a future and not a mailbox, so it skips flow control.
  if (is_requester_of_a_worker(requester))
    return deliver(requester, std::move(sender), id, std::move(packet.message));
  reorder_buffer.add(
      packet.target, requester,
      {std::move(sender), id, content_of(std::move(packet.message)), incoming.lane, incoming.cost});
}

void Route::on_abandon(const Packet& packet) {
  const auto requester =
      node->find(packet.sender.node ? packet.sender.node : peer_node, packet.sender.id);
  if (Proxy* proxy = as_proxy(requester))
    proxy->answer_routes.abandon({proxy->id(), proxy->node()}, {packet.word, packet.target.id});
}

// The link is made from the sender's side, so that it is passed on to another node only if the
// target is itself a proxy.
void Route::on_link(const Packet& packet) {
  const auto target = exports.find(packet.target);
  const auto sender = imports.resolve(packet.sender);
  if (!target || !sender) return;
  packet.kind == PacketKind::link ? linkable(sender).link_to(target->address())
                                  : linkable(sender).unlink_from(target->address());
}

void Route::on_down(const Packet& packet, const Result<void>& read) {
  const Import* import = imports.find(packet.sender);
  if (import == nullptr) return;
  caf::error reason = caf::exit_reason::unknown;
  if (!read) reason = to_caf_error(read.error().within("the actor's exit reason"));
  if (packet.message.match_elements<caf::error>()) reason = packet.message.get_as<caf::error>(0);
  reorder_buffer.after_all_from(
      import->proxy.ctrl(), [this, key = packet.sender, reason] { imports.on_down(key, reason); });
}

void Route::on_drain(const Packet& packet) {
  const auto sender =
      node->find(packet.sender.node ? packet.sender.node : peer_node, packet.sender.id);
  reorder_buffer.after_all_from(
      sender, [this, token = packet.word] { tell({PacketKind::drained, {}, {}, token}); });
}

}  // namespace ferry::detail
