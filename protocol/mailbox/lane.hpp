#pragma once

#include <compare>
#include <cstdint>
#include <functional>

#include "protocol/mailbox/label.hpp"

namespace ferry::detail {

/// Names a lane: messages of one connection that keep their order, and that wait apart from all
/// others. The numbers are part of the wire format.
class LaneId {
 public:
  enum class Kind : std::uint8_t {
    tags,     ///< The key is the channel.
    ordered,  ///< For these three, the key is the depth of nesting.
    unordered,
    high_priority,
    reply,
    stream,  ///< The key is 0 for the byte stream, or else the id of a call's stream.
    actor,   ///< The key stands for the receiving actor. No other lane may overtake key 0.
    access,  ///< Remote accesses, which never appear under this name on the wire.
  };

  constexpr LaneId() = default;
  constexpr explicit LaneId(std::uint64_t number) noexcept : number_(number) {}
  constexpr LaneId(Kind kind, std::uint64_t key) noexcept
      : number_(static_cast<std::uint64_t>(kind) << key_bits | (key & key_mask)) {}

  static constexpr LaneId of_actor(std::uint64_t key) noexcept { return {Kind::actor, key}; }

  static constexpr LaneId of(Tag tag, Routing routing = {}) noexcept {
    switch (Spaces::of(tag)) {
      case Space::tags: return {Kind::tags, tag.channel().number()};
      case Space::reply: return {Kind::reply, 0};
      case Space::stream: return {Kind::stream, is_call_stream(tag) ? tag.value() : 0};
      case Space::active: break;
    }
    if (tag.channel() == actor_channel) return of_actor(tag.value() >> 1);
    return {static_cast<Kind>(1 + static_cast<unsigned>(routing.delivery())), routing.depth()};
  }

  static constexpr LaneId of(Tag tag, const Label* label) noexcept {
    return of(tag, label != nullptr ? label->routing : Routing());
  }

  [[nodiscard]] constexpr Kind kind() const noexcept {
    return static_cast<Kind>(number_ >> key_bits);
  }
  [[nodiscard]] constexpr std::uint64_t key() const noexcept { return number_ & key_mask; }
  [[nodiscard]] constexpr std::uint64_t number() const noexcept { return number_; }

  /// Whether its messages also keep their order against those of its kind at other depths.
  [[nodiscard]] constexpr bool is_ordered_across_depths() const noexcept {
    return kind() == Kind::ordered || kind() == Kind::high_priority;
  }

  /// Whether it is one of the lanes of which an application can make any number.
  [[nodiscard]] constexpr bool is_one_of_many() const noexcept {
    return kind() == Kind::actor || kind() == Kind::stream
               ? key() != 0
               : kind() == Kind::tags && key() != barrier_channel.number();
  }

  friend constexpr auto operator<=>(LaneId, LaneId) = default;

 private:
  static constexpr unsigned key_bits = 56;
  static constexpr std::uint64_t key_mask = (std::uint64_t{1} << key_bits) - 1;

  std::uint64_t number_ = 0;
};

}  // namespace ferry::detail

template <>
struct std::hash<ferry::detail::LaneId> {
  std::size_t operator()(ferry::detail::LaneId lane) const noexcept { return lane.number(); }
};
