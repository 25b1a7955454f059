#include "transports/shm/mover.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <bit>

#include "core/diagnostics/error.hpp"
#include "core/memory/buffer.hpp"

// An offer has a slot in its sender's control block, which holds the offer's even ticket while it
// stands. The receiver swaps in ticket + 1 before it reads, and the sender 0 to withdraw. Only one
// of them can win, and neither waits for the other. When the receiver has read it all, it swaps in
// 0; a sender that has tired of waiting does the same, and again only one wins.

namespace ferry::detail::shm {
namespace {

struct Terms {
  std::uint64_t address;
  std::uint32_t slot;
  std::uint32_t ticket;
};

/// A system call costs more than copying this much twice.
constexpr std::size_t smallest_payload = std::size_t{4} << 10;

/// Help costs a round trip, which weighs more on a smaller payload. So those below this size are
/// timed apart from the others.
constexpr std::size_t large_payload = std::size_t{256} << 10;

/// How long this side waits for a chunk before it reads a part itself. The sender does not know to
/// skip that part, so a read only wastes time while chunks are coming.
constexpr std::chrono::microseconds help_patience{20};

/// About as long to read as it takes the sender to fill the link.
constexpr std::size_t smallest_part = std::size_t{32} << 10;

/// Changes a slot from `expected` to `desired`. False if the other side has changed it first.
bool swap_ticket(ControlBlock& sender, const Terms& terms, std::uint32_t expected,
                 std::uint32_t desired) noexcept {
  return sender.offers[terms.slot].compare_exchange_strong(expected, desired);
}

std::string refusal() {
  return os_error("the system does not let this process read the peer").message();
}

iovec remote_range(std::uint64_t address, std::size_t size) noexcept {
  return {std::bit_cast<void*>(static_cast<std::uintptr_t>(address)), size};
}

}  // namespace

class CrossMemoryMover::SlotOffer final : public Offer {
 public:
  SlotOffer(CrossMemoryMover& mover, const Terms& terms) noexcept : mover_(mover), terms_(terms) {}
  ~SlotOffer() override { mover_.free_slots_.push_back(terms_.slot); }

  bool withdraw() noexcept override { return swap_ticket(mover_.own_, terms_, terms_.ticket, 0); }
  bool interrupt() noexcept override {
    return swap_ticket(mover_.own_, terms_, terms_.ticket + 1, 0);
  }
  [[nodiscard]] bool allows_help() const noexcept override { return true; }

 private:
  CrossMemoryMover& mover_;
  Terms terms_;
};

/// With help, both cores work on a payload. The sender copies it into the link from its start, and
/// whenever its chunks are late, this side reads a part from its end. So it arrives at the speed of
/// one copy out of the cache if the sender has the time, and still arrives if the sender is never
/// driven.
class CrossMemoryMover::Read final : public Pull, public ListNode<Read> {
 public:
  Read(CrossMemoryMover& mover, const Terms& terms, std::span<std::byte> target,
       bool helped) noexcept
      : mover_(mover), terms_(terms), target_(target), helped_(helped) {
    if (!helped) return;
    if (mover.helped_.empty()) mover.last_helped_ = started_;
    mover.helped_.push_back(*this);
  }

  Result<Step> advance(std::size_t& allowance) noexcept override {
    if (allowance > 0 && !helped_ && left() > 0) {
      spend(allowance, std::min(left(), slice));
      if (!read_from_end(slice)) return Step::declined;
    } else if (allowance > 0 && mover_.helped_.front() == this) {
      read_while_unhelped();
    }
    if (left() > 0) {
      if (!helped_ || linked()) mover_.host().request_turn();
      return Step::pending;
    }
    unlink();
    record_time();
    // If the sender has given up meanwhile, its `revoke` is on its way.
    return swap_ticket(mover_.peer_, terms_, terms_.ticket + 1, 0) ? Step::done : Step::pending;
  }

  bool on_chunk(Part bytes) noexcept override {
    if (!helped_) return false;
    bytes = bytes.first(std::min(bytes.size(), left()));
    copy_bytes(target_.subspan(from_start_).data(), bytes);
    from_start_ += bytes.size();
    mover_.read_alone_ = 0;
    mover_.was_helped_ = true;
    return true;
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return from_start_ + from_end_; }
  bool redirect(std::span<std::byte> target) noexcept override {
    target_ = target;
    return true;
  }

 private:
  [[nodiscard]] std::size_t left() const noexcept { return target_.size() - progress(); }

  // The time that it has waited behind other payloads does not count. A short pause before it does,
  // because a read also slows the sender's next write to that memory.
  void record_time() noexcept {
    if (std::exchange(timed_, true)) return;
    const TimePoint now = Clock::now();
    const TimePoint earliest = started_ - (now - started_);
    const TimePoint from = std::max(earliest, std::exchange(mover_.last_read_ended_, now));
    if (HelpChooser* chooser = mover_.chooser_for(target_.size()))
      chooser->record(helped_, now - from, target_.size());
  }

