#include "services/cluster/topics/messages.hpp"

#include "services/remote/codec.hpp"

namespace ferry::detail {
namespace {

/// The first element of each message.
enum class TopicKind : std::uint8_t { demand = 1, event, position, acknowledgement };

template <class... Fields>
caf::message topic_message(TopicKind kind, const Fields&... fields) {
  return caf::make_message(static_cast<std::uint8_t>(kind), fields...);
}

template <class... Fields>
bool is_topic_message(const caf::message& message, TopicKind kind) {
  return message.match_elements<std::uint8_t, Fields...>() &&
         message.get_as<std::uint8_t>(0) == static_cast<std::uint8_t>(kind);
}

}  // namespace

caf::message to_message(const Demand& demand) {
  return topic_message(TopicKind::demand, demand.version, demand.holds, demand.events,
                       demand.bytes);
}

caf::message to_message(const NumberedEvent& event) {
  return topic_message(TopicKind::event, event.number, event.start, event.bytes, event.message);
}

caf::message to_message(const Position& position) {
  return topic_message(TopicKind::position, position.next, position.start, position.version,
                       position.age, position.is_last);
}

caf::message to_message(const Acknowledgement& acknowledgement) {
  return topic_message(TopicKind::acknowledgement, acknowledgement.next, acknowledgement.is_last);
}

TopicMessage read_topic_message(const caf::message& message) {
  const auto number = [&message](std::size_t index) {
    return message.get_as<std::uint64_t>(index);
  };
  if (is_topic_message<std::uint64_t, std::uint64_t, std::uint64_t, caf::message>(message,
                                                                                  TopicKind::event))
    return NumberedEvent{number(1), number(2), number(3), message.get_as<caf::message>(4)};
  if (is_topic_message<std::uint64_t, bool>(message, TopicKind::acknowledgement))
    return Acknowledgement{number(1), message.get_as<bool>(2)};
  if (is_topic_message<std::uint64_t, std::uint64_t, std::uint64_t, std::uint64_t, bool>(
          message, TopicKind::position))
    return Position{number(1), number(2), number(3), number(4), message.get_as<bool>(5)};
  if (is_topic_message<std::uint64_t, bool, std::uint64_t, std::uint64_t>(message,
                                                                          TopicKind::demand))
    return Demand{number(1), message.get_as<bool>(2), number(3), number(4)};
  return {};
}

Result<std::uint64_t> measure_event(caf::actor_system& system, const caf::message& message) {
  if (message.empty()) return Error(Errc::invalid_argument, "an event needs at least one value");
  if (is_exit_or_down(message) || message.match_elements<caf::error>())
    return Error(Errc::invalid_argument,
                 "an error, an exit or a down message cannot be an event, since it would end the "
                 "actors that subscribe");
  PacketWriter writer;
  FERRY_TRY(writer.write(system, {.kind = PacketKind::message, .message = message}));
  std::uint64_t bytes = writer.bytes().size();
  for (const auto& source : writer.sources()) {
    const auto* payload = std::get_if<Bytes>(&source);
    if (payload == nullptr)
      return Error(Errc::invalid_argument,
                   "an event cannot hold a cell, which only one subscriber could take; freeze the "
                   "buffer into Bytes");
    bytes += payload->size() + actor_message_overhead;
  }
  return bytes;
}

}  // namespace ferry::detail
