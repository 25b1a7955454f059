// The part of a link that registers memory, and reads and writes the peer's.

#include <algorithm>

#include "core/memory/buffer.hpp"
#include "transports/verbs/link.hpp"

namespace ferry::detail::verbs {
namespace {

/// With few of these under way at a time, a frame waits behind 2 MiB at most.
constexpr std::size_t largest_transfer = std::size_t{512} << 10;

}  // namespace

Result<std::unique_ptr<Registration>> PairLink::register_for_peer(std::span<std::byte> memory,
                                                                  Rights rights) {
  Domain& domain = *channel_->domain;
  unsigned access = IBV_ACCESS_LOCAL_WRITE;  // Always, for the reason in `pin`.
  if (rights != Rights::write) access |= IBV_ACCESS_REMOTE_READ;
  if (rights != Rights::read) access |= IBV_ACCESS_REMOTE_WRITE;
  // An atomic reads its word too.
  if (rights == Rights::read_write && domain.limits.atomic_cap != IBV_ATOMIC_NONE)
    access |= IBV_ACCESS_REMOTE_ATOMIC;
  FERRY_TRY(std::unique_ptr<Registration> region, domain.enroll(memory, access));
  ++work_.registrations;
  return region;
}

Result<std::shared_ptr<Registration>> PairLink::pin(const Slice& memory, bool written) {
  Domain& domain = *channel_->domain;
  // Only for reading, Linux would pin the empty pages that reserve a GPU's addresses on the host.
  const unsigned access = written || memory.via_gpu() ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0;
  auto region = std::static_pointer_cast<MemoryRegion>(
      memory.storage ? memory.storage->dependent(&domain) : nullptr);
  if (!region || !region->covers(memory.bytes) || region->access() < access) {
    FERRY_TRY(region, domain.enroll(memory.bytes, access));
    ++work_.registrations;
    if (memory.storage) memory.storage->set_dependent(&domain, region);
  }
  return std::shared_ptr<Registration>(std::move(region));
}

bool PairLink::can_issue() noexcept {
  if (!progress_.send || failure_) return refuse();
  seal();
  return sends_->has_room() || refuse();
}

void PairLink::on_issued() noexcept {
  issued_ = sends_->added();
  sends_->want_completion();
  flush_soon();
}

std::size_t PairLink::transfer(ibv_wr_opcode opcode, const Registration* pinned,
                               std::span<std::byte> local, RemoteKey remote) noexcept {
  const std::size_t most =
      pinned != nullptr ? std::min<std::size_t>(largest_transfer, pair_.terms.largest_message)
                        : largest_body;
  const auto part = local.first(std::min(local.size(), most));
  const bool large = part.size() >= largest_transfer / 2;
  if (!can_issue() || (large && sends_->completed() < last_large_.front() && !refuse())) return 0;
  const bool reads = opcode == IBV_WR_RDMA_READ;
  if (pinned == nullptr && !reads) copy_bytes(sends_->room().data(), part);
  ibv_send_wr& request =
      pinned != nullptr
          ? sends_->add(opcode, part, static_cast<const MemoryRegion*>(pinned)->local_key())
          : sends_->add_from_ring(opcode, part.size(), reads ? part.data() : nullptr);
  request.wr.rdma = {remote.address, remote.key};
  (pinned != nullptr ? work_.bytes_direct : work_.bytes_copied) += part.size();
  if (reads) last_read_ = sends_->added();
  if (large) {
    std::shift_left(last_large_.begin(), last_large_.end(), 1);
    last_large_.back() = sends_->added();
    sends_->signal_last();
  }
  on_issued();
  return part.size();
}

std::size_t PairLink::write(const Registration* pinned, Part local, RemoteKey remote) noexcept {
  return transfer(IBV_WR_RDMA_WRITE, pinned, {const_cast<std::byte*>(local.data()), local.size()},
                  remote);
}

std::size_t PairLink::read(const Registration* pinned, std::span<std::byte> local,
                           RemoteKey remote) noexcept {
  return transfer(IBV_WR_RDMA_READ, pinned, local, remote);
}

// A signal must not overtake the reads before it. The adapter's fence would see to that, but
// Soft-RoCE never sends a fenced request again once it is lost.
bool PairLink::update(RemoteKey remote, std::uint64_t operand, const std::uint64_t* expected,
                      std::uint64_t* before) noexcept {
  if (!can_issue() || (sends_->completed() < last_read_ && !refuse())) return false;
  ibv_send_wr& request = sends_->add_from_ring(
      expected != nullptr ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof operand,
      reinterpret_cast<std::byte*>(before));
  request.wr.atomic = {remote.address, expected != nullptr ? *expected : operand,
                       expected != nullptr ? operand : 0, remote.key};
  on_issued();
  return true;
}

}  // namespace ferry::detail::verbs
