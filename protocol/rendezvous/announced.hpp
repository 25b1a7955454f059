#pragma once

#include "protocol/failure.hpp"
#include "protocol/rendezvous/receiver.hpp"

// A receiver's records of its messages.

namespace ferry::detail {

/// A message that counts against the budget for as long as the mailbox holds it.
class Receiver::Kept : public Arrival {
 public:
  Kept(Buffer payload, LabelPtr label, Charge its_charge) noexcept
      : Arrival(std::move(payload), std::move(label)), charge(std::move(its_charge)) {}

  Charge charge;

 protected:
  explicit Kept(LabelPtr label) noexcept : Arrival(std::move(label)) {}
};

class Receiver::Announced final : public Kept, public ListNode<Announced> {
 public:
  Announced(Receiver& receiver, std::uint64_t its_number, LabelPtr label) noexcept
      : Kept(std::move(label)), number(its_number), receiver_(receiver) {}
  ~Announced() override { receiver_.note_progress(number); }

  using Arrival::mark_firm;

  [[nodiscard]] bool is_whole() const noexcept { return moved + pulled == target().size(); }

  std::uint64_t number;
  std::optional<Offer> offer;
  std::optional<PoolOffer> pooled;
  Buffer taken;            ///< The sender's buffer, while it is being copied to another target.
  std::size_t moved = 0;   ///< From its start.
  std::size_t pulled = 0;  ///< From its end, by the mover.
  bool in_chunks = false;
  bool helped = false;  ///< Chunks come while it is pulled.
  bool spared_once = false;
  TimePoint since;
  /// Lets the sender's adapter write the target, until the message is settled.
  std::unique_ptr<Registration> exposure;

  /// For a target on a GPU: what it waits for, while it is in the receiver's list of those.
  struct GpuStep {
    enum class Kind : std::uint8_t { marks, loan, loader };
    Kind kind;
    gpu::Copy copy;
    std::uint64_t count = 0;  ///< The loan's size, or where the loader has to get to.
  };
  std::unique_ptr<GpuStep> gpu_step;

 private:
  Result<Buffer> make_room() noexcept override {
    if (!receiver_.take_from_pool(*this)) return allocate_for_overwrite(envelope.size);
    moved = envelope.size;
    ++receiver_.handed_over_;
    return std::move(taken);
  }
  void fetch() noexcept override {
    receiver_.note_progress(number);
    receiver_.fetch(*this);
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return moved + pulled; }

  bool redirect(std::span<std::byte> memory) noexcept override {
    if (exposure) return false;
    receiver_.wire_.link().move_landing_place(target(), memory.data());
    return true;
  }

  void hold() noexcept override {
    if (stage() == Stage::announced) receiver_.on_demand_.push_back(*this);
  }
  void refuse() noexcept override { receiver_.decline(*this, Refusal::out_of_memory); }
  void reject(const Error& reason) noexcept override {
    receiver_.decline(*this, Refusal::rejected, encode_failure(reason));
  }

  Receiver& receiver_;
};

}  // namespace ferry::detail
