#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "ferry/detail/list.hpp"
#include "ferry/detail/pool.hpp"
#include "ferry/result.hpp"
#include "transports/frame.hpp"
#include "transports/peer_presence.hpp"

// What a mover returns when it accepts some work. The protocol owns each of these objects, and uses
// and destroys it on the connection's thread, before the mover and the memory go.

namespace ferry::detail {

/// Payloads take turns in slices of this size, and a turn of the loop moves about one slice.
inline constexpr std::size_t slice = std::size_t{2} << 20;

/// A piece of a payload that starts here is padding, whose bytes need not arrive.
inline constexpr std::array<std::byte, 256> padding_bytes{};

/// Takes `size` off an allowance, which stops at 0.
constexpr void spend(std::size_t& allowance, std::size_t size) noexcept {
  allowance = size < allowance ? allowance - size : 0;
}

/// A transfer under way. Once it has been destroyed, nothing touches host memory for it any more:
/// that happens early only if `can_stop` says so, or after the link has been closed.
class Move : public Pooled, Immovable {
 public:
  enum class Step : std::uint8_t {
    pending,  ///< The mover will ask for a turn when there is news, or the link when it has room.
    issued,   ///< Like `pending`, but later transfers may start, since they cannot overtake it.
    done,
    declined,  ///< It cannot be done after all. All of its bytes have to go another way.
  };

  virtual ~Move() = default;

  /// Does what can be done without waiting. It is called in each turn, until it gives an error,
  /// `done` or `declined`. Bytes that this thread copies are spent from `allowance`, and no copy
  /// starts once that is 0.
  virtual Result<Step> advance(std::size_t& allowance) noexcept = 0;

  /// Grows as the transfer gets on, which tells a slow one from one that has stalled.
  [[nodiscard]] virtual std::uint64_t progress() const noexcept { return 0; }

  /// False while hardware or another thread may be using its memory.
  [[nodiscard]] virtual bool can_stop() const noexcept { return true; }
};

/// The sender moves a piece of a payload that was fetched. It tells the receiver with `chunk`,
/// `placed` or `offer_piece` frames, which together cover the piece. Its progress is in bytes.
class PieceSend : public Move {
 public:
  /// Whether any of it may have reached the receiver, so that the send cannot be cancelled.
  [[nodiscard]] virtual bool has_begun() const noexcept { return progress() > 0; }

  /// Whether its last frame is a chunk. A payload ends with one, if need be an empty one.
  [[nodiscard]] virtual bool ends_with_chunk() const noexcept { return false; }

  /// How many of the order's following pieces it sends as well.
  [[nodiscard]] virtual std::size_t later_pieces() const noexcept { return 0; }

  /// The receiver's answer to `offer_piece`. False if none was expected.
  [[nodiscard]] virtual bool on_copied(bool /*success*/) noexcept { return false; }
};

/// The receiver takes a payload, or a piece of one, that the sender has offered.
class Pull : public Move {
 public:
  /// The next bytes from the payload's start, for a pull that has sent `help`. False for any other.
  [[nodiscard]] virtual bool on_chunk(Part /*bytes*/) noexcept { return false; }

  /// Has the bytes that are yet to come go to `target` instead. False if it cannot.
  [[nodiscard]] virtual bool redirect(std::span<std::byte> /*target*/) noexcept { return false; }
};

/// A put, a get or an atomic that the owner's worker takes no part in.
class DirectAccess : public Move {
 public:
  /// Whether it moves only the data. The signal is then sent to the owner once this is done, and
  /// ahead of later accesses that are sent in frames.
  [[nodiscard]] virtual bool leaves_signal() const noexcept { return false; }

  /// Whether an owner that waits for a counter needs a `nudge` frame to notice the write.
  [[nodiscard]] virtual bool needs_nudge() const noexcept { return true; }
};

/// Lets the receiver pull a payload, for as long as it lives. None of these waits for the receiver.
class Offer : public Pooled, Immovable {
 public:
  virtual ~Offer() = default;

  /// True if the receiver has not begun to pull, and now never will.
  [[nodiscard]] virtual bool withdraw() noexcept = 0;

  /// True if the receiver has begun to pull, and will now never count the payload as arrived.
  [[nodiscard]] virtual bool interrupt() noexcept { return false; }

  /// Called before the sender reads or frees the payload. False if the receiver has become the
  /// memory's owner, which means that the message is delivered.
  [[nodiscard]] virtual bool reclaim() noexcept { return true; }

  /// Whether the receiver may ask for chunks while it pulls.
  [[nodiscard]] virtual bool allows_help() const noexcept { return false; }
};

/// Lets the peer use a receive's target or a region by itself, for as long as it lives.
class MemoryExport : Immovable {
 public:
  virtual ~MemoryExport() = default;

  // For a target.

  /// Ends the peer's access more cheaply than the destructor would. If it returns false, a turn
  /// comes in which to call it again.
  [[nodiscard]] virtual bool withdraw() noexcept { return true; }

  /// Has the bytes that are yet to come go to `target` instead. False if it cannot.
  [[nodiscard]] virtual bool redirect(std::span<std::byte> /*target*/) noexcept { return false; }

  // For a region.

  /// Stops the peer from starting accesses, if that can be done ahead of its `forget`.
  virtual void revoke() noexcept {}

  /// Whether the peer may send the signal of a direct access in a frame. That signal is admitted
  /// even after a revocation, because its data has been written.
  [[nodiscard]] virtual bool has_separate_signals() const noexcept { return true; }

  /// Whether the peer's writes are reported by `nudge` frames alone.
  [[nodiscard]] virtual bool relies_on_nudges() const noexcept { return true; }

  /// Not null if the peer can go on writing after its connection has ended, until it has left.
  [[nodiscard]] virtual std::shared_ptr<PeerPresence> presence() const noexcept { return nullptr; }

  /// The connection is ending. `owner` keeps the memory, for an export that must outlast that.
  virtual void on_connection_ended(const std::shared_ptr<void>& /*owner*/) noexcept {}
};

}  // namespace ferry::detail
