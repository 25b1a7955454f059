#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/memory/shared_pool.hpp"

namespace ferry::detail {

/// What a receiver's mover needs to find a payload. Only the movers know what the words mean.
using Offer = std::array<std::uint64_t, 2>;

/// Carries large payloads beside a link. Chunks over the link always work, so a mover may decline
/// on either side.
class Mover {
 public:
  [[nodiscard]] virtual std::string_view name() const noexcept = 0;

  /// Why this side cannot pull with it, if that is so.
  [[nodiscard]] virtual const std::optional<std::string>& obstacle() const noexcept = 0;

  /// Lets the peer read `payload` until the offer is released or the link is closed.
  virtual std::optional<Offer> offer(std::span<const std::byte> payload) noexcept = 0;

  /// True if the peer has not begun to read, and now never will.
  virtual bool withdraw(const Offer& offer) noexcept = 0;
  /// True if the peer has claimed the offer and not committed it, and now never will.
  virtual bool withdraw_claimed(const Offer& offer) noexcept = 0;
  virtual void release(const Offer& offer) noexcept = 0;

  /// Makes a peer's offer one that it can no longer withdraw. False if it has, or this side cannot
  /// pull.
  virtual bool claim(const Offer& offer) noexcept = 0;

  /// Fills `target` from a claimed offer, starting at `offset` in it. False if it cannot.
  virtual bool pull(const Offer& offer, std::size_t offset,
                    std::span<std::byte> target) noexcept = 0;

  /// Says that all of a claimed offer has been read. False if the sender has withdrawn it first, so
  /// that the bytes may not be the message's.
  virtual bool commit(const Offer& offer) noexcept = 0;

  /// Takes over a buffer of the peer's pool, if the offer stands and the pool can be mapped.
  virtual std::optional<Buffer> take(const PoolOffer& offer, std::uint64_t size) noexcept = 0;

 protected:
  ~Mover() = default;
};

}  // namespace ferry::detail
