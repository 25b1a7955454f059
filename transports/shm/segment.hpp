#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "core/memory/shared_file.hpp"

namespace ferry::detail::shm {

/// What one side of a link shows the other. Words that change at different times are 128 bytes
/// apart, because processors fetch cache lines in pairs.
struct ControlBlock {
  /// Set by a side that has parked the link. The other clears it and rings the socket.
  alignas(128) std::atomic<std::uint32_t> wants_data;
  std::atomic<std::uint32_t> wants_room;

  /// Set before a side takes back the memory that it had offered. It makes no remote access
  /// afterwards.
  std::atomic<std::uint32_t> closed;

  /// How far this side has read the ring that leads to it.
  alignas(128) std::atomic<std::uint64_t> consumed;

  /// The states of this side's offers; see mover.cpp.
  alignas(128) std::array<std::atomic<std::uint32_t>, 448> offers;
};
static_assert(sizeof(ControlBlock) == 2048);

/// One side's board, and the ring that it writes.
struct Half {
  ControlBlock* board;
  std::span<std::byte> ring;
};

/// A mapping of a sealed memfd: the dialler's board, the acceptor's, then their rings. Copies
/// share the mapping.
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
