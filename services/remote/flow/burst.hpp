#pragma once

#include <optional>
#include <vector>

#include "ferry/active_message.hpp"
#include "services/remote/codec.hpp"
#include "services/remote/flow/deliveries.hpp"

namespace ferry::detail {

class Route;

/// Consecutive plain messages that arrive from one actor for another, on the route's thread. Their
/// packets all start with the same bytes, so only the first has its fields read and its actors
/// looked up. A burst ends with any other packet, and whenever `Deliveries` looks at the mailboxes,
/// so it keeps no actor alive for longer than its messages do.
///
/// Once a message has had to wake its actor on CAF's scheduler, the next ones are gathered, and
/// delivered together later in the same pass of the ready queue. A worker that has its own thread,
/// and nothing else to run, first takes further turns for as long as they bring more.
class Burst {
 public:
  Burst(Route& route, bool has_own_thread) noexcept
      : route_(route), has_own_thread_(has_own_thread) {}

  /// Call it after a plain message with no attachments has been given to `Deliveries`.
  void begin(const Packet& first, LaneKey lane, caf::strong_actor_ptr sender,
             caf::strong_actor_ptr target);
  /// Delivers what was gathered.
  void end();

  /// Takes `message`. False if it is not part of the burst, or cannot be read.
  bool try_add(const ActiveMessage& message);

 private:
  struct Current {
    ShortPacket start;
    LaneKey lane;
    std::uint64_t* packets_read;
    ActorKey key;
    caf::strong_actor_ptr target;
    caf::strong_actor_ptr sender;
    caf::message_id id;
    bool gathers = false;
  };

  bool try_read(std::span<const std::byte> bytes, SharedContent& content);
  void gather(Delivery&& delivery);
  void look_later();
  void deliver_unless_more_come();
  void deliver_gathered();

  Route& route_;
  bool has_own_thread_;
  std::optional<Current> current_;
  std::vector<Delivery> gathered_;
  std::uint64_t gathered_cost_ = 0;
  bool gathered_since_look_ = false;
  bool look_is_scheduled_ = false;
};

}  // namespace ferry::detail
