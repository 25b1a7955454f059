// What a route does with each kind of packet that it reads.

#include "services/remote/requester.hpp"
#include "services/remote/route/route.hpp"

namespace ferry::detail {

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
