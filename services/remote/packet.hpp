#pragma once

#include <cstdint>

#include "actors/caf/introspection.hpp"
#include "protocol/mailbox/label.hpp"
#include "services/remote/routing/marker.hpp"

// The packets that nodes exchange for remote actors; docs/wire-format.md has the rules. Each packet
// is one active message. It holds `PacketFields`, the target's and the sender's ids, a name, the
// node id of each actor that is `elsewhere`, and a CAF message.

namespace ferry::detail {

/// Names one of a route's lanes in one direction. Nothing overtakes a packet of the control lane.
using LaneKey = std::uint64_t;
inline constexpr LaneKey control_lane = 0;
inline constexpr LaneKey last_lane = (LaneKey{1} << 56) - 1;

constexpr Tag packet_id_in(LaneKey lane) noexcept { return Tag(lane << 1).in(actor_channel); }
constexpr LaneKey lane_of_id(Tag id) noexcept { return id.value() >> 1; }

/// The id under which a packet's attachments are sent, ahead of it. Each has an `AttachmentKind` as
/// its header, followed for a tensor by its type and shape.
constexpr Tag attachment_id_in(LaneKey lane) noexcept {
  return Tag(lane << 1 | 1).in(actor_channel);
}
enum class AttachmentKind : std::uint8_t { empty_cell = 1, bytes, tensor };
inline constexpr std::size_t most_attachments = 65536;

enum class PacketKind : std::uint8_t {
  hello = 1,  ///< word: the CAF version. target.id: the largest message taken. sender: the node,
              ///< and from wire version 2 on its serial number for this connection.
  message,    ///< word: CAF's message id.
  watch,      ///< Asks the receiver to pass messages on to `target`, and to report its exit.
  release,    ///< The end of a watch.
  down,       ///< sender: the actor that has exited. The message is the reason.
  link,
  unlink,
  consumed,  ///< sender: an actor. word: the cost of the messages that it has handled.

  // word: a serial number. The first three have a name.
  lookup,
  watch_name,
  spawn,  ///< target.id: 1 to link the actor to the node that asks.
  cancel,
  answer,  ///< The message is an error, or an actor and its interface.

  // From wire version 2 on.
  open_lane,   ///< target.id: the lane.
  close_lane,  ///< target.id: a lane whose packets have all been read.
  after,       ///< Its lane goes on once `word` packets of the lane `target.id` have been read.
  sync,        ///< word: how many packets its lane has had, with this one.
  synced,      ///< target.id: a lane. word: that of the `sync` that was read there.
  abandon,     ///< sender: a requester. Bit n of target.id: it has given up request `word` + n.
  lost,        ///< word: the serial number of another connection, which has ended.
  drain,       ///< sender: an actor. Asks for `drained` once its messages are in their mailboxes.
  drained,     ///< word: that of a `drain`, or the token of an end marker.
  locate,      ///< target.node: the node whose address is wanted. word: how many relays are left.
  located,     ///< sender.node: that node. The message is its worker address.
};

/// Where an actor that a packet names lives.
enum class ActorLocation : std::uint8_t { nowhere, as_expected, elsewhere };

/// The fixed start of every packet. The target's and the sender's ids follow as LEB128, so that a
/// small message fits in one cache line of a ring.
struct [[gnu::packed]] PacketFields {
  PacketKind kind;
  ActorLocation target_at;  ///< `as_expected` means on the node that receives the packet.
  ActorLocation sender_at;  ///< `as_expected` means on the node that sends the packet.
  std::uint8_t name_size;
  std::uint64_t word;
  std::uint32_t attachments;
};

/// Names an actor, in a packet or a table. `node` is empty if the actor is where it is expected:
/// see `PacketFields`.
struct ActorKey {
  caf::actor_id id = 0;
  caf::node_id node = {};

  friend bool operator==(const ActorKey& left, const ActorKey& right) {
    return left.id == right.id && is_same_node(left.node, right.node);
  }

  struct Hash {
    std::size_t operator()(const ActorKey& key) const noexcept { return key.id; }
  };
};

/// The id of the pseudo-actor that stands for a whole node.
inline constexpr caf::actor_id node_actor_id = ~caf::actor_id{0};

inline constexpr std::uint64_t caf_wire_version =
    std::uint64_t{CAF_MAJOR_VERSION} << 32 | CAF_MINOR_VERSION;

/// The cost of a message is its size plus this overhead, for itself and for each attachment. One
/// node may have `actor_window` of cost, and one message more, on the way to one actor or in its
/// mailbox.
inline constexpr std::uint64_t actor_message_overhead = 256;
inline constexpr std::uint64_t actor_window = std::uint64_t{4} << 20;

/// Whether a message is exempt from the window: an answer, an exit or a down message, because its
/// actor may handle nothing else until it gets it, or a marker, behind which those can wait.
inline bool needs_no_room(caf::message_id id, const Content& message) {
  return id.is_response() || is_exit_or_down(message) ||
         (!id.is_request() && Marker::is_in(message));
}

/// A plain message is neither a request nor an answer.
inline bool is_plain(caf::message_id id) { return !id.is_request() && !id.is_response(); }

/// The number that a request and its answer share.
inline std::uint64_t request_number(caf::message_id id) { return id.request_id().integer_value(); }

struct Packet {
  PacketKind kind{};
  ActorKey target = {};
  ActorKey sender = {};
  std::uint64_t word = 0;
  std::string name = {};
  caf::message message = {};
};

}  // namespace ferry::detail
