#pragma once

#include <deque>
#include <list>

#include "transports/verbs/send_queue.hpp"

namespace ferry::detail::verbs {

/// A queue pair's memory windows. A window gives the peer one range of a registration, and only
/// through this queue pair. Work requests bind and invalidate it, so that takes no system call.
class Windows : Immovable {
 public:
  /// `on_due` is called when `issue` has work.
  Windows(Loop& loop, Domain& domain, SendQueue& sends, Function<void()> on_due) noexcept
      : loop_(loop), domain_(domain), sends_(sends), on_due_(std::move(on_due)) {}
  ~Windows() { close(); }

  /// Whether `open` could succeed for so many bytes.
  [[nodiscard]] bool can_open(std::size_t size) const noexcept;
  /// Null if the device has no window left.
  std::unique_ptr<PeerKey> open(std::shared_ptr<MemoryRegion> region, const Slice& memory,
                                unsigned access);

  /// Adds the requests that are due to the send queue. False if some have to wait for room.
  bool issue() noexcept;
  [[nodiscard]] bool has_due() const noexcept { return !due_.empty(); }
  /// Call it when requests have completed.
  void retire() noexcept;

  /// Once the queue pair has stopped, and before it is destroyed.
  void close() noexcept;

 private:
  class Key;
  struct Window;
  using WindowPtr = std::shared_ptr<Window>;

  void invalidate(const WindowPtr& window);
  void abandon(const WindowPtr& window) noexcept;

  Loop& loop_;
  Domain& domain_;
  SendQueue& sends_;
  Function<void()> on_due_;
  std::list<WindowPtr> all_;
  std::vector<WindowPtr> free_;
  std::deque<std::pair<WindowPtr, ibv_wr_opcode>> due_;
  std::deque<WindowPtr> invalidating_;
};

}  // namespace ferry::detail::verbs
