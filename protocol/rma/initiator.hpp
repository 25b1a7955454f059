#pragma once

#include "protocol/rma/served_accesses.hpp"

namespace ferry::detail {

/// Starts this side's remote accesses one after another: each by the first mover that accepts it,
/// and otherwise in frames for the owner to serve. They need no credit, because their memory is
/// there already.
class Initiator : Immovable {
 public:
  Initiator(Wire& wire, Movers& movers) noexcept
      : wire_(wire), movers_(movers), imported_keys_(wire), served_(wire, movers, imported_keys_) {}

  /// Whether the caller may load and store through `imported` itself, now. After storing, it calls
  /// `note_written`, and `wake_owners` by the end of the turn.
  [[nodiscard]] bool may_touch(const ImportedKey& imported) const noexcept {
    return imported.is_direct() && queue_.empty() && finished_below(fence_) &&
           imported.has_permit();
  }
  void note_written(ImportedKey& imported) noexcept { imported_keys_.note_written(imported); }
  void wake_owners() noexcept { imported_keys_.wake_owners(); }

  void submit(RemoteAccess& access) noexcept;

  /// Ends `access` with `reason` if it has not begun, or only reads and has had no answer yet.
  void cancel(RemoteAccess& access, const Error& reason) noexcept;

  /// Ends `access` with `reason` at any stage. What was sent of it still takes effect, and the rest
  /// is never sent. False if that cannot be done, because hardware is using its memory.
  [[nodiscard]] bool interrupt(RemoteAccess& access, const Error& reason) noexcept;

  /// Like `RemoteAccess::steps`, with the work of its mover.
  [[nodiscard]] std::uint64_t progress_of(const RemoteAccess& access) const noexcept;

  /// For an imported key that was submitted in an open, and has no access under way.
  void forget(ImportedKey& imported) noexcept { imported_keys_.forget(imported); }

  /// Later accesses wait for earlier ones.
  void fence() noexcept { fence_ = submitted_; }

  /// How many accesses there have been, which is the serial number of the next.
  [[nodiscard]] std::uint64_t submitted() const noexcept { return submitted_; }
  [[nodiscard]] bool finished_below(std::uint64_t serial) const noexcept {
    return (queue_.empty() || queue_.front()->serial_ >= serial) &&
           served_.finished_below(serial) &&
           (issued_.empty() || issued_.front()->serial_ >= serial);
  }

  /// How many writes the ending cut off.
  [[nodiscard]] std::uint64_t lost() const noexcept { return lost_; }
  void add_to_snapshot(Snapshot& snapshot) const;

  void advance() noexcept;
  void end(const Error& ending) noexcept;

  /// For a link that has closed ahead of `end`, and so has told the owners that direct accesses are
  /// over. `advance` must not be called in between.
  void stop_direct_accesses() noexcept { imported_keys_.detach_all(); }

  // Frames from the responder.
  [[nodiscard]] ServedAccesses& served() noexcept { return served_; }
  void on_revoked(std::uint64_t slot) noexcept;

 private:
  bool advance_first(RemoteAccess& access, std::size_t& allowance) noexcept;
  Result<bool> start(RemoteAccess& access, std::size_t& allowance) noexcept;
  bool advance_move(RemoteAccess& access, std::size_t& allowance) noexcept;
  void finish_issued(std::size_t& allowance) noexcept;
  void finish(RemoteAccess& access, const Result<void>& outcome) noexcept;
  static void keep_only_signal(RemoteAccess& access) noexcept;
  bool send_signal(RemoteAccess& access, std::size_t& allowance) noexcept;
  static void drop_move(RemoteAccess& access) noexcept;
  void forget_if_revoked(ImportedKey& imported) noexcept;

  Wire& wire_;
  Movers& movers_;
  ImportedKeys imported_keys_;
  ServedAccesses served_;
  List<RemoteAccess> queue_;   ///< Only the first may have begun.
  List<RemoteAccess> issued_;  ///< Their movers have issued all of them. Some owe a signal.
  std::size_t signals_owed_ = 0;
  std::uint64_t submitted_ = 0;
  std::uint64_t fence_ = 0;
  std::uint64_t lost_ = 0;
};

}  // namespace ferry::detail
