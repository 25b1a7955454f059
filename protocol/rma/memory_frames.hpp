#pragma once

#include "core/diagnostics/error.hpp"
#include "ferry/memory_types.hpp"
#include "protocol/frames.hpp"
#include "transports/region_sharing.hpp"

// Remote memory. The initiator names each key that it opens by a slot, and numbers its accesses
// from 0. An access is one or more frames, whose channel is the slot; all but the last have
// `more_follows` set there. The responder answers accesses in order.
//
//   open     Body: `OpenRequest`. Answered with the bytes of an `Opened`.
//   put      word: the offset. Body: the bytes. An empty one only ends an access.
//   get      word: the offset. Body: how many bytes, as 64 bits.
//   atomic   word: the offset. Body: `Atomic`. Answered with 64 bits, unless it is a signal.
//   forget   word: a slot that will not be used again.
//   nudge    word: a slot whose memory was written directly while its owner was asleep.
//
//   got      Body: the next bytes that the oldest access asked for. With the word `got_ranges`, it
//            is the next `ByteRange`s of the key that an open names, ahead of the `Opened`.
//   denied   Body: a failure. The oldest access had no effect.
//   done     word: how many accesses have been answered in full.
//   revoked  word: a slot.

namespace ferry::detail {

inline constexpr std::uint32_t more_follows = std::uint32_t{1} << 31;

/// The most accesses, and the most gets and atomics in them, that may be unanswered.
inline constexpr std::size_t most_unanswered = 1024;
inline constexpr std::size_t most_open_slots = 65536;
inline constexpr std::size_t largest_memory_frame = std::size_t{1} << 20;

/// From version 2: the word of a `got` frame that has a part of a key's `RangeList`.
inline constexpr std::uint64_t got_ranges = 1;
/// Every link carries such a frame whole.
inline constexpr std::size_t ranges_per_frame = 256;
static_assert(sizeof(ByteRange) == 16);

constexpr bool allows(Rights held, Rights needed) noexcept {
  return (static_cast<unsigned>(needed) & ~static_cast<unsigned>(held)) == 0;
}

constexpr Rights rights_for(const Atomic& atomic) noexcept {
  return atomic.op == Atomic::signal ? Rights::write : Rights::read_write;
}

constexpr bool is_known(const Atomic& atomic) noexcept {
  return atomic.op >= AtomicOp::add && atomic.op <= Atomic::signal &&
         (atomic.width == 4 || atomic.width == 8);
}

/// Checks a word that is within a key with a list. Only the value of `extent_address` modulo 8
/// matters.
inline Result<void> check_listed_word(const RangeList& list, std::uintptr_t extent_address,
                                      std::size_t offset, std::size_t width) {
  const ByteRange piece = list.first_piece({offset, width});
  if (piece.size == width && (extent_address + piece.offset) % width == 0) return {};
  if (piece.size < width) {
    return make_error(Errc::invalid_argument,
                      "the word at offset {} straddles two of the key's ranges", offset);
  }
  return make_error(Errc::invalid_argument,
                    "the word at offset {} is not aligned to {} bytes in its owner's memory",
                    offset, width);
}

inline Atomic atomic_for(const Signal& signal) noexcept {
  return Atomic::of(Atomic::signal, signal.amount);
}

}  // namespace ferry::detail
