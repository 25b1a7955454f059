#pragma once

#include "services/remote/codec.hpp"
#include "services/remote/route/transmission.hpp"

namespace ferry::detail {

/// A serialized message on its way to the endpoint.
struct OutgoingMessage {
  /// Sets all but the packet, the attachments and the cost.
  static OutgoingMessage describing(caf::strong_actor_ptr sender, caf::message_id id,
                                    const caf::message& message);

  /// Serializes `from` into this, however large it is.
  Result<void> write(caf::actor_system& system, const Packet& from);

  void set_cost(std::size_t packet_size) noexcept;
  /// The bytes that count against the receiver's `max_actor_message`.
  [[nodiscard]] std::uint64_t size() const noexcept {
    return cost - actor_message_overhead * (1 + attachments.size());
  }

  Bytes packet;
  std::vector<Attachment> attachments;
  caf::strong_actor_ptr sender;
  caf::message_id id;
  std::uint64_t cost = 0;
  std::shared_ptr<Transmission> transmission;  ///< For a request or an answer.

  /// An answer, an exit or a down message, or a marker. It ignores the window, and waits only
  /// behind messages of its own sender.
  bool urgent = false;
  /// A marker or an exit with no sender, other than a kill, waits behind everyone's messages.
  bool waits_for_all = false;
  bool is_marker = false;
};

/// Sends `reason` to the sender of a failed message, as CAF does for an unexpected one. False if
/// there is nobody to tell.
bool bounce(const caf::strong_actor_ptr& sender, caf::message_id id, const caf::error& reason);

/// The error for a message to an actor that already has `limit` bytes waiting for it.
Error backlog_is_full(std::uint64_t limit);

}  // namespace ferry::detail
