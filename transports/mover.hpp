#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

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
  virtual void release(const Offer& offer) noexcept = 0;

  enum class Status : std::uint8_t { moving, declined, withdrawn };
  struct Progress {
    Status status;
    std::size_t bytes;
  };

  /// Moves the next part of a peer's offer, of which the first `offset` bytes are in `target`
  /// already. It is called once a turn until `target` is full, and so does a bounded amount of
  /// work.
  virtual Progress pull(const Offer& offer, std::span<std::byte> target,
                        std::size_t offset) noexcept = 0;

 protected:
  ~Mover() = default;
};

}  // namespace ferry::detail