  bool read_from_end(std::size_t most) noexcept {
    const std::size_t size = std::min(left(), most);
    const std::size_t offset = from_start_ + left() - size;
    if (!mover_.read_payload(terms_.address + offset, target_.subspan(offset, size))) return false;
    from_end_ += size;
    if (helped_) mover_.read_alone_ += size;
    return true;
  }

  // The parts grow for as long as no chunk comes. After a failed read, the chunks bring the rest.
  void read_while_unhelped() noexcept {
    if (!std::exchange(mover_.may_read_helped_, false)) return;
    const bool readable = read_from_end(std::clamp(mover_.read_alone_, smallest_part, slice));
    readable ? mover_.helped_.push_back(*this) : unlink();
  }

  CrossMemoryMover& mover_;
  Terms terms_;
  std::span<std::byte> target_;
  bool helped_;
  bool timed_ = false;
  TimePoint started_ = Clock::now();
  std::size_t from_start_ = 0;
  std::size_t from_end_ = 0;
};

Cookie CrossMemoryMover::cookie() const noexcept {
  return enabled_ ? Cookie{reinterpret_cast<std::uintptr_t>(&secret_), secret_} : Cookie{};
}

void CrossMemoryMover::attach(pid_t process, const Cookie& cookie) {
  process_ = process;
  peer_cookie_ = cookie;
  if (!enabled_ || cookie.address == 0) {
    obstacle_ = fmt::format("cross_memory_attach is off {}", enabled_ ? "at the peer" : "here");
    enabled_ = false;
  } else {
    obstacle_ = read(cookie.address, {}) ? std::nullopt : std::optional(refusal());
  }
}

void CrossMemoryMover::describe(EndpointInfo& info) const {
  if (obstacle_) {
    info.passed_over.push_back({std::string(traits.name), *obstacle_});
  } else {
    info.mover = traits.name;
  }
}

std::unique_ptr<Offer> CrossMemoryMover::offer(Part payload, Storage* /*storage*/,
                                               OfferDescriptor& descriptor) noexcept {
  if (!enabled_ || payload.size() < smallest_payload) return nullptr;
  if (free_slots_.empty()) {
    if (slots_used_ == own_.offers.size()) return nullptr;
    free_slots_.push_back(slots_used_++);
  }
  last_ticket_ = std::max(last_ticket_ + 2, 2U);
  const Terms terms{reinterpret_cast<std::uintptr_t>(payload.data()), free_slots_.back(),
                    last_ticket_};
  free_slots_.pop_back();
  own_.offers[terms.slot].store(terms.ticket, std::memory_order_release);
  descriptor = {OfferDescriptor::cross_memory, std::bit_cast<decltype(descriptor.words)>(terms)};
  return std::make_unique<SlotOffer>(*this, terms);
}

std::unique_ptr<Pull> CrossMemoryMover::pull(std::uint64_t message, const OfferDescriptor& offer,
                                             std::span<std::byte> target) noexcept {
  const auto terms = std::bit_cast<Terms>(offer.words);
  if ((offer.flags & OfferDescriptor::cross_memory) == 0 || obstacle_ ||
      terms.slot >= peer_.offers.size() ||
      !swap_ticket(peer_, terms, terms.ticket, terms.ticket + 1))
    return nullptr;
  const HelpChooser* chooser = chooser_for(target.size());
  const bool helped = chooser != nullptr ? chooser->wants_help() : target.size() > slice;
  if (helped) host().send_control(FrameKind::help, message, {});
  return std::make_unique<Read>(*this, terms, target, helped);
}

// Null if there is no choice. A payload that could have gone whole is always read, and one that
// takes several turns is always helped with.
HelpChooser* CrossMemoryMover::chooser_for(std::size_t size) noexcept {
  if (size <= largest_inline_body || size > slice) return nullptr;
  return &choosers_[size < large_payload ? 0 : 1];
}

void CrossMemoryMover::advance() noexcept {
  may_read_helped_ = false;
  if (helped_.empty()) return;
  const TimePoint now = Clock::now();
  if (std::exchange(was_helped_, false)) last_helped_ = now;
  may_read_helped_ = now - last_helped_ >= help_patience;
}

bool CrossMemoryMover::read_payload(std::uint64_t address, std::span<std::byte> target) noexcept {
  if (!read(address, target)) {
    // Memory that the kernel cannot pin affects only this payload. Any other error would recur.
    if (errno != EFAULT) obstacle_ = refusal();
    return false;
  }
  // A sender that has closed may have reused the memory while it was being read.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return peer_.closed.load(std::memory_order_relaxed) == 0;
}

bool CrossMemoryMover::read(std::uint64_t address, std::span<std::byte> target) const noexcept {
  Nonce found{};
  const std::array local{iovec{target.data(), target.size()}, iovec{&found, sizeof found}};
  const std::array remote{remote_range(address, target.size()),
                          remote_range(peer_cookie_.address, sizeof found)};
  errno = EFAULT;
  const ssize_t count =
      ::process_vm_readv(process_, local.data(), local.size(), remote.data(), remote.size(), 0);
  return static_cast<std::size_t>(count) == target.size() + sizeof found &&
         found == peer_cookie_.value;
}

}  // namespace ferry::detail::shm
