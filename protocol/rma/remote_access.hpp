#pragma once

#include <optional>

#include "ferry/detail/list.hpp"
#include "protocol/rma/memory_frames.hpp"
#include "transports/cuda/staged_copy.hpp"

// What an initiator works on: the keys that it has opened, and accesses under them.

namespace ferry::detail {

class Initiator;

/// A key that this side has opened.
struct Window : ListNode<Window> {
  /// Makes accesses direct. False if the file is too small for the terms.
  bool attach(Mapping file) noexcept {
    const auto bytes = file.bytes();
    if (bytes.size() < sizeof(RegionControlBlock) ||
        !is_within(terms.offset, terms.size, bytes.size() - sizeof(RegionControlBlock)) ||
        terms.permit >= RegionControlBlock::permit_count ||
        terms.offset % 8 != terms.misalignment) {
      return false;
    }
    board = reinterpret_cast<RegionControlBlock*>(bytes.data());
    memory = bytes.data() + sizeof(RegionControlBlock) + terms.offset;
    mapping = std::move(file);
    return true;
  }

  void detach() noexcept {
    unlink();
    board = nullptr;
    mapping = {};
  }

  [[nodiscard]] bool is_direct() const noexcept { return board != nullptr; }
  [[nodiscard]] bool has_permit() const noexcept {
    return board->permits[terms.permit].load(std::memory_order_acquire) == terms.ticket;
  }

  std::uint32_t slot = 0;
  Opened terms{};
  bool revoked = false;
  bool owes_nudge = false;          ///< Its owner sleeps, and the link had no room to tell it.
  std::size_t native_accesses = 0;  ///< Those that the adapter has begun and not finished.
  Mapping mapping;
  RegionControlBlock* board = nullptr;
  std::byte* memory = nullptr;
  /// The memory of `terms.loan`, from the first access that needs it; or why it cannot be had.
  std::optional<Result<Slice>> borrowed;
};

/// An open, a put, a get or an atomic whose bounds and rights have been checked. The initiator ends
/// it exactly once, by `finish`, and then touches neither it nor its memory. `finish` must not call
/// the initiator.
class RemoteAccess : public ListNode<RemoteAccess> {
 public:
  enum class Verb : std::uint8_t { open, put, get, atomic };

  RemoteAccess(Verb verb, Window& window) noexcept : verb_(verb), window_(&window) {}
  virtual ~RemoteAccess() = default;

  [[nodiscard]] bool writes() const noexcept { return verb_ == Verb::put || atomic_.has_value(); }

  /// Changes whenever some of it is sent, copied or answered.
  [[nodiscard]] std::uint64_t steps() const noexcept { return steps_; }

  /// Whether the session counts it among what is unconfirmed.
  [[nodiscard]] bool lost() const noexcept { return lost_; }

 protected:
  virtual void finish(const Result<void>& outcome) noexcept = 0;

  Verb verb_;
  Window* window_;

  /// The bytes to move. No range is empty. For an open or an atomic, one range takes the answer.
  std::byte* local_ = nullptr;
  std::span<const Transfer> ranges_;

  /// The atomic itself, or the signal behind a put or a get.
  std::optional<Atomic> atomic_;
  std::uint64_t atomic_offset_ = 0;
  OpenRequest request_{};

  /// For a local side that is `via_gpu`.
  struct GpuSide {
    Slice memory;
    std::shared_ptr<void> hold;  ///< Kept while the GPU writes the memory.
    gpu::Events marks;           ///< As they were at the call.
    gpu::Copy marks_passing;
    std::optional<gpu::StagedCopy> haul;
    std::optional<gpu::Unloader> unloader;
    std::uint64_t loaded_up_to = 0;
    bool started = false;
  };
  std::unique_ptr<GpuSide> gpu_;
  /// All of the local side, with its storage.
  Slice local_memory_;
  /// Its caller has been told that it failed, so an ending does not count it as lost.
  bool given_up_ = false;

 private:
  friend Initiator;

  /// A position in the ranges.
  struct Cursor {
    std::size_t range = 0;
    std::size_t offset = 0;

    void advance(std::span<const Transfer> ranges, std::size_t count) noexcept {
      offset += count;
      if (offset == ranges[range].size) *this = {range + 1, 0};
    }
  };

  enum class Stage : std::uint8_t { queued, copying, native, sending, sent };

  Cursor issued_;
  Cursor answered_;
  std::uint64_t steps_ = 0;
  std::uint64_t serial_ = 0;
  std::uint64_t behind_fence_ = 0;  ///< Accesses with a lower serial finish first.
  std::optional<Error> denial_;
  Stage stage_ = Stage::queued;
  std::shared_ptr<Registration> pinned_;
  std::uint64_t native_up_to_ = 0;      ///< The link's count behind its last request.
  std::optional<std::uint64_t> guess_;  ///< What a compare-and-swap that is under way expects.
  std::uint64_t found_ = 0;
  bool only_signal_left_ = false;
  bool answer_began_ = false;
  bool lost_ = false;
};

}  // namespace ferry::detail
