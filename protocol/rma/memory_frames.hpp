#pragma once

#include <atomic>

#include "core/memory/shared_file.hpp"
#include "core/os/random.hpp"
#include "ferry/memory_types.hpp"
#include "protocol/frames.hpp"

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
//   got      Body: the next bytes that the oldest access asked for.
//   denied   Body: a failure. The oldest access had no effect.
//   done     word: how many accesses have been answered in full.
//   revoked  word: a slot.

namespace ferry::detail {

inline constexpr std::uint32_t more_follows = std::uint32_t{1} << 31;

/// The most accesses, and the most gets and atomics in them, that may be unanswered.
inline constexpr std::size_t most_unanswered = 1024;
inline constexpr std::size_t most_open_slots = 65536;
inline constexpr std::size_t largest_memory_frame = std::size_t{1} << 20;

struct OpenRequest {
  Nonce secret;
  std::uint64_t can_map;
  gpu::Capabilities reach;
};

struct Opened {
  std::uint64_t size;
  Rights rights;
  std::uint8_t misalignment;  ///< Of the first byte, from 8.
  std::uint16_t permit;       ///< Which of the board's permits is this slot's.
  std::uint32_t ticket;       ///< What that permit holds while the slot may be used.
  std::uint64_t offset;       ///< Of the first byte, from the end of the board.
  FileId file;
  gpu::IpcDescriptor loan;
  RemoteKey native;  ///< If the initiator's adapter can reach the memory.
};

/// The start of a region's shared file. Only the pages that are used take memory.
struct RegionControlBlock {
  static constexpr std::size_t permit_count = 16352;

  /// Set by an owner that waits for a counter and has stopped polling. A writer clears it.
  alignas(128) std::atomic<std::uint32_t> owner_sleeps;
  alignas(128) std::array<std::atomic<std::uint32_t>, permit_count> permits;
};
static_assert(sizeof(RegionControlBlock) == 64 << 10);

constexpr bool is_within(std::uint64_t offset, std::uint64_t length, std::uint64_t size) noexcept {
  return offset <= size && length <= size - offset;
}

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

inline Atomic atomic_for(const Signal& signal) noexcept {
  return Atomic::of(Atomic::signal, signal.amount);
}

/// Returns what the word held. `atomic` is known, and `place` is aligned for it.
inline std::uint64_t perform(const Atomic& atomic, std::byte* place) noexcept {
  const auto on = [&atomic]<class T>(T* address) -> std::uint64_t {
    const std::atomic_ref<T> word(*address);
    const auto operand = static_cast<T>(atomic.operand);
    auto expected = static_cast<T>(atomic.expected);
    if (atomic.op == AtomicOp::bit_and) return word.fetch_and(operand);
    if (atomic.op == AtomicOp::bit_or) return word.fetch_or(operand);
    if (atomic.op == AtomicOp::bit_xor) return word.fetch_xor(operand);
    if (atomic.op == AtomicOp::swap) return word.exchange(operand);
    if (atomic.op != Atomic::compare_swap) return word.fetch_add(operand);
    word.compare_exchange_strong(expected, operand);
    return expected;
  };
  return atomic.width == 4 ? on(reinterpret_cast<std::uint32_t*>(place))
                           : on(reinterpret_cast<std::uint64_t*>(place));
}

}  // namespace ferry::detail
