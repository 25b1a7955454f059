#pragma once

#include <algorithm>
#include <memory>

#include "ferry/buffer.hpp"
#include "ferry/delivery.hpp"
#include "ferry/duration.hpp"
#include "ferry/tag.hpp"

// What a message is, beside its tag and its payload. The numbers are part of the wire format.

namespace ferry::detail {

/// Each kind of traffic has tags of its own, which no pattern of another kind matches.
enum class Space : std::uint8_t { tags = 0, active = 2, reply = 4, stream = 6 };

class Spaces {
 public:
  /// A tag's space, plus 1 for a name.
  static constexpr std::uint32_t scope_of(Tag tag) noexcept { return tag.scope_; }
  static constexpr Tag make(std::uint64_t value, Channel channel, std::uint32_t scope) noexcept {
    return {value, channel, scope};
  }

  static constexpr Space of(Tag tag) noexcept { return static_cast<Space>(tag.scope_ & ~1U); }

  static constexpr Tag into(Space space, Tag tag) noexcept {
    tag.scope_ = static_cast<std::uint32_t>(space) | (tag.scope_ & 1U);
    return tag;
  }
  static constexpr TagPattern into(Space space, TagPattern pattern) noexcept {
    pattern.tag_ = into(space, pattern.tag_);
    return pattern;
  }
};

/// The stream's bytes travel as messages under one tag, and its end as one under the other.
inline constexpr Tag stream_bytes = Spaces::into(Space::stream, Tag(0));
inline constexpr Tag stream_end = Spaces::into(Space::stream, Tag(1));

constexpr bool is_byte_stream(Tag tag) noexcept {
  return Spaces::of(tag) == Space::stream && tag.channel() == Channel();
}

/// The items of a call's stream travel in that space too, in another channel. The stream's id is
/// twice the call's number for its requests, and one more for its replies.
constexpr Tag call_stream_tag(std::uint64_t id) noexcept {
  return Spaces::into(Space::stream, Tag(id).in(Channel(1)));
}
constexpr std::uint64_t stream_of_requests(std::uint64_t call) noexcept { return 2 * call; }
constexpr std::uint64_t stream_of_replies(std::uint64_t call) noexcept { return 2 * call + 1; }
constexpr bool is_call_stream(Tag tag) noexcept {
  return Spaces::of(tag) == Space::stream && tag.channel() == Channel(1);
}

/// The channels that Ferry itself uses.
inline constexpr Channel actor_channel("ferry.actors");
inline constexpr Channel barrier_channel("ferry.barrier");

/// The data of large collectives has this many consecutive channels.
inline constexpr std::uint32_t collective_channels = 8;

constexpr Channel collective_channel(std::uint64_t index) noexcept {
  return Channel(Channel("ferry.collectives").number() + static_cast<std::uint32_t>(index));
}

/// Whether barriers or other collectives use it.
constexpr bool is_for_collectives(Channel channel) noexcept {
  constexpr std::uint32_t first = collective_channel(0).number();
  // Most messages are in numbered channels, which the first comparison rules out.
  return channel.number() >= std::min(first, barrier_channel.number()) &&
         (channel == barrier_channel || channel.number() - first < collective_channels);
}

/// What an unclaimed message costs beside its payload: its record and its index entries.
inline constexpr std::uint64_t message_overhead = 512;

enum class Layout : std::uint8_t {
  plain,
  multipart,  ///< From `send_frames`: the payload is a table of sizes, and those buffers.
  tensor,     ///< The header describes the payload.
  failure,    ///< A reply whose header is an error.
};

/// An active message's `Delivery` and its depth, in one byte. A message has depth 0 unless a
/// handler's task has sent it; then it is one deeper than that handler's own message.
class Routing {
 public:
  static constexpr std::uint32_t deepest = 63;

  constexpr Routing() = default;
  constexpr Routing(Delivery delivery, std::uint32_t depth) noexcept
      : bits_(static_cast<std::uint8_t>(static_cast<unsigned>(delivery) << 6 | depth)) {}

  [[nodiscard]] constexpr Delivery delivery() const noexcept {
    return static_cast<Delivery>(bits_ >> 6);
  }
  [[nodiscard]] constexpr std::uint32_t depth() const noexcept { return bits_ & deepest; }
  friend constexpr bool operator==(Routing, Routing) = default;

 private:
  std::uint8_t bits_ = 0;
};

/// A message without one is plain, comes from host memory, has no header and is no call.
struct Label : Pooled {
  Layout layout = Layout::plain;
  Routing routing;
  bool from_device = false;      ///< The sender had the payload, or a part of it, on a device.
  bool seen_by_handler = false;  ///< If it is put back, it is dropped.
  std::uint64_t call = 0;        ///< The tag for the reply, if not 0.
  TimePoint queued_at;           ///< For a call that has had to wait for its handler.
  Buffer header;
};

using LabelPtr = std::unique_ptr<Label>;

}  // namespace ferry::detail
