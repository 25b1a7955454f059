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
      answers(endpoint.worker().context().settings(), node->answers_waiting),
      burst(*this, !endpoint.worker().is_local()),
      local_node_(node->system.node()),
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
                 {0, route->node->system.node()},
                 caf_wire_version});
    if (!endpoint.is_open()) endpoint.loop().schedule(endpoint.dispatcher());
  }
  auto route = static_cast<Route*>(endpoint.upper_protocol())->shared_from_this();
  if (const auto& ending = route->ending_) return *ending;
  return route;
}

ActorKey Route::key_of(const caf::strong_actor_ptr& actor) const {
  if (!actor) return {};
  return {actor->id(), is_local(actor) ? caf::node_id() : actor->node()};
}

Result<std::vector<Attachment>> Route::take_within_limit(PacketWriter& writer) const {
  const std::uint64_t size = writer.bytes().size();
  if (size <= peer_limit_ && !writer.has_attachments()) return std::vector<Attachment>();
  auto attachments = size <= peer_limit_ ? writer.take_attachments(peer_limit_ - size)
                                         : make_error(Errc::truncated, "it has {} bytes", size);
  if (attachments) return attachments;
  return attachments.error().within(fmt::format(
      "the message is past the peer's max_actor_message of {}", format_size(peer_limit_)));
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
  const bool unused =
      imports.empty() && exports.empty() && name_client.empty() && outgoing_lanes.empty();
  requests.sweep(unused);
  if (unused && requests.empty()) return handle_.reset();
  loop->start(next_sweep_, Clock::now() + sweep_interval);
}

void Route::on_drained() noexcept {
  if (const auto& ending = has_ended() ? std::nullopt : endpoint_->session().ending()) end(*ending);
}

void Route::end(const Error& ending) {
  const auto alive = shared_from_this();
  burst.end();
  {
    const std::lock_guard lock(ending_mutex_);
    ending_ = ending;
  }
  endpoint_ = nullptr;
  next_sweep_.stop();
  incoming_lanes.clear();
  outgoing_lanes.clear();
  deliveries.release_all();
  name_client.end(ending);
  requests.fail_all(to_caf_error(ending));
  imports.terminate_all();
  exports.clear();
  handle_.reset();
}

void Route::on_active_message(ActiveMessage& message) {
  if (has_ended() || burst.try_add(message)) return;
  burst.end();
  if (incoming_lanes.on_active_message(message) || has_ended()) return;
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
      if (Proxy* proxy = imports.find(packet.sender)) outbox.on_consumed(*proxy, packet.word);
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
  if (id.is_request() && sender && !imports.find(packet.sender)) {
    if (Proxy* elsewhere = as_proxy(sender)) elsewhere->answer_by(id, shared_from_this());
    // The request may have gone out by this route and been delegated back, so it is no longer open.
    requests.take(key_of(sender), id);
  }
  auto target = exports.find(packet.target);
  if (read && target) [[likely]] {
    deliveries.add(
        packet.target, target,
        {sender, id, content_of(std::move(packet.message)), incoming.lane, incoming.cost});
    give_way_to_receiver();
    if (is_plain(id) && incoming.attachments.empty())
      burst.begin(packet, incoming.lane, std::move(sender), std::move(target));
    return;
  }
  exports.on_consumed(packet.target, incoming.cost);
  if (!read) {
    if (!id.is_request()) loop->warn(failure().message());
    bounce(sender, id, to_caf_error(failure()));
  } else if (id.is_request()) {
    bounce(sender, id, caf::sec::request_receiver_down);
  }
}

void Route::on_answer(Packet& packet, caf::strong_actor_ptr sender, const Incoming& incoming) {
  const auto id = caf::make_message_id(packet.word);
  const auto requester = requests.take(packet.target, id);
  if (!requester) return;
  // The answer to a `ferry::request` goes to a future and not a mailbox, so it skips flow control.
  if (is_requester_of_a_worker(requester))
    return deliver(requester, std::move(sender), id, std::move(packet.message));
  deliveries.add(
      packet.target, requester,
      {std::move(sender), id, content_of(std::move(packet.message)), incoming.lane, incoming.cost});
}

void Route::on_abandon(const Packet& packet) {
  const auto requester =
      node->find(packet.sender.node ? packet.sender.node : peer_node, packet.sender.id);
  if (Proxy* proxy = as_proxy(requester)) proxy->abandon({packet.word, packet.target.id});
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
  Proxy* proxy = imports.find(packet.sender);
  if (proxy == nullptr) return;
  deliveries.release_from(proxy->ctrl());
  if (!read)
    return imports.terminate(*proxy, to_caf_error(read.error().within("the actor's exit reason")));
  imports.terminate(*proxy, packet.message.match_elements<caf::error>()
                                ? packet.message.get_as<caf::error>(0)
                                : caf::exit_reason::unknown);
}

}  // namespace ferry::detail
