#pragma once

#include <sys/types.h>

#include <array>
#include <vector>

#include "core/os/random.hpp"
#include "transports/mover.hpp"
#include "transports/shm/help_chooser.hpp"
#include "transports/shm/segment.hpp"

namespace ferry::detail::shm {

/// A secret and where its owner keeps it. Reading it beside every payload proves that a process id
/// still names the peer. An address of 0 means that the owner does not use cross-memory attach.
struct Cookie {
  std::uint64_t address = 0;
  Nonce value{};
};

/// Cross-memory attach: the receiver reads a payload from the sender's memory, with one copy.
class CrossMemoryMover final : public Mover {
 public:
  CrossMemoryMover(const Segment& segment, const Nonce& secret, bool enabled) noexcept
      : Mover({"cross-memory attach", 50, Carries::host_memory}),
        own_(*segment.own().control),
        peer_(*segment.peer().control),
        secret_(secret),
        enabled_(enabled) {}

  [[nodiscard]] Cookie cookie() const noexcept;

  /// Tries at once whether the system lets this side read `process`.
  void attach(pid_t process, const Cookie& cookie);
  [[nodiscard]] pid_t process() const noexcept { return process_; }

  std::unique_ptr<Offer> offer(Part payload, Storage* storage,
                               OfferDescriptor& descriptor) noexcept override;
  std::unique_ptr<Pull> pull(std::uint64_t message, const OfferDescriptor& offer,
                             std::span<std::byte> target) noexcept override;
  void advance() noexcept override;
  void describe(EndpointInfo& info) const override;

 private:
  class SlotOffer;
  class Read;

  HelpChooser* chooser_for(std::size_t size) noexcept;
  bool read(std::uint64_t address, std::span<std::byte> target) const noexcept;
  bool read_payload(std::uint64_t address, std::span<std::byte> target) noexcept;

  ControlBlock& own_;
  ControlBlock& peer_;
  Nonce secret_;
  bool enabled_;

  std::vector<std::uint32_t> free_slots_;
  std::uint32_t slots_used_ = 0;
  std::uint32_t last_ticket_ = 0;

  pid_t process_ = 0;
  Cookie peer_cookie_;
  std::optional<std::string> obstacle_ = "it is not attached";  ///< Why this side cannot pull.

  List<Read> helped_;             ///< The reads that the sender helps with, in turn order.
  std::size_t read_alone_ = 0;    ///< Bytes of those, since the last chunk came.
  bool was_helped_ = false;       ///< A chunk has come since the last turn began.
  bool may_read_helped_ = false;  ///< One part is read in a turn, and only if chunks are late.
  TimePoint last_helped_;

  std::array<HelpChooser, 2> choosers_;  ///< For smaller and for larger payloads.
  TimePoint last_read_ended_;
};

}  // namespace ferry::detail::shm
