#pragma once

#include <memory>

#include "actors/caf/compat.hpp"

namespace ferry::detail {

struct Import;
class Route;

/// Tracks a request or an answer that could not be sent at once. The `OutgoingMessage` and its
/// queued sends share this object, so it lives until the last part has left. An answer counts in
/// the `AnswerBacklog` for that long.
class Transmission : Immovable {
 public:
  /// Any thread.
  Transmission(Import& to, caf::strong_actor_ptr sender, caf::message_id id, std::uint64_t cost);
  ~Transmission();

  /// The peer has refused the packet, so the actor that waits for the answer gets `reason` instead.
  void on_refused(const Error& reason) const;

 private:
  std::shared_ptr<Import> way_;
  Route* route_;
  caf::strong_actor_ptr to_;
  caf::strong_actor_ptr sender_;
  caf::message_id id_;
  std::uint64_t cost_;
};

}  // namespace ferry::detail
