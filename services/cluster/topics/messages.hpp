#pragma once

#include <cstdint>
#include <variant>

#include "ferry/topic.hpp"

// The messages that members exchange for one topic. A publishing member numbers its events, so a
// subscribing member counts the missing ones from the gaps. Apart from an event, each message
// states a whole state, and may be sent again.

namespace ferry::detail {

/// What a member's subscribers ask of every publisher. It is also the value of the member's key in
/// the directory, for publishers that come later.
struct Demand {
  std::uint64_t version = 0;  ///< Grows with each change.
  bool holds = false;

  /// The window: how much may be unacknowledged. It is 0 if there is no subscriber.
  std::uint64_t events = 0;
  std::uint64_t bytes = 0;

  [[nodiscard]] bool is_none() const noexcept { return events == 0; }
  friend bool operator==(const Demand&, const Demand&) = default;
};

struct NumberedEvent {
  std::uint64_t number = 0;
  std::uint64_t start =
      0;  ///< Events before this were acknowledged, or not meant for the receiver.
  std::uint64_t bytes = 0;
  caf::message message;
};

/// No event before `next` will come any more. It answers a `Demand`, and is answered by an
/// `Acknowledgement`.
struct Position {
  std::uint64_t next = 0;
  std::uint64_t start = 0;
  std::uint64_t version = 0;  ///< Of the demand that the publisher follows.
  std::uint64_t age = 0;      ///< Nanoseconds since its first publish.
  bool is_last = false;       ///< The publisher leaves.
};

/// No event before `next` waits for a holding subscriber.
struct Acknowledgement {
  std::uint64_t next = 0;
  bool is_last = false;  ///< It answers the last `Position`.
};

using TopicMessage = std::variant<std::monostate, Demand, NumberedEvent, Position, Acknowledgement>;

caf::message to_message(const Demand& demand);
caf::message to_message(const NumberedEvent& event);
caf::message to_message(const Position& position);
caf::message to_message(const Acknowledgement& acknowledgement);

/// `monostate` for any other message.
TopicMessage read_topic_message(const caf::message& message);

/// The size that counts against bounds. It fails for a message that cannot be an event. It runs the
/// application's `inspect` overloads.
Result<std::uint64_t> measure_event(caf::actor_system& system, const caf::message& message);

}  // namespace ferry::detail
