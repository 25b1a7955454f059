#pragma once

#include <cstdint>
#include <cstring>
#include <span>

#include "ferry/tag.hpp"
#include "transports/frame.hpp"
#include "transports/mover.hpp"

// Version 1 of the frames; docs/wire-format.md has the rules. Each side numbers its messages from
// 0 in the order that it sends or announces them, and other frames name a message by that number.

namespace ferry::detail {

enum class FrameKind : std::uint8_t {
  // From a message's sender.
  eager_number = 1,  ///< channel, word: the tag. Body: the payload.
  eager_name,
  announce,  ///< channel, word: the tag. Body: `Announcement`.
  chunk,     ///< word: the message. Body: the next part of its payload.
  revoke,    ///< word: the message, which its sender has cancelled.
  flush,     ///< word: a count of flushes.
  close,     ///< No more messages follow.
  abort,
  // From its receiver.
  fetch,    ///< word: the message, to be sent in chunks. Body: how many bytes, as 64 bits.
  taken,    ///< word: the message, which a mover has carried.
  decline,  ///< word: the message, which will not be taken. Body: `Refusal`.
  credit,   ///< Body: `Credit`.
  ack,      ///< word: the last flush seen. Body: `Ack`.
};

struct Announcement {
  static constexpr std::uint64_t named = 1;
  static constexpr std::uint64_t synchronous = 2;  ///< Fetch it only for a receive.
  static constexpr std::uint64_t offered = 4;

  std::uint64_t size;
  std::uint64_t flags;
  Offer offer;
};

enum class Refusal : std::uint8_t { closing = 1, out_of_memory = 2 };

struct Credit {
  std::uint64_t bytes;
  std::uint32_t announcements;
  std::uint32_t budget_full;  ///< Not 0: no more bytes are coming for now, so announce instead.
};

struct Ack {
  std::uint64_t settled;  ///< Every message below this has arrived, or was revoked or declined.
  std::uint64_t arrived;  ///< How many have arrived.
};

/// What an unclaimed message costs beside its payload: its record and its index entries.
inline constexpr std::uint64_t message_overhead = 512;
constexpr std::uint64_t cost_of(std::uint64_t size) noexcept { return size + message_overhead; }

/// What each side may use before the first credit frame, and can always get back.
inline constexpr std::uint64_t initial_credit = std::uint64_t{160} << 10;
inline constexpr std::uint64_t initial_announcements = 64;
static_assert(initial_credit > 2 * cost_of(largest_inline_body));

constexpr FrameHead make_head(FrameKind kind, std::uint64_t word, std::size_t size = 0,
                              Channel channel = {}) noexcept {
  return {static_cast<std::uint32_t>(size) & 0xff'ffffU, static_cast<std::uint8_t>(kind),
          channel.number(), word};
}

inline Tag tag_of(const FrameHead& head, bool named) noexcept {
  return Access::make<Tag>(head.word, Channel(head.channel), named);
}

/// False if `body` is not the size of a `Body`.
template <class Body>
[[nodiscard]] bool read_body(std::span<const std::byte> body, Body& fields) noexcept {
  if (body.size() != sizeof fields) return false;
  std::memcpy(&fields, body.data(), sizeof fields);
  return true;
}

}  // namespace ferry::detail
