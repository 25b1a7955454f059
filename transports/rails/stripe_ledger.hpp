#pragma once

#include <map>

#include "ferry/memory_types.hpp"

namespace ferry::detail::rails {

/// Which bytes of one piece have yet to be sent, and how many from its start have been confirmed.
/// Each byte is out with at most one rail at a time.
class StripeLedger {
 public:
  explicit StripeLedger(std::size_t size) : unsent_bytes_(size) { unsent_.emplace(0, size); }

  [[nodiscard]] std::size_t unsent() const noexcept { return unsent_bytes_; }
  [[nodiscard]] std::size_t confirmed_prefix() const noexcept { return prefix_; }

  /// The earliest bytes that have to be sent, of which there are some.
  [[nodiscard]] ByteRange next(std::size_t most) const noexcept {
    return {unsent_.begin()->first, std::min(unsent_.begin()->second, most)};
  }

  /// For the first `size` bytes of `next`.
  void take(std::size_t size) {
    auto range = unsent_.extract(unsent_.begin());
    unsent_bytes_ -= size;
    range.key() += size;
    range.mapped() -= size;
    if (range.mapped() > 0) unsent_.insert(std::move(range));
  }

  // Each stripe that was taken gets one of these two.
  void give_back(ByteRange stripe) {
    unsent_.emplace(stripe.offset, stripe.size);
    unsent_bytes_ += stripe.size;
  }
  void confirm(ByteRange stripe) {
    confirmed_.emplace(stripe.offset, stripe.size);
    while (const auto adjacent = confirmed_.extract(prefix_)) prefix_ += adjacent.mapped();
  }

 private:
  // Sizes by offset.
  std::map<std::size_t, std::size_t> unsent_;
  std::map<std::size_t, std::size_t> confirmed_;  ///< Beyond the prefix.
  std::size_t unsent_bytes_;
  std::size_t prefix_ = 0;
};

}  // namespace ferry::detail::rails
