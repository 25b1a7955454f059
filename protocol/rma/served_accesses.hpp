#pragma once

#include "protocol/mailbox/snapshot.hpp"
#include "protocol/rma/imported_keys.hpp"
#include "transports/movers.hpp"

namespace ferry::detail {

/// The remote accesses that the owner's worker serves: sends their frames, and matches the answers,
/// which come in order.
class ServedAccesses : Immovable {
 public:
  ServedAccesses(Wire& wire, Movers& movers, ImportedKeys& imported_keys) noexcept
      : wire_(wire), movers_(movers), imported_keys_(imported_keys) {}

  /// Sends the next frames of `access`. True once all have gone, and it has moved to a list here.
  /// Until then no other access may be sent.
  bool send(RemoteAccess& access, std::size_t& allowance) noexcept;

  /// Ends the gets whose bytes have reached device memory.
  void finish_landed() noexcept;

  /// Lets go of an access that has been sent, whole or in part, so that it can end before its
  /// answer. False if a device may be writing its memory.
  [[nodiscard]] bool release(RemoteAccess& access) noexcept;

  [[nodiscard]] bool finished_below(std::uint64_t serial) const noexcept {
    return (sent_.empty() || sent_.front()->serial_ >= serial) &&
           (landing_.empty() || landing_.front()->serial_ >= serial);
  }

  /// For the end of the session: moves every access that was sent whole to `list`.
  void give_all_to(List<RemoteAccess>& list) noexcept;
  void add_to_snapshot(Snapshot& snapshot) const;

  // Frames from the responder. False means that the frame breaks the protocol.
  [[nodiscard]] bool on_got(const FrameHead& head, Part body) noexcept;
  [[nodiscard]] bool on_denied(const Error& reason) noexcept;
  [[nodiscard]] bool on_done(std::uint64_t count) noexcept;

  /// Where the body of a `got` belongs, or null if it was not asked for.
  [[nodiscard]] std::byte* landing_place(const FrameHead& head) noexcept;

 private:
  class Placeholder;

  bool send_next(RemoteAccess& access, std::size_t& allowance) noexcept;
  bool send_bytes(RemoteAccess& access, bool last_range, std::size_t& allowance) noexcept;
  bool send_request(RemoteAccess& access, bool last_range) noexcept;
  bool send_frame(RemoteAccess& access, FrameKind kind, std::uint64_t offset, Part body,
                  bool last) noexcept;
  Part next_bytes(RemoteAccess& access) noexcept;
  [[nodiscard]] bool lists_ranges(const FrameHead& head) const noexcept {
    return head.word == got_ranges && wire_.allows_optional_frames();
  }
  [[nodiscard]] bool on_ranges(Part body) noexcept;
  [[nodiscard]] bool are_valid(Part terms, const RangeList& list) const noexcept;
  [[nodiscard]] RemoteAccess* answered_next() const noexcept {
    return sent_.empty() ? sending_ : sent_.front();
  }

  Wire& wire_;
  Movers& movers_;
  ImportedKeys& imported_keys_;

  RemoteAccess* sending_ = nullptr;  ///< Some of its frames have gone, and some have not.
  List<RemoteAccess> sent_;
  List<RemoteAccess> landing_;  ///< Answered in full, and on their way to device memory.
  std::uint64_t begun_ = 0;
  std::uint64_t done_ = 0;
  std::size_t unanswered_reads_ = 0;
  Part arriving_;    ///< The landing place of a `got` that has not arrived whole.
  Scratch scratch_;  ///< Where the answer to a released access lands.
};

}  // namespace ferry::detail
