#pragma once

#include "transports/frame.hpp"
#include "transports/verbs/device/domain.hpp"

namespace ferry::detail::verbs {

/// A message is one or more whole frames, and lands in one slot.
inline constexpr std::size_t largest_body = std::size_t{16} << 10;
inline constexpr std::size_t slot_size = largest_body + 64;

/// Slots that are posted for messages. Every credit that a peer is given has one behind it.
///
/// With a shared receive queue, the pool serves several links: each has a few slots for certain,
/// and the busy ones borrow the rest. A link that is closed can take a slot with it, so a pool
/// admits a fixed number of links in its life. Without one, it serves one link.
class ReceivePool : Immovable {
 public:
  static constexpr std::uint32_t first_window = 8;
  static constexpr std::uint32_t widest_window = 64;

  static Result<std::shared_ptr<ReceivePool>> create(std::shared_ptr<Domain> domain, bool share);

  /// False if it takes no more links.
  bool admit() noexcept { return take_one(places_); }
  [[nodiscard]] ibv_srq* shared_queue() const noexcept { return shared_queue_.get(); }
  /// For a new link's queue pair. These two return an error number.
  int stock(ibv_qp& pair) noexcept;
  /// `pair` may be null with a shared queue.
  int post(ibv_qp* pair, std::span<const std::uint32_t> slots) noexcept;

  bool take_spare() noexcept { return take_one(spare_); }
  void take_back(std::uint32_t count) noexcept { spare_ += count; }

  [[nodiscard]] Part slot(std::uint32_t index) const noexcept {
    return memory_.buffer.bytes().subspan(index * slot_size, slot_size);
  }

 private:
  static bool take_one(std::uint32_t& stock) noexcept {
    if (stock == 0) return false;
    --stock;
    return true;
  }

  std::shared_ptr<Domain> domain_;
  OwnMemory memory_;
  Owned<ibv_srq, ibv_destroy_srq> shared_queue_;
  std::uint32_t slots_ = 0;
  std::uint32_t places_ = 0;
  std::uint32_t spare_ = 0;
  bool stocked_ = false;
};

}  // namespace ferry::detail::verbs
