#include "services/remote/outgoing_message.hpp"

#include <limits>

#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"
#include "core/memory/buffer.hpp"

namespace ferry::detail {

OutgoingMessage OutgoingMessage::describing(caf::strong_actor_ptr sender, caf::message_id id,
                                            const caf::message& message) {
  OutgoingMessage outgoing;
  outgoing.urgent = needs_no_room(id, message);
  outgoing.is_marker = outgoing.urgent && !id.is_response() && !is_exit_or_down(message);
  outgoing.waits_for_all =
      outgoing.urgent && !sender &&
      (outgoing.is_marker || (message.match_elements<caf::exit_msg>() &&
                              message.get_as<caf::exit_msg>(0).reason != caf::exit_reason::kill));
  outgoing.id = id;
  outgoing.sender = std::move(sender);
  return outgoing;
}

Result<void> OutgoingMessage::write(caf::actor_system& system, const Packet& from) {
  PacketWriter writer;
  FERRY_TRY(writer.write(system, from));
  FERRY_TRY(Buffer copy, try_copy_of(writer.bytes()));
  FERRY_TRY(attachments, writer.take_attachments(std::numeric_limits<std::uint64_t>::max()));
  packet = std::move(copy).freeze();
  set_cost(packet.size());
  return {};
}

void OutgoingMessage::set_cost(std::size_t packet_size) noexcept {
  cost = packet_size + actor_message_overhead;
  for (const Attachment& attachment : attachments)
    cost += attachment.data.size() + actor_message_overhead;
}

bool bounce(const caf::strong_actor_ptr& sender, caf::message_id id, const caf::error& reason) {
  if (!sender || id.is_response()) return false;
  deliver(sender, nullptr, id.is_request() ? id.response_id() : caf::make_message_id(),
          caf::make_message(reason));
  return true;
}

Error backlog_is_full(std::uint64_t limit) {
  return make_error(Errc::queue_full,
                    "the send_queue_bytes of {} wait for it; await ferry::writable",
                    format_size(limit));
}

}  // namespace ferry::detail
