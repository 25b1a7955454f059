#pragma once

#include <vector>

#include "services/remote/after_unlock.hpp"
#include "services/remote/route/import.hpp"

namespace ferry::detail {

/// Any thread. Tells the peer to make or remove its half of a link between `to` and `other`.
void post_link(const std::shared_ptr<Import>& to, PacketKind kind, caf::strong_actor_ptr other);

/// What was sent to a proxy while its node is being dialled. The packets are written for a direct
/// route. The proxy's lock guards this.
class HeldMessages {
 public:
  void add(OutgoingMessage outgoing);
  void add_link(PacketKind kind, caf::strong_actor_ptr other);

  [[nodiscard]] bool empty() const noexcept { return messages_.empty() && links_.empty(); }
  [[nodiscard]] std::uint64_t cost() const noexcept { return cost_; }

  /// Queues all in the route's outbox, ahead of whatever is sent later.
  void send_by(const std::shared_ptr<Import>& direct, AfterUnlock& after);

  /// Fails the requests, drops the rest, and returns the number of messages that it dropped.
  std::size_t fail(const caf::error& reason, AfterUnlock& after);

 private:
  std::vector<OutgoingMessage> messages_;
  std::vector<std::pair<PacketKind, caf::strong_actor_ptr>> links_;
  std::uint64_t cost_ = 0;
};

}  // namespace ferry::detail
