#pragma once

#include <cstdint>

#include "protocol/mailbox/lane.hpp"
#include "transports/descriptors.hpp"
#include "transports/frame_kinds.hpp"

// The bodies of the frames for messages and credit; docs/wire-format.md has the rules.

namespace ferry::detail {

/// What the two sides of a connection have settled in their hellos.
struct Agreement {
  [[nodiscard]] constexpr bool has_lanes() const noexcept { return version >= 2; }

  std::uint16_t version = 2;
  bool own_share = true;  ///< Whether the peer starts with credit here, and this side there.
  bool peer_share = true;
};

/// Whose credit a message has used.
enum class Payer : std::uint8_t { connection, lane };

constexpr FrameHead paid_by(Payer payer, FrameHead head) noexcept {
  if (payer == Payer::lane) head.kind = (head.kind | paid_by_lane) & 0xffU;
  return head;
}

/// At most this many channels, actors and calls' streams of one connection can have credit of their
/// own at once.
inline constexpr std::size_t most_lanes_with_credit = 4096;

/// The tail of its `OfferDescriptor`, if that has one, follows it.
struct Announcement {
  static constexpr std::uint64_t synchronous = 1;  ///< Fetch it only for a receive.
  static constexpr std::uint64_t pushed = 8;  ///< It has used bytes, and its chunks follow unasked.

  /// The other flags are the offer's.
  [[nodiscard]] OfferDescriptor offer() const noexcept {
    return {flags & ~(synchronous | pushed), offer_words};
  }

  std::uint64_t size;
  std::uint64_t flags;
  std::array<std::uint64_t, 2> offer_words;
};

struct LabelFields {
  std::uint8_t scope;
  Layout layout;
  std::uint8_t from_device;
  Routing routing;
  std::uint32_t header_size;
  std::uint64_t call;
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
  /// Handlers have been held up for long, so any deeper lane may go past.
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

/// For an eager frame without a label.
constexpr std::uint32_t scope_in(const FrameHead& head) noexcept {
  return head.kind - static_cast<std::uint32_t>(FrameKind::eager);
}

inline Tag tag_of(const FrameHead& head, std::uint32_t scope) noexcept {
  return Spaces::make(head.word, Channel(head.channel), scope);
}

}  // namespace ferry::detail
