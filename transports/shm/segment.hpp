#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "core/memory/shared_file.hpp"

// The layout of the shared memory behind a shm link.

namespace ferry::detail::shm {

/// The shared state that one side of a link publishes to the other. Words that change at different
/// times are 128 bytes apart, because processors fetch cache lines in pairs.
struct ControlBlock {
  /// Set by a side that has parked the link and wants a wake-up. The other side clears the flag and
  /// sends a byte on the socket.
  alignas(128) std::atomic<std::uint32_t> wants_data;
  std::atomic<std::uint32_t> wants_room;

  /// Set when this side closes, before it reuses any memory that it had offered to the peer. This
  /// side makes no remote access afterwards.
  std::atomic<std::uint32_t> closed;

  /// How far this side has read its incoming ring.
  alignas(128) std::atomic<std::uint64_t> consumed;

  /// The states of this side's offers; see mover.cpp.
  alignas(128) std::array<std::atomic<std::uint32_t>, 448> offers;
};
static_assert(sizeof(ControlBlock) == 2048);

/// One side's control block, and the ring that this side writes.
struct Half {
  ControlBlock* control;
  std::span<std::byte> ring;
};

/// The shared memory of one link, mapped from a sealed memfd. It holds the dialler's control block,
/// the acceptor's, and then their rings. Copies of a `Segment` share the mapping.
class Segment {
 public:
  static Result<Fd> create(std::size_t ring_size);
  static Result<Segment> map(const Fd& file, bool dialler);

  [[nodiscard]] Half own() const noexcept { return half(dialler_ ? 0 : 1); }
  [[nodiscard]] Half peer() const noexcept { return half(dialler_ ? 1 : 0); }

 private:
  Segment(Mapping mapping, bool dialler)
      : mapping_(std::make_shared<Mapping>(std::move(mapping))), dialler_(dialler) {}
  [[nodiscard]] Half half(std::size_t index) const noexcept;

  std::shared_ptr<const Mapping> mapping_;
  bool dialler_;
};

}  // namespace ferry::detail::shm
