#pragma once

#include <memory>

#include "actors/caf/compat.hpp"

namespace ferry::detail {

class Route;

/// A request or an answer that could not be sent at once. Its outgoing message and its queued sends
/// share it, and so it lives until all of it has left. An answer is in the `AnswerBacklog` that
/// long.
class Transmission : Immovable {
 public:
  /// Any thread. `to` is a proxy.
  Transmission(Route& route, caf::strong_actor_ptr to, caf::strong_actor_ptr sender,
               caf::message_id id, std::uint64_t cost);
  ~Transmission();

  /// The peer has not taken the packet, so whoever waits for the answer gets `reason`.
  void on_refused(const Error& reason) const;

 private:
  std::shared_ptr<Route> route_;
  caf::strong_actor_ptr to_;
  caf::strong_actor_ptr sender_;
  caf::message_id id_;
  std::uint64_t cost_;
};

}  // namespace ferry::detail
