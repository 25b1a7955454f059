#pragma once

#include "ferry/duration.hpp"
#include "protocol/flow/credit_issuer.hpp"
#include "protocol/mailbox/match_entries.hpp"
#include "transports/movers.hpp"

namespace ferry::detail {

/// A message that counts against the receive budget for as long as the mailbox holds it.
class ChargedArrival : public Arrival {
 public:
  ChargedArrival(Buffer payload, LabelPtr label, Charge its_charge) noexcept
      : Arrival(std::move(payload), std::move(label)), charge(std::move(its_charge)) {}

  Charge charge;

 protected:
  explicit ChargedArrival(LabelPtr label) noexcept : Arrival(std::move(label)) {}
};

/// An announced message at its receiver, from its announcement until its payload is in its target.
/// It pulls the payload if a mover can, and otherwise fetches it: asks the sender to send it.
///
/// The mailbox owns it. It is in at most one list: the prefetcher's while it waits, or the
/// receiver's while it has to be advanced.
class RendezvousReceive final : public ChargedArrival, public ListNode<RendezvousReceive> {
 public:
  /// The receiver. The mailbox can be up the stack, so none of these may call it.
  class Owner {
   public:
    /// The message has been asked for, has moved on or has gone.
    virtual void on_progress(std::uint64_t number) noexcept = 0;
    /// Has `advance` called in each turn, until the message leaves that list.
    virtual void keep_advancing(RendezvousReceive& message) noexcept = 0;
    /// The payload is to stay with its sender until a receive asks for it.
    virtual void never_prefetch(RendezvousReceive& message) noexcept = 0;
    virtual void decline(RendezvousReceive& message, Refusal refusal,
                         const std::string& failure) noexcept = 0;
    virtual void on_buffer_adopted() noexcept = 0;

   protected:
    ~Owner() = default;
  };

  RendezvousReceive(Owner& owner, Wire& wire, Movers& movers, std::uint64_t its_number,
                    LabelPtr label, const OfferDescriptor& offer = {}) noexcept
      : ChargedArrival(std::move(label)),
        number(its_number),
        owner_(owner),
        wire_(wire),
        movers_(movers),
        offer_(offer) {}
  ~RendezvousReceive() override { owner_.on_progress(number); }

  /// Starts moving the payload to `target()`.
  void start() noexcept;

  /// In place of that, for a payload whose chunks follow its announcement unasked.
  void expect_chunks() noexcept {
    phase_ = Phase::fetched;
    mark_firm();
  }

  void advance(std::size_t& allowance) noexcept;

  /// A `chunk`, `placed` or `offer_piece` frame. False if it breaks the protocol.
  [[nodiscard]] bool on_frame(const FrameHead& head, Part body) noexcept;

  /// Where the next chunk belongs, or null if one of that size is not expected.
  [[nodiscard]] std::byte* landing_place(std::size_t size) const noexcept;

  /// Whether the payload is in its target, and the mailbox has yet to be told.
  [[nodiscard]] bool is_complete() const noexcept { return phase_ == Phase::complete; }
  [[nodiscard]] bool is_withdrawing() const noexcept override {
    return phase_ == Phase::withdrawing;
  }
  [[nodiscard]] bool is_pulling() const noexcept { return phase_ == Phase::pulling; }
  /// Whether all of the payload has arrived, and is on its way to device memory.
  [[nodiscard]] bool is_copying_to_device() const noexcept {
    return phase_ == Phase::copying_to_device;
  }

  /// False if something may still write the target, which then cannot go to another message.
  [[nodiscard]] bool can_be_revoked() const noexcept;

  /// Ends all that the peer or a mover could do with the target, and leaves its list.
  void stop() noexcept;

  const std::uint64_t number;

  // For the prefetcher.
  TimePoint waiting_since;
  bool spared_once = false;

 private:
  enum class Phase : std::uint8_t {
    announced,
    adopted,        ///< The sender's buffer has become the message's.
    pulling,        ///< `pull_` takes all of the payload.
    awaiting_work,  ///< `readiness_` waits for the application's work on the target.
    fetched,        ///< The sender's frames are expected.
    pulling_piece,  ///< `pull_` takes the next `piece_size_` bytes.
    copying_to_device,
    withdrawing,  ///< All has arrived, and the peer is losing its access to the target.
    complete,
  };

  Result<Buffer> make_room() noexcept override;
  void fetch() noexcept override;
  [[nodiscard]] std::uint64_t progress() const noexcept override {
    return filled_ + (pull_ ? pull_->progress() : 0);
  }
  bool redirect(std::span<std::byte> memory) noexcept override;
  void hold() noexcept override;
  void refuse() noexcept override;
  void reject(const Error& reason) noexcept override;

  void enter(Phase phase) noexcept;
  void send_fetch() noexcept;
  void complete_once_withdrawn() noexcept;
  void report_taken() noexcept;
  void report_piece(bool copied) noexcept;
  void on_move_ended(bool done) noexcept;
  bool on_chunk(Part bytes) noexcept;
  bool on_piece_offer(Part body) noexcept;
  [[nodiscard]] bool expects(std::uint64_t size) const noexcept {
    return phase_ == Phase::fetched && size <= target().size() - filled_;
  }
  [[nodiscard]] bool is_for_device() const noexcept { return is_device_memory(device_target()); }
  [[nodiscard]] Slice target_memory() const noexcept {
    return {target_storage() != nullptr ? Ref<Storage>(*target_storage()) : Ref<Storage>(),
            target()};
  }

  Owner& owner_;
  Wire& wire_;
  Movers& movers_;
  OfferDescriptor offer_;
  Phase phase_ = Phase::announced;
  std::size_t filled_ = 0;  ///< From the target's start, apart from what `pull_` has brought.
  std::size_t piece_size_ = 0;
  std::uint64_t lands_at_ = 0;  ///< The value of `Staging::landed` with the last chunk.
  std::unique_ptr<Move> readiness_;
  std::unique_ptr<Pull> pull_;
  std::unique_ptr<MemoryExport> export_;
};

}  // namespace ferry::detail
