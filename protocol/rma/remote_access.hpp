#pragma once

#include <optional>

#include "ferry/detail/list.hpp"
#include "protocol/rma/memory_frames.hpp"
#include "transports/mover.hpp"

// What an initiator works on: the keys that it has opened, and accesses under them.

namespace ferry::detail {

class Initiator;
class ServedAccesses;

/// A key that this side has opened. It is in a list while its owner may need a nudge.
struct ImportedKey : ImportedRegion, ListNode<ImportedKey> {
  bool revoked = false;
  bool owes_nudge = false;  ///< Its owner sleeps, and the link had no room to tell it.
  std::size_t moves = 0;    ///< The accesses that movers have begun and not finished.
};

/// An open, a put, a get or an atomic whose bounds and rights have been checked. The initiator ends
/// it exactly once, by `finish`, and then touches neither it nor its memory. `finish` must not call
/// the initiator.
class RemoteAccess : public ListNode<RemoteAccess> {
 public:
  using Verb = AccessOrder::Verb;

  RemoteAccess(Verb verb, ImportedKey& imported) noexcept : verb_(verb), imported_(&imported) {}
  virtual ~RemoteAccess() = default;

  [[nodiscard]] bool writes() const noexcept { return verb_ == Verb::put || atomic_.has_value(); }

  /// Changes whenever some of it is sent or answered.
  [[nodiscard]] std::uint64_t steps() const noexcept { return steps_; }

  /// Whether the session counts it among what is unconfirmed.
  [[nodiscard]] bool lost() const noexcept { return lost_; }

 protected:
  virtual void finish(const Result<void>& outcome) noexcept = 0;

  /// With `closes_batch_`: the first failure among the batch's other accesses, which have ended.
  [[nodiscard]] virtual Result<void> outcome_of_batch() const { return {}; }

  Verb verb_;
  ImportedKey* imported_;

  /// The bytes to move. No range is empty. For an open or an atomic, one range takes the answer.
  std::byte* local_ = nullptr;
  std::span<const Transfer> ranges_;

  /// The atomic itself, or the signal behind a put or a get.
  std::optional<Atomic> atomic_;
  std::uint64_t atomic_offset_ = 0;
  OpenRequest request_{};

  /// All of the local side, with its storage. Left empty if the access moves no bytes.
  Slice local_memory_;
  // For a local side in device memory.
  std::shared_ptr<void> hold_;  ///< Kept while the device writes the memory.
  DeviceEvents events_;         ///< As they were when the application made its call.

  /// Its caller has been told that it failed, so an ending does not count it as lost.
  bool given_up_ = false;
  /// It has no ranges, and stands for the accesses just before it. It starts when all earlier ones
  /// have ended, and cannot be cancelled.
  bool closes_batch_ = false;

 private:
  friend Initiator;
  friend ServedAccesses;

  enum class Stage : std::uint8_t {
    queued,
    moving,   ///< A mover has it.
    to_send,  ///< No mover took it, and no frame of it has been sent.
    signal,   ///< A mover has moved its data, and only the signal remains to be sent.
    sending,
    sent,
  };

  void conclude(const Result<void>& outcome) noexcept {
    unlink();
    readiness_.reset();
    move_.reset();
    reader_.reset();
    finish(outcome);
  }

  Stage stage_ = Stage::queued;
  std::uint64_t serial_ = 0;
  std::uint64_t behind_fence_ = 0;  ///< Accesses with a lower serial finish first.
  std::uint64_t steps_ = 0;
  std::unique_ptr<Move> readiness_;
  std::unique_ptr<DirectAccess> move_;
  bool owes_signal_ = false;
  bool lost_ = false;

  // For one that is sent in frames.
  RangeCursor issued_;
  RangeCursor answered_;
  std::optional<Error> denial_;
  std::unique_ptr<StagedReader> reader_;
  std::uint64_t lands_at_ = 0;  ///< The value of `Staging::landed` with its last answer.
  bool answer_began_ = false;
};

}  // namespace ferry::detail
