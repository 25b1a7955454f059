#pragma once

#include <cstdint>

#include "actors/caf/introspection.hpp"
#include "protocol/mailbox/label.hpp"

// What nodes tell each other; docs/wire-format.md has the rules. Each packet is one active message:
// `PacketFields`, two ids, a name, the node of each actor that is `elsewhere`, and a CAF message.

namespace ferry::detail {

/// Names one of a route's lanes in one direction. Nothing overtakes a packet of the control lane.
using LaneKey = std::uint64_t;
inline constexpr LaneKey control_lane = 0;
inline constexpr LaneKey last_lane = (LaneKey{1} << 56) - 1;

constexpr Tag packet_id_in(LaneKey lane) noexcept { return Tag(lane << 1).in(actor_channel); }
constexpr LaneKey lane_of_id(Tag id) noexcept { return id.value() >> 1; }

/// A payload of the packet that follows. Its header is an `AttachmentKind`, and a tensor's form.
constexpr Tag attachment_id_in(LaneKey lane) noexcept {
  return Tag(lane << 1 | 1).in(actor_channel);
}
enum class AttachmentKind : std::uint8_t { empty_cell = 1, bytes, tensor };
inline constexpr std::size_t most_attachments = 65536;

enum class PacketKind : std::uint8_t {
  hello = 1,  ///< word: the CAF version. target.id: the largest message taken. sender: the node.
  message,    ///< word: its id.
  watch,      ///< The receiver is to say when `target` exits, and to pass messages on to it.
  release,    ///< The end of a watch.
  down,       ///< sender: the actor that has exited. The message is the reason.
  link,
  unlink,
  consumed,  ///< sender: an actor. word: the cost of the messages that it has got through.

  // word: a serial number. The first three have a name.
  lookup,
  watch_name,
  spawn,
  cancel,
  answer,  ///< The message is an error, or an actor and its interface.

  // From wire version 2 on.
  open_lane,   ///< target.id: the lane.
  close_lane,  ///< target.id: a lane whose packets have all been read.
  after,       ///< Its lane goes on once `word` packets of the lane `target.id` have been read.
  sync,        ///< word: how many packets its lane has had, with this one.
  synced,      ///< target.id: a lane. word: that of the `sync` that was read there.
  abandon,     ///< sender: a requester. Bit n of target.id: it has given up request `word` + n.
};

/// Where an actor that a packet names lives.
enum class ActorLocation : std::uint8_t { nowhere, as_expected, elsewhere };

/// The target's id and the sender's follow, in seven bits to a byte. So
/// a small message is one cache line of a ring.
struct [[gnu::packed]] PacketFields {
  PacketKind kind;
  ActorLocation target_at;  ///< Expected at the packet's receiver.
  ActorLocation sender_at;  ///< Expected at the packet's sender.
  std::uint8_t name_size;
  std::uint64_t word;
  std::uint32_t attachments;
};

/// An actor, in a packet or a table. The node is left empty where it is the expected one.
struct ActorKey {
  caf::actor_id id = 0;
  caf::node_id node = {};

  friend bool operator==(const ActorKey& left, const ActorKey& right) {
    return left.id == right.id && left.node == right.node;
  }

  struct Hash {
    std::size_t operator()(const ActorKey& key) const noexcept { return key.id; }
  };
};

/// Stands for a whole node.
inline constexpr caf::actor_id node_actor_id = ~caf::actor_id{0};

inline constexpr std::uint64_t caf_wire_version =
    std::uint64_t{CAF_MAJOR_VERSION} << 32 | CAF_MINOR_VERSION;

/// A message counts as its bytes plus this. A node may have a window of them, and one more, on
/// their way to one actor or in its mailbox.
inline constexpr std::uint64_t actor_message_overhead = 256;
inline constexpr std::uint64_t actor_window = std::uint64_t{4} << 20;

/// An answer, an exit or a down message: its actor may handle nothing else until it has that.
inline bool needs_no_room(caf::message_id id, const caf::message& message) {
  return id.is_response() || is_exit_or_down(message);
}

/// The same for a request and its answer.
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
