#pragma once

#include <cstdint>
#include <cstring>
#include <span>

#include "protocol/mailbox/lane.hpp"
#include "transports/cuda/ipc_descriptor.hpp"
#include "transports/frame.hpp"
#include "transports/mover.hpp"
#include "transports/verbs/one_sided.hpp"

// The frames; docs/wire-format.md has the rules. Each side numbers its messages from
// 0 in the order that it sends or announces them, and other frames name a message by that number.

namespace ferry::detail {

enum class FrameKind : std::uint8_t {
  // From a message's sender.
  eager = 1,           ///< Plus the tag's scope. channel, word: the tag. Body: the payload.
  eager_labelled = 8,  ///< channel, word: the tag. Body: `LabelFields`, the header, the payload.
  announce,            ///< channel, word: the tag. Body: `Announcement`, `LabelFields`, the header.
  chunk,               ///< word: the message. Body: the next part of its payload.
  revoke,              ///< word: the message, which its sender has cancelled.
  flush,               ///< word: a count of flushes.
  close,               ///< No more messages follow.
  abort,
  // From its receiver.
  fetch,    ///< word: the message, to be sent in chunks. Body: how many bytes, as 64 bits. A
            ///< `RemoteKey` may follow, and then a `Capabilities`.
  taken,    ///< word: the message, which a mover has carried.
  decline,  ///< word: the message, which will not be taken. Body: `Refusal`; a failure if rejected.
  credit,   ///< word: the largest payload that may be pushed. Body: `Credit`.
  ack,      ///< word: the last flush seen. Body: `Ack`.

  // Remote memory; see memory_frames.hpp.
  open,
  put,
  get,
  atomic,
  forget,
  nudge,
  got,
  done,
  denied,
  revoked,

  // GPU memory; see transports/cuda/peer.hpp.
  lend,      ///< word: a message that was fetched. Body: `Lending`, in place of its next chunks.
  copied,    ///< word: that message. Body: 8 bits, 1 if the loan was copied and 0 to stage it.
  unmap,     ///< word: a buffer id.
  unmapped,  ///< word: a buffer id.

  placed,  ///< word: a message. Body: how many of its next bytes were written in place, as 64 bits.
  help,    ///< word: a message that is being pulled from its end. Chunks go from its start until
           ///< `taken`.

  // From version 2.
  lane_request,   ///< word: a lane that needs credit. Body: a number for this request, as 64 bits.
  lane_credit,    ///< word: that lane. Body: `LaneCredit`.
  lane_release,   ///< word: a lane. Its sender gives up the lane's credit, and what is on its way.
  credit_return,  ///< Body: the `Credit` that an idle sender gives back.
  ping,
  pong,

  /// Kinds from here to `last_optional` are skipped by a side that does not know them.
  first_optional = 96,
  last_optional = 127,
};

/// What the two sides of a connection have settled in their hellos.
struct Agreement {
  [[nodiscard]] constexpr bool has_lanes() const noexcept { return version >= 2; }

  std::uint16_t version = 2;
  bool own_share = true;  ///< Whether the peer starts with credit here, and this side there.
  bool peer_share = true;
};

/// Whose credit a message has used.
enum class Payer : std::uint8_t { connection, lane };

/// Set in the kind of an eager frame or an announcement that has used its lane's credit.
inline constexpr unsigned paid_by_lane = 0x80;

constexpr FrameHead paid_by(Payer payer, FrameHead head) noexcept {
  if (payer == Payer::lane) head.kind = (head.kind | paid_by_lane) & 0xffU;
  return head;
}

/// So many channels and actors of one connection can have credit of their own at once.
inline constexpr std::size_t most_lanes_with_credit = 4096;

struct Announcement {
  static constexpr std::uint64_t synchronous = 1;  ///< Fetch it only for a receive.
  static constexpr std::uint64_t offered = 2;
  static constexpr std::uint64_t pooled = 4;  ///< A `PoolOffer` follows.
  static constexpr std::uint64_t pushed = 8;  ///< It has used bytes, and its chunks follow unasked.

  std::uint64_t size;
  std::uint64_t flags;
  Offer offer;
};

struct LabelFields {
  std::uint8_t scope;
  Layout layout;
  std::uint8_t from_device;
  Routing routing;
  std::uint32_t header_size;
  std::uint64_t call;
};

struct Lending {
  std::uint64_t size;
  gpu::IpcDescriptor loan;
};

enum class Refusal : std::uint8_t { closing = 1, out_of_memory = 2, rejected = 3 };

struct Credit {
  /// No more bytes are coming for now. Version 1 has only this flag, as any number but 0.
  static constexpr std::uint32_t full = 1;
  /// Handlers are held up at a limit, so a deeper lane with a call may go past one that has no
  /// credit.
  static constexpr std::uint32_t calls_may_pass = 2;
  /// A handler decides on payloads before they move, so active messages are not pushed.
  static constexpr std::uint32_t probes_first = 4;
  /// Announced messages wait for room, or there is none for more announcements.
  static constexpr std::uint32_t backed_up = 8;
  /// Handlers are at a limit, and every one of them waits for a flush of this connection.
  static constexpr std::uint32_t handlers_flush = 16;
  /// They have been held up for long, so any deeper lane may.
  static constexpr std::uint32_t all_may_pass = 32;

  std::uint64_t bytes;
  std::uint32_t announcements;
  std::uint32_t flags;
};

struct LaneCredit {
  Credit credit;
  std::uint64_t request;
};

struct Ack {
  std::uint64_t settled;  ///< Every message below this has arrived, or was revoked or declined.
  std::uint64_t arrived;  ///< How many have arrived.
};

constexpr std::uint64_t cost_of(std::uint64_t size) noexcept { return size + message_overhead; }

/// An announcement with a header counts as several.
constexpr std::uint64_t announcements_for(std::uint64_t header_size) noexcept {
  return 1 + (header_size + message_overhead / 2) / message_overhead;
}

/// What each side may use before the first credit frame, and can always get back.
inline constexpr std::uint64_t initial_credit = std::uint64_t{160} << 10;
inline constexpr std::uint64_t initial_announcements = 64;
static_assert(initial_credit > 2 * cost_of(largest_inline_body));

constexpr FrameHead make_head(FrameKind kind, std::uint64_t word, std::size_t size = 0,
                              Channel channel = {}) noexcept {
  return {static_cast<std::uint32_t>(size) & 0xff'ffffU, static_cast<std::uint8_t>(kind),
          channel.number(), word};
}

/// For an eager frame without a label.
constexpr std::uint32_t scope_in(const FrameHead& head) noexcept {
  return head.kind - static_cast<std::uint32_t>(FrameKind::eager);
}

inline Tag tag_of(const FrameHead& head, std::uint32_t scope) noexcept {
  return Spaces::make(head.word, Channel(head.channel), scope);
}

/// Reads `fields` off the front of `body`. False if that is too short.
template <class Fields>
[[nodiscard]] bool take_fields(Part& body, Fields& fields) noexcept {
  if (body.size() < sizeof fields) return false;
  std::memcpy(&fields, body.data(), sizeof fields);
  body = body.subspan(sizeof fields);
  return true;
}

/// False if `body` is not the size of a `Body`.
template <class Body>
[[nodiscard]] bool read_body(std::span<const std::byte> body, Body& fields) noexcept {
  if (body.size() != sizeof fields) return false;
  std::memcpy(&fields, body.data(), sizeof fields);
  return true;
}

}  // namespace ferry::detail
