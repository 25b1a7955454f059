#include "transports/shm/mover.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <bit>

// An offer has a slot on its sender's board, which holds the offer's even ticket while it stands.
// The receiver swaps in ticket + 1 before it reads, and the sender 0 to withdraw. Only one of them
// can win, and neither waits for the other. When the receiver has read it all, it swaps in 0; a
// sender that has tired of waiting does the same, and again only one wins.

namespace ferry::detail::shm {
namespace {

struct Terms {
  std::uint64_t address;
  std::uint32_t slot;
  std::uint32_t ticket;
};

/// A system call costs more than copying this much twice.
constexpr std::size_t smallest_payload = std::size_t{4} << 10;

constexpr std::size_t most_pools = 16;

std::string refusal() {
  return os_error("the system does not let this process read the peer").message();
}

iovec remote_range(std::uint64_t address, std::size_t size) noexcept {
  return {std::bit_cast<void*>(static_cast<std::uintptr_t>(address)), size};
}

}  // namespace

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

std::optional<Offer> CrossMemoryMover::offer(std::span<const std::byte> payload) noexcept {
  if (!enabled_ || payload.size() < smallest_payload) return std::nullopt;
  if (free_slots_.empty()) {
    if (slots_used_ == own_.offers.size()) return std::nullopt;
    free_slots_.push_back(slots_used_++);
  }
  last_ticket_ = std::max(last_ticket_ + 2, 2U);
  const Terms terms{reinterpret_cast<std::uintptr_t>(payload.data()), free_slots_.back(),
                    last_ticket_};
  free_slots_.pop_back();
  own_.offers[terms.slot].store(terms.ticket, std::memory_order_release);
  return std::bit_cast<Offer>(terms);
}

bool CrossMemoryMover::withdraw(const Offer& offer) noexcept {
  auto terms = std::bit_cast<Terms>(offer);
  return own_.offers[terms.slot].compare_exchange_strong(terms.ticket, 0);
}

bool CrossMemoryMover::withdraw_claimed(const Offer& offer) noexcept {
  const auto terms = std::bit_cast<Terms>(offer);
  std::uint32_t claimed = terms.ticket + 1;
  return own_.offers[terms.slot].compare_exchange_strong(claimed, 0);
}

void CrossMemoryMover::release(const Offer& offer) noexcept {
  free_slots_.push_back(std::bit_cast<Terms>(offer).slot);
}

bool CrossMemoryMover::claim(const Offer& offer) noexcept {
  auto terms = std::bit_cast<Terms>(offer);
  return !obstacle_ && terms.slot < peer_.offers.size() &&
         peer_.offers[terms.slot].compare_exchange_strong(terms.ticket, terms.ticket + 1);
}

bool CrossMemoryMover::pull(const Offer& offer, std::size_t offset,
                            std::span<std::byte> target) noexcept {
  if (!read(std::bit_cast<Terms>(offer).address + offset, target)) {
    // Memory that the kernel cannot pin fails alone; a refusal will come again.
    if (errno != EFAULT) obstacle_ = refusal();
    return false;
  }
  // A sender that has closed may have reused the memory while it was being read.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return peer_.closed.load(std::memory_order_relaxed) == 0;
}

bool CrossMemoryMover::commit(const Offer& offer) noexcept {
  const auto terms = std::bit_cast<Terms>(offer);
  std::uint32_t claimed = terms.ticket + 1;
  return peer_.offers[terms.slot].compare_exchange_strong(claimed, 0);
}

std::optional<Buffer> CrossMemoryMover::take(const PoolOffer& offer, std::uint64_t size) noexcept {
  if (pools_.size() == most_pools && !pools_.contains(offer.file.inode)) pools_.clear();
  const auto [known, is_new] = pools_.try_emplace(offer.file.inode);
  auto& pool = known->second;
  if (is_new) {
    if (auto mapped = open_file_of(process_, offer.file).and_then(PeerPool::map)) pool = *mapped;
  }
  return pool ? pool->take(offer, size) : std::nullopt;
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
