#pragma once

#include <unordered_map>

#include "protocol/mailbox/snapshot.hpp"
#include "protocol/rma/remote_access.hpp"
#include "protocol/wire.hpp"

namespace ferry::detail {

/// Carries out this side's remote accesses, one after another: by copies where the memory is
/// mapped, by the adapter where that reaches it, and otherwise by frames. They need no credit,
/// because their memory is there already.
class Initiator : Immovable {
 public:
  Initiator(Wire& wire, SessionHost& host) noexcept : wire_(wire), host_(host) {}

  /// Whether the caller may load and store through `window` itself, now. After storing, it calls
  /// `note_written`, and `wake_owners` by the end of the turn.
  [[nodiscard]] bool may_touch(const Window& window) const noexcept {
    return window.is_direct() && queue_.empty() && finished_below(fence_) && window.has_permit();
  }
  void note_written(Window& window) noexcept {
    if (!window.linked()) written_.push_back(window);
  }
  void wake_owners() noexcept;

  void submit(RemoteAccess& access) noexcept;

  /// Ends `access` with `reason` if it has not begun, or only reads and has had no answer yet.
  void cancel(RemoteAccess& access, const Error& reason) noexcept;

  /// Ends `access` with `reason` at any stage. What was sent of it still takes effect, and the rest
  /// is never sent. False if that cannot be done, because a GPU or an adapter has its memory.
  [[nodiscard]] bool interrupt(RemoteAccess& access, const Error& reason) noexcept;

  /// Like `RemoteAccess::steps`, with the work of an adapter or a GPU.
  [[nodiscard]] std::uint64_t progress_of(const RemoteAccess& access) const noexcept;

  /// For a window that was submitted in an open, and has no access under way.
  void forget(Window& window) noexcept;

  /// The GPU memory of `window`, which is mapped in the context of `user` on first use.
  Result<Slice> borrow(Window& window, const gpu::Place& user) noexcept;

  /// Later accesses wait for earlier ones.
  void fence() noexcept { fence_ = issued_; }

  [[nodiscard]] std::uint64_t issued() const noexcept { return issued_; }
  [[nodiscard]] bool finished_below(std::uint64_t serial) const noexcept {
    const auto is_past = [serial](const RemoteAccess* oldest) {
      return oldest == nullptr || oldest->serial_ >= serial;
    };
    return is_past(queue_.front()) && is_past(sent_.front()) && is_past(landing_.front()) &&
           is_past(native_.front());
  }

  /// How many writes the ending cut off.
  [[nodiscard]] std::uint64_t lost() const noexcept { return lost_; }
  void add_to_snapshot(Snapshot& snapshot) const;

  void advance() noexcept;
  void end(const Error& ending) noexcept;

  /// For a link that has closed ahead of `end`, which tells the owners that direct accesses are
  /// over. `advance` must not be called in between.
  void unmap_all() noexcept {
    for (const auto& [slot, window] : windows_) window->detach();
  }

  // Frames from the responder. False means that the frame breaks the protocol.
  [[nodiscard]] bool on_got(const FrameHead& head, Part body) noexcept;
  [[nodiscard]] bool on_denied(const Error& reason) noexcept;
  [[nodiscard]] bool on_done(std::uint64_t count) noexcept;
  void on_revoked(std::uint64_t slot) noexcept;

  /// Where the body of a `got` belongs, or null if it was not asked for.
  [[nodiscard]] std::byte* landing_place(const FrameHead& head) noexcept;

 private:
  class StandIn;

  bool leave_stand_in(RemoteAccess& access) noexcept;
  [[nodiscard]] bool are_valid(Part terms) const noexcept;
  bool start(RemoteAccess& access) noexcept;
  bool copy(RemoteAccess& access, std::size_t& moved) noexcept;
  bool marks_have_passed(RemoteAccess& access) noexcept;
  void start_on_gpu(RemoteAccess& access) noexcept;
  bool haul(RemoteAccess& access, gpu::StagedCopy& haul) noexcept;
  void finish_landed() noexcept;
  static void leave_signal_to_owner(RemoteAccess& access) noexcept;
  bool start_natively(RemoteAccess& access) noexcept;
  bool issue(RemoteAccess& access, OneSided& adapter) noexcept;
  bool update(RemoteAccess& access, const Atomic& atomic, OneSided& adapter) noexcept;
  void finish_completed() noexcept;
  void finish_copy(RemoteAccess& access) noexcept;
  Part next_bytes(RemoteAccess& access, std::size_t size) noexcept;
  bool send(RemoteAccess& access, std::size_t& moved) noexcept;
  bool send_next(RemoteAccess& access, std::size_t& moved) noexcept;
  bool send_frame(RemoteAccess& access, FrameKind kind, std::uint64_t offset, Part body,
                  bool last) noexcept;
  [[nodiscard]] RemoteAccess* answered_next() const noexcept;
  static void finish(RemoteAccess& access, const Result<void>& outcome) noexcept;

  Wire& wire_;
  SessionHost& host_;
  std::unordered_map<std::uint64_t, Window*> windows_;
  std::uint32_t last_slot_ = 0;
  List<Window> written_;

  List<RemoteAccess> queue_;  ///< Only the first may have begun.
  List<RemoteAccess> sent_;
  List<RemoteAccess> native_;   ///< With the adapter, whole.
  List<RemoteAccess> landing_;  ///< Answered in full, and on their way to the GPU.
  std::uint64_t issued_ = 0;
  std::uint64_t fence_ = 0;
  std::uint64_t begun_ = 0;  ///< These two count only the accesses that go by frames.
  std::uint64_t done_ = 0;
  std::size_t unanswered_reads_ = 0;
  std::uint64_t lost_ = 0;
  Part arriving_;    ///< The landing place of a `got` that has not arrived whole.
  Scratch scratch_;  ///< Where the answer to a cancelled access lands.
};

}  // namespace ferry::detail
