#pragma once

#include <sys/types.h>

#include <vector>

#include "core/os/random.hpp"
#include "ferry/detail/list.hpp"
#include "transports/mover.hpp"
#include "transports/shm/segment.hpp"

namespace ferry::detail::shm {

/// A secret and where its owner keeps it. Reading it beside every payload proves that a process id
/// still names the peer. An address of 0 means that the owner does not use cross-memory attach.
struct Cookie {
  std::uint64_t address = 0;
  Nonce value{};
};

/// Cross-memory attach: the receiver reads a payload from the sender's memory, with one copy.
class CrossMemoryMover final : public Mover, Immovable {
 public:
  CrossMemoryMover(const Segment& segment, const Nonce& secret, bool enabled) noexcept
      : own_(*segment.own().board),
        peer_(*segment.peer().board),
        secret_(secret),
        enabled_(enabled) {}

  [[nodiscard]] Cookie cookie() const noexcept;

  /// Tries at once whether the system lets this side read `process`.
  void attach(pid_t process, const Cookie& cookie);
  [[nodiscard]] pid_t process() const noexcept { return process_; }

  [[nodiscard]] std::string_view name() const noexcept override { return "cross-memory attach"; }
  [[nodiscard]] const std::optional<std::string>& obstacle() const noexcept override {
    return obstacle_;
  }

  std::optional<Offer> offer(std::span<const std::byte> payload) noexcept override;
  bool withdraw(const Offer& offer) noexcept override;
  bool withdraw_claimed(const Offer& offer) noexcept override;
  bool commit(const Offer& offer) noexcept override;
  void release(const Offer& offer) noexcept override;
  bool claim(const Offer& offer) noexcept override;
  bool pull(const Offer& offer, std::size_t offset, std::span<std::byte> target) noexcept override;
  std::optional<Buffer> take(const PoolOffer& offer, std::uint64_t size) noexcept override;

 private:
  bool read(std::uint64_t address, std::span<std::byte> target) const noexcept;

  ControlBlock& own_;
  ControlBlock& peer_;
  Nonce secret_;
  bool enabled_;

  std::vector<std::uint32_t> free_slots_;
  std::uint32_t slots_used_ = 0;
  std::uint32_t last_ticket_ = 0;

  pid_t process_ = 0;
  Cookie peer_cookie_;
  std::optional<std::string> obstacle_ = "it is not attached";
  /// The pools that the peer has sent from lately, by inode. Null if one cannot be mapped.
  std::map<std::uint64_t, std::shared_ptr<PeerPool>> pools_;
};

}  // namespace ferry::detail::shm
