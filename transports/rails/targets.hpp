#pragma once

#include <map>
#include <set>

#include "transports/rails/rail.hpp"

namespace ferry::detail::rails {

/// The receiving half: the memory that stripes go to, and the confirmation of each that arrives.
///
/// A stripe may arrive twice, or after its message is over, because a sender sends again what a
/// failed rail has not confirmed. So a message is complete when its sender says so, and a stripe
/// with no target is discarded.
class Targets : Immovable {
 public:
  Targets(MoverHost& host, Rails& rails, const Connector& connector)
      : host_(host), rails_(rails), connector_(connector), inbound_(rails.size()) {}

  /// Null if the memory cannot be used.
  std::unique_ptr<MemoryExport> add(std::uint64_t message, const Slice& memory,
                                    TargetDescriptor& descriptor);

  [[nodiscard]] bool has_any() const noexcept { return count_ > 0; }

  std::byte* landing_place(Rail& rail, const FrameHead& head) noexcept;
  // False if the frame breaks the protocol.
  [[nodiscard]] bool on_stripe(Rail& rail, const FrameHead& head, Part body) noexcept;
  [[nodiscard]] bool on_written(Rail& rail, std::uint64_t count, Part body) noexcept;

  void on_rail_up(Rail& rail);
  void on_rail_down(const Rail& rail) noexcept;

  /// Sends the confirmations and keys that are due. While there are targets, turns must keep
  /// coming.
  void advance() noexcept;

 private:
  class Target;

  /// For one rail, since it came up.
  struct Inbound {
    std::uint64_t arrived = 0;
    std::uint64_t confirmed = 0;
    std::uint64_t bytes_written = 0;
    std::span<std::byte> landing;         ///< In a target, for a stripe that has begun to arrive.
    std::set<std::uint32_t> unsent_keys;  ///< By message.
  };

  /// Empty if the message has no target, and nothing if the stripe is outside it.
  [[nodiscard]] std::optional<std::span<std::byte>> place_of(const FrameHead& head) const noexcept;
  /// Null for `to` discards what is yet to land.
  void move_landings(std::span<std::byte> from, std::byte* to) noexcept;
  void open_key(Target& target, Rail& rail);

  MoverHost& host_;
  Rails& rails_;
  const Connector& connector_;
  std::vector<Inbound> inbound_;
  /// Where discarded stripes land. It exists before any target does, so discarding cannot fail.
  Buffer scratch_;
  std::size_t count_ = 0;
  std::map<std::uint32_t, Target*> by_message_;  ///< By the low half of its number.
};

}  // namespace ferry::detail::rails
